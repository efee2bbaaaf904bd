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
	"github.com/stitch/stitch/internal/store/batch"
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
	j.db.NoteFailure(err)
	o := j.observer()
	j.mu.Lock()
	due := o != nil && o.Failed != nil && j.db.Open.Err() == nil && time.Since(j.warned) >= warnEvery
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
	for sleep(j.db.Open, sweepEvery) {
		for more := true; more && j.db.Open.Err() == nil; {
			ctx, cancel := context.WithTimeout(j.db.Open, store.Patience)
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
	for sleep(j.db.Open, lostEvery) {
		for o := j.observer(); o != nil && o.Lost != nil; o = j.observer() {
			runs, isUp := j.findLost()
			settled := wasUp && isUp
			wasUp = isUp
			if !settled || j.claimAll(runs, o.Lost) == 0 {
				break
			}
		}
	}
}

// findLost reports false unless the database has answered in time.
func (j *janitor) findLost() ([]driver.RunID, bool) {
	ctx, cancel := context.WithTimeout(j.db.Open, batch.AnswerWait)
	defer cancel()
	runs, err := j.driver.Lost(ctx)
	if err != nil {
		j.noteFailure("looking for the runs of dead instances", err)
	}
	return runs, err == nil && ctx.Err() == nil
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
	info, err := j.db.describe(j.db.Open, run)
	if errors.Is(err, batch.ErrClosed) {
		return store.Lost{}, false
	}
	info.Mark, _ = markOf(run.Token)
	info.Owner, info.State = run.Owner, store.Partial
	c := &batch.Call[driver.RunID, bool]{Ctx: j.db.Open, In: run, Patience: longPatience}
	won, err := j.db.claims.Wait(c)
	return store.Lost{ID: run.ID, Info: info}, err == nil && (won || c.Unsure())
}
