// Package feeds tests package feed with PostgreSQL, and protocol.DockerEvents with Docker's daemon and client.
package feeds
