// Package dbtest runs the Redis and PostgreSQL servers that tests need. It stands apart
// from package program so that their clients stay out of the go.sum of users of the transport.
package dbtest
