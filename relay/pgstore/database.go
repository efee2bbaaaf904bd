package pgstore

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"
)

// schemaVersion is that of sql/schema.sql.
const schemaVersion = 1

// PostgreSQL's codes for the errors that the store tells apart.
const (
	readOnly              = "25006"
	noSuchSchema          = "3F000"
	insufficientPrivilege = "42501"
	noSuchTable           = "42P01"
	diskFull              = "53100"
)

// A refusal is an error that lasts until an operator acts.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// A database is a pool, and the tables that it leads to.
type database struct {
	*pool
	// ready says that the tables exist, and are of a known version.
	ready atomic.Bool
	// wasFull says that a write has found the disk full since the last vacuum.
	wasFull atomic.Bool
	vacuums rate.Sometimes
}

func newDatabase(config *pgxpool.Config, o Options) *database {
	return &database{pool: newPool(config, loadStatements(o)), vacuums: rate.Sometimes{Interval: 10 * time.Second}}
}

// run makes the statements one transaction, in one round trip.
func (db *database) run(ctx context.Context, statements ...statement) error {
	return db.withConn(ctx, func(c *conn) error { return db.transact(c, statements...) })
}

// withConn lends use a connection, once the tables are ready.
func (db *database) withConn(ctx context.Context, use func(*conn) error) error {
	err := db.lend(ctx, func(c *conn) error {
		if !db.ready.Load() {
			if err := db.prepareTables(c); err != nil {
				return err
			}
		}
		return use(c)
	})
	switch codeOf(err) {
	case diskFull:
		db.wasFull.Store(true)
	case noSuchTable:
		db.ready.Store(false)
	case insufficientPrivilege:
		return refusal{fmt.Errorf("this PostgreSQL role lacks a privilege (%w); it needs USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on the three stitch_ tables", err)}
	}
	return err
}

// prepareTables makes the tables if there are none, and refuses those of a later release.
func (db *database) prepareTables(c *conn) error {
	var versions []value[int]
	readVersion := func() error { return db.transact(c, into(&versions, db.statement("version"))) }
	err := readVersion()
	if codeOf(err) == noSuchTable {
		// Of instances that start together, one succeeds. The others wait for it, fail, and find its tables.
		notMade := db.transact(c, statement{sql: "SET LOCAL lock_timeout = 0", writes: true}, db.statement("schema"))
		if c.broken {
			return notMade
		}
		err = readVersion()
		if codeOf(err) == noSuchTable && notMade != nil {
			return explainNotMade(notMade)
		}
	}
	switch {
	case err != nil:
		return err
	case versions[0].Is != schemaVersion:
		return refusal{fmt.Errorf("the tables in PostgreSQL have version %d, and this release knows version %d; upgrade it, or give it another schema", versions[0].Is, schemaVersion)}
	}
	db.ready.Store(true)
	return nil
}

func explainNotMade(err error) error {
	switch codeOf(err) {
	case insufficientPrivilege, noSuchSchema:
		// It does not wrap err, or withConn would explain its code again.
		return refusal{fmt.Errorf("PostgreSQL has no tables for the relay, and this role cannot make them (%s); give it CREATE on a schema that exists, "+
			"or run the SQL that `stitch postgres-sql` prints", err.Error())}
	case readOnly:
		return errReadOnly
	}
	return err
}

// codeOf returns "" for an error that is not the server's.
func codeOf(err error) string {
	if fromServer, ok := errors.AsType[*pgconn.PgError](err); ok {
		return fromServer.Code
	}
	return ""
}
