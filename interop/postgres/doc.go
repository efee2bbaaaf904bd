// Package postgres soaks the relay's store in PostgreSQL. Its outages are tested in deploy.
package postgres
