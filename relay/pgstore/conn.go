package pgstore

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A statement is SQL with its arguments.
type statement struct {
	sql  string
	args []any
	scan func(pgx.Rows) error // nil if its rows are not wanted
}

// into has the rows of a statement scanned into structs, with a field for each column in turn.
func into[Row any](rows *[]Row, s statement) statement {
	s.scan = func(result pgx.Rows) (err error) {
		*rows, err = pgx.CollectRows(result, pgx.RowToStructByPos[Row])
		return err
	}
	return s
}

// A value is a row with one column.
type value[T any] struct{ Is T }

// column returns one field of each item, as the array that a statement unnests.
func column[Item, T any](items []Item, field func(Item) T) []T {
	values := make([]T, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

// A conn is a connection from the pool.
type conn struct {
	*pgx.Conn
	// direct says that it has a session of the server to itself. Behind a pooler,
	// neither a prepared statement nor LISTEN would last to the next transaction.
	direct bool
	// keep takes it out of the pool for good.
	keep func() *pgx.Conn
}

// examine asks once for each connection whether it is direct. A pooler makes up the process id that it tells its client.
func examine(ctx context.Context, pooled *pgxpool.Conn) (*conn, error) {
	const key = "stitch.direct"
	pg := pooled.Conn().PgConn()
	direct, known := pg.CustomData()[key].(bool)
	if !known {
		var pid uint32
		if err := pooled.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeExec).Scan(&pid); err != nil {
			return nil, err
		}
		direct = pid == pg.PID()
		pg.CustomData()[key] = direct
	}
	return &conn{pooled.Conn(), direct, pooled.Hijack}, nil
}

// send sends statements in one round trip. pgx's own Batch would follow the pool's
// query mode, and the default one fails behind PgBouncer.
func (c *conn) send(ctx context.Context, statements []statement) error {
	var batch pgconn.Batch
	for _, s := range statements {
		if err := c.queue(ctx, &batch, s); err != nil {
			return err
		}
	}
	results := c.PgConn().ExecBatch(ctx, &batch)
	var err error
	for i := 0; err == nil && results.NextResult(); i++ {
		if scan := statements[i].scan; scan != nil {
			err = scan(pgx.RowsFromResultReader(c.TypeMap(), results.ResultReader()))
		} else {
			_, err = results.ResultReader().Close()
		}
	}
	return cmp.Or(err, results.Close())
}

func (c *conn) queue(ctx context.Context, batch *pgconn.Batch, s statement) error {
	types := new(pgconn.StatementDescription)
	for _, arg := range s.args {
		t, _ := c.TypeMap().TypeForValue(arg) // each is of a type that pgx knows
		types.ParamOIDs = append(types.ParamOIDs, t.OID)
	}
	var params pgx.ExtendedQueryBuilder
	if err := params.Build(c.TypeMap(), types, s.args); err != nil {
		return err
	}
	binary := []int16{pgx.BinaryFormatCode}
	if !c.direct {
		batch.ExecParams(s.sql, params.ParamValues, types.ParamOIDs, params.ParamFormats, binary)
		return nil
	}
	prepared, err := c.Prepare(ctx, s.sql, s.sql) // only the first time is a round trip
	if err == nil {
		batch.ExecPrepared(prepared.Name, params.ParamValues, params.ParamFormats, binary)
	}
	return err
}
