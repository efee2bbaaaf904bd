package pgstore

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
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

//go:embed sql/*.sql
var sqlFiles embed.FS

var tableName = regexp.MustCompile(`\bstitch_(schema|streams|chunks)\b`)

// loadSQL returns the text of each file in sql/, by its name with no extension.
func loadSQL(o Options) map[string]string {
	texts := map[string]string{}
	files, _ := sqlFiles.ReadDir("sql") // they are embedded
	for _, file := range files {
		text, _ := sqlFiles.ReadFile("sql/" + file.Name())
		texts[strings.TrimSuffix(file.Name(), ".sql")] = tableName.ReplaceAllStringFunc(string(text), func(table string) string {
			if o.Schema == "" {
				return table
			}
			return pgx.Identifier{o.Schema}.Sanitize() + "." + table
		})
	}
	return texts
}

// A refusal is an error that lasts until an operator acts.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// A database is a pool, and the tables that it leads to.
type database struct {
	pool *pgxpool.Pool
	sql  map[string]string
	// ready says that the tables exist, and are of a known version.
	ready atomic.Bool
}

func newDatabase(pool *pgxpool.Pool, o Options) *database {
	return &database{pool: pool, sql: loadSQL(o)}
}

func (db *database) statement(name string, args ...any) statement {
	return statement{sql: db.sql[name], args: args}
}

// run makes the statements one transaction, in one round trip. Only if it succeeds do the rows that they scanned count.
func (db *database) run(ctx context.Context, statements ...statement) error {
	return db.withConn(ctx, func(c *conn) error { return db.transact(ctx, c, statements...) })
}

func (db *database) transact(ctx context.Context, c *conn, statements ...statement) error {
	var standby []value[bool]
	all := append([]statement{
		// Whatever the role's default, each statement must see all that was committed before it.
		{sql: "BEGIN ISOLATION LEVEL READ COMMITTED"},
		into(&standby, db.statement("settings")),
	}, statements...)
	err := c.send(ctx, append(all, statement{sql: "COMMIT"}))
	if len(standby) > 0 && standby[0].Is {
		return errStandby
	}
	return err
}

var errStandby = errors.New("the server is a standby, and the relay needs the primary; with several hosts in the URL, add target_session_attrs=read-write")

// withConn lends use a connection, once the tables are ready.
func (db *database) withConn(ctx context.Context, use func(*conn) error) error {
	pooled, err := db.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer pooled.Release()
	c, err := examine(ctx, pooled)
	if err == nil && !db.ready.Load() {
		err = db.prepareTables(ctx, c)
	}
	if err == nil {
		err = use(c)
	}
	if err == nil {
		return nil
	}
	code := codeOf(err)
	if code == "" || code == readOnly || pooled.Conn().PgConn().Exec(ctx, "ROLLBACK").Close() != nil {
		// The next connection may lead to a new primary. Left to the pool, one to a server
		// that has vanished would keep its place there for 15 s.
		_ = pooled.Hijack().Close(ctx)
	}
	switch code {
	case noSuchTable:
		db.ready.Store(false)
	case insufficientPrivilege:
		return refusal{fmt.Errorf("this PostgreSQL role lacks a privilege (%w); it needs USAGE on the schema, and SELECT, INSERT, UPDATE and DELETE on the three stitch_ tables", err)}
	}
	return err
}

// prepareTables makes the tables if there are none, and refuses those of a later release.
func (db *database) prepareTables(ctx context.Context, c *conn) error {
	var version int
	readVersion := func() error {
		return c.QueryRow(ctx, db.sql["version"], pgx.QueryExecModeExec).Scan(&version)
	}
	err := readVersion()
	if codeOf(err) == noSuchTable {
		// Of instances that start together, one succeeds. The others wait for it, fail, and find its tables.
		_, notMade := c.PgConn().Exec(ctx, db.sql["schema"]).ReadAll()
		err = readVersion()
		if codeOf(err) == noSuchTable && notMade != nil {
			return explainNotMade(notMade)
		}
	}
	switch {
	case err != nil:
		return err
	case version != schemaVersion:
		return refusal{fmt.Errorf("the tables in PostgreSQL have version %d, and this release knows version %d; upgrade it, or give it another schema", version, schemaVersion)}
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
		return errStandby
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
