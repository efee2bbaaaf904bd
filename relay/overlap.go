package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// overlapWait bounds the wait for an earlier run to give up its name.
const overlapWait = 15 * time.Second

// beginInTurn enters a run in the store. One that must be alone waits for the runs that are just ending.
func beginInTurn(request context.Context, r *run, local *runSet) (takenBy string, err error) {
	err = poll(request, func() (done bool, err error) {
		takenBy, err = r.begin(quickAnswer)
		waited := time.Since(r.began)
		if !errors.Is(err, store.ErrNameTaken) || waited >= overlapWait {
			return true, err
		}
		ending, askErr := areEnding(request, r, local, waited)
		return askErr != nil || !ending, cmp.Or(askErr, err)
	})
	return takenBy, err
}

// areEnding reports whether all the runs that have a new run's name may have sent their last event.
func areEnding(ctx context.Context, r *run, local *runSet, waited time.Duration) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, quickAnswer)
	defer cancel()
	ids, err := r.store.RunsNamed(ctx, r.job.spec.Name)
	if err != nil {
		return false, err
	}
	for _, id := range ids {
		_, info, err := r.store.Find(ctx, id)
		if errors.Is(err, store.ErrGone) {
			continue
		}
		if err != nil {
			return false, err
		}
		// The store learns of a terminal event only when the stream ends, up to terminalLinger later.
		mayLinger := r.job.spec.Grace && info.Count > 0 && waited < terminalLinger+terminalLinger/2
		if other := local.find(info.Mark); other != nil {
			mayLinger = other.ending.Load()
		}
		if info.State == store.Running && !info.Stopped && !mayLinger {
			return false, nil
		}
	}
	return true, nil
}

// stopAll stops the runs that have these ids now, unless they are another owner's.
func stopAll(ctx context.Context, backend store.Backend, owner string, ids []string) error {
	for _, id := range ids {
		stream, info, err := backend.Find(ctx, id)
		if err == nil && info.Owner == owner {
			err = stream.Stop(ctx)
		}
		if err != nil && !errors.Is(err, store.ErrGone) {
			return err
		}
	}
	return nil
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
			err = stopAll(ctx, r.store, r.job.spec.Owner, earlier)
			stopped = err == nil
		}
		return err != nil || len(earlier) == 0, err
	})
	switch {
	case r.ctx.Err() != nil:
		return context.Cause(r.ctx)
	case !stopped:
		return fmt.Errorf("%w: %w", storeDown.because("the earlier run could not be stopped"), storeCause(err))
	}
	return nil
}
