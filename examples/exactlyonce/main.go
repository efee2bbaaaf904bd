// Exactlyonce copies a feed into PostgreSQL, each event once, however often it is killed:
//
//	DATABASE_URL=postgres://… go run ./examples/exactlyonce https://example.com/events
package main

import (
	"context"
	"errors"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/transport"
)

// The lock lasts as long as the connection. A new run waits for it, so it cannot
// read the cursor while the last commit of a run that was killed is on its way.
const setUp = `
	SELECT pg_advisory_lock(hashtext('orders feed'));
	CREATE TABLE IF NOT EXISTS orders (n bigint GENERATED ALWAYS AS IDENTITY, data text NOT NULL);
	CREATE TABLE IF NOT EXISTS cursors (feed text PRIMARY KEY, cursor text NOT NULL);
	INSERT INTO cursors VALUES ('orders', '') ON CONFLICT DO NOTHING`

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if len(os.Args) != 2 {
		return errors.New("usage: exactlyonce URL")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, os.Args[1], nil)
	if err != nil {
		return err
	}
	db, err := pgx.Connect(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close(ctx) //nolint:errcheck // all is committed
	if _, err := db.Exec(ctx, setUp); err != nil {
		return err
	}

	return feed.Follow(req, feed.Options{Checkpoint: cursorRow{db}}, func(m transport.Message) error {
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, `INSERT INTO orders (data) VALUES ($1)`, m.Data); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `UPDATE cursors SET cursor = $1 WHERE feed = 'orders'`, m.Cursor)
			return err
		})
	})
}

// cursorRow is a feed.Checkpoint that the handler's own transaction keeps up to date.
type cursorRow struct{ db *pgx.Conn }

func (c cursorRow) Load(ctx context.Context) (cursor string, err error) {
	err = c.db.QueryRow(ctx, `SELECT cursor FROM cursors WHERE feed = 'orders'`).Scan(&cursor)
	return cursor, err
}

// Save has nothing left to do.
func (cursorRow) Save(context.Context, string) error { return nil }
