package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A stop that has overtaken its run is stored as a stopped run of its own, under an id
// made of the run's id and owner. So it takes no id, and another owner's run never meets it.
// A stop is stored before it looks for its run, and a run before it looks for a stop, so one finds the other.
func earlyStopID(id, owner string) string {
	return fmt.Sprintf("%s%x", ownPrefix, sha256.Sum224([]byte(id+" "+owner)))
}

// StopEarly implements store.Backend.
func (e *Engine) StopEarly(ctx context.Context, id, owner string) error {
	notStored := e.storeEarlyStop(ctx, id, owner)
	switch s, info, err := e.Find(ctx, id); {
	case err == nil && info.Owner == owner:
		return s.Stop(ctx)
	case errors.Is(err, store.ErrGone):
		return notStored
	default:
		return cmp.Or(notStored, err)
	}
}

func (e *Engine) storeEarlyStop(ctx context.Context, id, owner string) error {
	if err := e.earlyStops.Add(id, owner); err != nil {
		return err
	}
	id = earlyStopID(id, owner)
	run := e.newRun(store.Run{ID: id, Owner: id, Keep: store.EarlyStopFor, MaxPerOwner: 1})
	if takenBy, _, err := e.db.begin(ctx, run); err != nil || takenBy != "" {
		return err
	}
	_, err := e.db.endings.Do(ctx, driver.Ending{Run: run, Stopped: true}, 0)
	return err
}

// stoppedEarly reports whether a stop was waiting for a run. If the database is slow to
// say, the run starts, and is stopped once the answer comes.
func (e *Engine) stoppedEarly(ctx context.Context, l *lease) bool {
	ctx, cancel := context.WithTimeout(ctx, briefWait)
	defer cancel()
	return e.db.detached(ctx, func(context.Context) error {
		_, err := e.db.reads.Do(l.alive, driver.Query{ID: earlyStopID(l.run.ID, l.run.Owner)}, 0)
		if err == nil {
			l.noteStop()
		}
		return err
	}) == nil
}
