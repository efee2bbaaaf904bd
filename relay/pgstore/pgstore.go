package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
)

// Options configure a Store. The zero value works.
type Options struct {
	// Schema holds the tables, and must exist. Empty means the role's search_path, which is usually public.
	Schema string
}

type sealed = store.Sealed

// Store is a relay.Store in PostgreSQL.
type Store struct {
	sealed
	engine *engine.Engine
	db     *database
}

// New returns a store that works on the pool's connections: a few are enough for
// thousands of streams. It takes one more out of the pool for itself, to listen on.
// Give it a pool of its own if other work may use up all of the connections, since
// streams wait while it has none.
func New(pool *pgxpool.Pool, o Options) *Store {
	db := newDatabase(pool, o)
	e := engine.New(postgres{db, driver.LostAfter}, engine.Lease)
	return &Store{store.Seal(e), e, db}
}

// Close ends the store's goroutines and its own connection, within half a second
// even if PostgreSQL does not answer. It leaves the pool open. Shut the relay down first.
func (s *Store) Close() error {
	s.engine.Close()
	return nil
}

// SQL returns the statements that make the tables. Run them in one transaction, as migration tools do.
func SQL(o Options) string { return loadSQL(o)["schema"] }

// Check makes the tables if there are none, and tries them out with a stream that
// expires in a second. An error means that the store cannot work: PostgreSQL does not
// answer or is a standby, the role lacks a privilege, or the tables are of a later
// release. Warnings are for the operator's log, and tell of what may cost streams or time later.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	err = s.db.withConn(ctx, func(c *conn) error {
		var settings []struct{ Vacuums, ReadOnly bool }
		if err := s.db.transact(ctx, c, into(&settings, s.db.statement("check"))); err != nil {
			return err
		}
		if settings[0].ReadOnly {
			return errors.New("this role's transactions are read-only")
		}
		if !settings[0].Vacuums {
			warnings = append(warnings, "PostgreSQL's autovacuum is off, so the tables will grow without end")
		}
		if !c.direct {
			warnings = append(warnings, "PostgreSQL is behind a pooler, so instances poll it: events from another instance come up to 0.1 s later")
		}
		return nil
	})
	if err == nil {
		err = s.engine.Trial(ctx)
	}
	if _, refused := errors.AsType[refusal](err); err == nil || refused {
		return warnings, err
	}
	return nil, fmt.Errorf("PostgreSQL cannot be used: %w", err)
}
