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
	wasUp     bool // the last look for lost runs was answered in time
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

// repeat does a chore after each pause, and again at once while it says that there is more, until the engine is closed.
func (j *janitor) repeat(pause time.Duration, doing string, chore func(context.Context) (more bool, err error)) {
	for more := false; (more && j.db.Open.Err() == nil) || sleep(j.db.Open, pause); {
		ctx, cancel := context.WithTimeout(j.db.Open, store.Patience)
		var err error
		more, err = chore(ctx)
		cancel()
		if err == nil || j.db.Open.Err() != nil {
			continue
		}
		more = false
		j.db.NoteFailure(err)
		if warn := j.observer().Failed; warn != nil {
			j.warnings.Do(func() { warn(fmt.Errorf("%s: %w", doing, err)) })
		}
	}
}

// reportLost is a chore. An outage lets the leases of living processes lapse too, so
// after one it waits a round, in which they store the ends of their runs themselves.
func (j *janitor) reportLost(ctx context.Context) (more bool, err error) {
	report, began, wasUp := j.observer().Lost, time.Now(), j.wasUp
	if report == nil {
		return false, nil
	}
	runs, err := j.driver.Lost(ctx)
	j.wasUp = err == nil && time.Since(began) < batch.AnswerWait
	return wasUp && j.wasUp && j.claimAll(runs, report) > 0, err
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
			if won, err := j.db.claims.Wait(j.db.Open, c); err != nil || (!won && !c.Unsure()) {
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
