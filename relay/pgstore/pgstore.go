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

// New returns a store that connects as the pool does, but takes none of its connections.
// It opens as many of its own as the pool may have, and 8 at most, which is enough for
// thousands of streams; one more to listen on; and another while a call is overdue.
func New(pool *pgxpool.Pool, o Options) *Store {
	db := newDatabase(pool.Config(), o)
	e := engine.New(postgres{db, driver.LostAfter}, engine.Lease)
	return &Store{store.Seal(e), e, db}
}

// Close ends the store's goroutines and its connections, within half a second
// even if PostgreSQL does not answer. It leaves the pool open. Shut the relay down first.
func (s *Store) Close() error {
	s.engine.Close()
	s.db.close()
	return nil
}

// SQL returns the statements that make the tables. Run them in one transaction, as migration tools do.
func SQL(o Options) string { return loadStatements(o)["schema"].sql }

// Check makes the tables if there are none, and tries them out with a stream that
// expires in a second. An error means that the store cannot work: PostgreSQL does not
// answer or is a standby, the role lacks a privilege, or the tables are of a later
// release. Warnings are for the operator's log, and tell of what may cost streams or time later.
func (s *Store) Check(ctx context.Context) (warnings []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	type result struct {
		warnings []string
		err      error
	}
	checked := make(chan result, 1)
	go func() { // a call may outlast its context
		warnings, err := s.checkSettings(ctx)
		if err == nil {
			err = s.engine.Trial(ctx)
		}
		checked <- result{warnings, err}
	}()
	select {
	case r := <-checked:
		warnings, err = r.warnings, r.err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if _, refused := errors.AsType[refusal](err); err == nil || refused {
		return warnings, err
	}
	return nil, fmt.Errorf("PostgreSQL cannot be used: %w", err)
}

func (s *Store) checkSettings(ctx context.Context) (warnings []string, err error) {
	err = s.db.withConn(ctx, func(c *conn) error {
		var settings []struct{ Vacuums, ReadOnly, LogsArguments bool }
		if err := s.db.transact(c, into(&settings, s.db.statement("check"))); err != nil {
			return err
		}
		if settings[0].ReadOnly {
			return errors.New("this role's transactions are read-only")
		}
		if !settings[0].Vacuums {
			warnings = append(warnings, "PostgreSQL's autovacuum is off, so the tables will grow without end")
		}
		if settings[0].LogsArguments {
			warnings = append(warnings, "PostgreSQL logs statements with their arguments, which hold users' answers; set log_parameter_max_length = 0 for the relay's role")
		}
		if !c.direct {
			warnings = append(warnings, "PostgreSQL is behind a pooler, so instances poll it: events from another instance come up to 0.1 s later")
		}
		return nil
	})
	return warnings, err
}
