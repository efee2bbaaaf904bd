package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	sweepEvery = time.Second
	lostEvery  = 5 * time.Second
	warnEvery  = time.Minute
	// ownPrefix starts the ids of runs that the engine makes for itself. No client can name one.
	ownPrefix = "own-"
)

// A janitor does the work that no call asks for: it deletes what has expired, and reports the runs of dead processes.
type janitor struct {
	driver driver.Driver
	db     *database
	keeper *leaseKeeper

	mu        sync.Mutex
	observers []*store.Observer
	warned    time.Time
}

func (j *janitor) observe(o store.Observer) (cancel func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.observers = append(j.observers, &o)
	return func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.observers = slices.DeleteFunc(j.observers, func(other *store.Observer) bool { return other == &o })
	}
}

// observer returns nil if there is none.
func (j *janitor) observer() *store.Observer {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.observers) == 0 {
		return nil
	}
	return j.observers[0]
}

func (j *janitor) noteFailure(doing string, err error) {
	j.db.noteFailure(err)
	o := j.observer()
	j.mu.Lock()
	due := o != nil && o.Failed != nil && j.db.open.Err() == nil && time.Since(j.warned) >= warnEvery
	if due {
		j.warned = time.Now()
	}
	j.mu.Unlock()
	if due {
		o.Failed(fmt.Errorf("%s: %w", doing, err))
	}
}

// sweep runs until the engine is closed.
func (j *janitor) sweep() {
	for sleep(j.db.open, sweepEvery) {
		for more := true; more && j.db.open.Err() == nil; {
			ctx, cancel := context.WithTimeout(j.db.open, store.Patience)
			var err error
			more, err = j.driver.Sweep(ctx)
			cancel()
			if err != nil {
				j.noteFailure("deleting expired streams", err)
				break
			}
		}
	}
}

// reportLost runs until the engine is closed. An outage lets the leases of living processes lapse
// too, so after one it waits a round, in which they store the ends of their runs themselves.
func (j *janitor) reportLost() {
	wasUp := false
	for sleep(j.db.open, lostEvery) {
		for o := j.observer(); o != nil && o.Lost != nil; o = j.observer() {
			var runs []driver.RunID
			began := time.Now()
			err := briefly(j.db.open, func(ctx context.Context) (err error) {
				runs, err = j.driver.Lost(ctx)
				return err
			})
			if err != nil {
				j.noteFailure("looking for the runs of dead instances", err)
			}
			isUp := err == nil && time.Since(began) < answerWait
			settled := wasUp && isUp
			wasUp = isUp
			if !settled || j.claimAll(runs, o.Lost) == 0 {
				break
			}
		}
	}
}

// claimAll reports the runs that fall to this process, and returns how many are no longer lost.
func (j *janitor) claimAll(runs []driver.RunID, report func(store.Lost)) (claimed int) {
	var (
		mu       sync.Mutex
		claiming sync.WaitGroup
	)
	for _, run := range slices.DeleteFunc(runs, j.keeper.has) {
		claiming.Go(func() {
			lost, ok := j.claim(run)
			mu.Lock()
			defer mu.Unlock()
			if ok {
				claimed++
			}
			if ok && !strings.HasPrefix(run.ID, ownPrefix) {
				report(lost)
			}
		})
	}
	claiming.Wait()
	return claimed
}

// claim reports whether a run is this process's to tell of. If the answer to a claim is
// lost nobody can know, and a run is better told of twice than never.
func (j *janitor) claim(run driver.RunID) (store.Lost, bool) {
	info, err := j.db.describe(j.db.open, run)
	if errors.Is(err, errClosed) {
		return store.Lost{}, false
	}
	info.Mark, _ = markOf(run.Token)
	info.Owner, info.State = run.Owner, store.Partial
	c := &call[driver.RunID, bool]{ctx: j.db.open, in: run, patience: longPatience}
	won, err := j.db.claims.wait(c)
	return store.Lost{ID: run.ID, Info: info}, err == nil && (won || c.unsure.Load())
}
