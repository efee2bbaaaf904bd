// Package pgstore keeps a relay's streams in PostgreSQL, so that any instance behind
// a load balancer can resume or stop them.
//
//	streams := pgstore.New(pool, pgstore.Options{})
//	defer streams.Close()
//	handler = relay.New(handler, relay.Options{Store: streams})
//
// The store makes its tables on first use; [SQL] is for teams that make them
// themselves. Call [Store.Check] at start, to learn of a database that will not do
// before a client does. It works behind PgBouncer in transaction mode.
//
// Handlers and readers go on through a restart or a failover of up to 10 s. If a promoted
// standby lacks the last writes, the streams that lost some are partial or unknown: never
// shorter yet complete.
//
// docs/postgres.md says what PostgreSQL needs.
package pgstore
