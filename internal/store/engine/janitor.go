package engine

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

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

	observers sync.Map // its keys are *store.Observer
	warnings  rate.Sometimes
}

func (j *janitor) observe(o store.Observer) (cancel func()) {
	j.observers.Store(&o, nil)
	return func() { j.observers.Delete(&o) }
}

// observer returns any one, or else one whose functions are nil.
func (j *janitor) observer() store.Observer {
	for o := range j.observers.Range {
		return *o.(*store.Observer)
	}
	return store.Observer{}
}

func (j *janitor) noteFailure(doing string, err error) {
	j.db.NoteFailure(err)
	if warn := j.observer().Failed; warn != nil && j.db.Open.Err() == nil {
		j.warnings.Do(func() { warn(fmt.Errorf("%s: %w", doing, err)) })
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
		for o := j.observer(); o.Lost != nil; o = j.observer() {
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

// claimAll reports the runs that fall to this process, and returns how many those are. If the answer
// to a claim is lost nobody can know, and a run is better told of twice than never.
func (j *janitor) claimAll(runs []driver.RunID, report func(store.Lost)) int64 {
	var (
		claimed  atomic.Int64
		claiming sync.WaitGroup
	)
	for _, run := range runs {
		claiming.Go(func() {
			info, _ := j.db.describe(j.db.Open, run) // its stream may have expired
			info.Mark, _ = markOf(run.Token)
			info.Owner, info.State = run.Owner, store.Partial
			c := &batch.Call[driver.RunID, bool]{Ctx: j.db.Open, In: run, Patience: longPatience}
			if won, err := j.db.claims.Wait(c); err != nil || (!won && !c.Unsure()) {
				return
			}
			if claimed.Add(1); !strings.HasPrefix(run.ID, ownPrefix) {
				report(store.Lost{ID: run.ID, Info: info})
			}
		})
	}
	claiming.Wait()
	return claimed.Load()
}
