package relay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// An Overlap says what a run does if another, on any instance, still has its name.
// A request that joins a run, by its key or its id, is no second run.
type Overlap int

const (
	// OverlapAllow lets both run. The name points to the newer.
	OverlapAllow Overlap = iota
	// OverlapReplace stops the first. The second's handler is called once the first's
	// handler and [Options.OnEnd] have returned, so that answers are saved in order;
	// or after 15 s and [Options.StopGrace], if they take longer.
	OverlapReplace
	// OverlapRefuse answers the second with 409, and calls no handler. If the first's
	// stream has ended, and it is only saving its answer, it is waited for, up to 15 s.
	OverlapRefuse
)

// overlapWait bounds the wait for an earlier run to give up its name.
const overlapWait = 15 * time.Second

// beginInTurn enters a run in the store. One that must be alone waits for the runs that are just ending.
func beginInTurn(request context.Context, r *run) (takenBy string, err error) {
	err = poll(request, func() (done bool, err error) {
		takenBy, err = r.begin(quickAnswer)
		waited := time.Since(r.began)
		if !errors.Is(err, store.ErrNameTaken) || waited >= overlapWait {
			return true, err
		}
		ending, askErr := areEnding(request, r.store, r.job.spec, waited)
		return askErr != nil || !ending, cmp.Or(askErr, err)
	})
	return takenBy, err
}

// areEnding reports whether all the runs that have a new run's name may have sent their last event.
func areEnding(ctx context.Context, backend store.Backend, run store.Run, waited time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, quickAnswer)
	defer cancel()
	streams, err := backend.RunsNamed(ctx, run.Name)
	if err != nil {
		return false, err
	}
	// The store learns of a terminal event only when the stream ends, up to terminalLinger later.
	mayLinger := run.Grace && waited < terminalLinger+terminalLinger/2
	for _, stream := range streams {
		switch info, err := backend.Describe(ctx, stream); {
		case errors.Is(err, store.ErrGone):
		case err != nil:
			return false, err
		case info.State == store.Running && !info.Stopped && (info.Count == 0 || !mayLinger):
			return false, nil
		}
	}
	return true, nil
}

// replaceEarlierRuns stops the runs that had r's name before it, and waits for them
// to give it up. After an error, r's handler must not be called.
func replaceEarlierRuns(r *run) error {
	if r.options.Overlap != OverlapReplace || r.job.spec.Name == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(r.ctx, overlapWait+r.options.StopGrace)
	defer cancel()
	stopped := false
	err := poll(ctx, func() (done bool, err error) {
		streams, err := r.store.RunsNamed(ctx, r.job.spec.Name)
		if err != nil {
			return true, err
		}
		earlier := streams[:max(slices.Index(streams, r.job.spec.ID), 0)]
		if !stopped {
			err = stopAll(ctx, r.store, earlier)
			stopped = err == nil
		}
		return err != nil || len(earlier) == 0, err
	})
	switch {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case !stopped:
		return storeCause(err)
	}
	return nil
}
