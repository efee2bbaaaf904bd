package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A request asks the keeper to do something once, and waits for the result.
type request struct {
	once  sync.Once
	asked chan struct{}
	done  chan struct{}
	err   error // set before done is closed
}

func newRequest() request { return request{asked: make(chan struct{}), done: make(chan struct{})} }

// ask calls prepare the first time.
func (r *request) ask(prepare func()) {
	r.once.Do(func() {
		prepare()
		close(r.asked)
	})
}

func (r *request) wait(ctx context.Context, h *health) error {
	if err := h.await(ctx, r.done); err != nil {
		return err
	}
	return r.err
}

func (r *request) answer(err error) {
	r.err = err
	close(r.done)
}

// A keeper stores a run's end, and then holds its name. It has a goroutine to itself,
// so that these happen in order, and go on when their caller has stopped waiting.
type keeper struct{ *producer }

// keepRun returns once the run has ended, and the database has been told or given up on.
func (k keeper) keepRun() error {
	defer k.leaseTimer.Stop()
	defer k.fail(store.ErrEnded)
	select {
	case <-k.finishing.asked:
	case <-k.alive.Done():
	}
	// Readers here should not wait out an outage to learn of a failure.
	cutOff := time.AfterFunc(briefWait, k.endUnstored)
	defer cutOff.Stop()
	if k.complete.Load() {
		cutOff.Stop()
		defer context.AfterFunc(k.alive, func() { cutOff.Reset(briefWait) })()
	}
	k.renewUntil(k.alive, k.outbox.drained, func() { k.renew(k.alive) })
	return k.storeEnd()
}

func (k keeper) storeEnd() error {
	failure := context.Cause(k.alive)
	ending := driver.Ending{Run: k.run, Opened: k.header.Load() != nil, Position: k.outbox.position(), Stopped: k.stopped.Load()}
	if failure == nil && ending.Opened {
		ending.Complete = k.complete.Load()
		if trailer := k.trailer.Load(); trailer != nil {
			ending.Trailer = *trailer
		}
	}
	final, err := k.db.endings.do(k.db.open, ending, len(ending.Trailer))
	if err != nil {
		k.endUnstored()
	} else {
		k.resumes.Add(final.Resumes)
		k.view.end(k.producer, final.Progress, ending.Trailer != nil)
	}

	switch {
	case failure != nil:
		return failure
	case errors.Is(err, store.ErrGone) && !ending.Opened:
		return nil
	case errors.Is(err, store.ErrGone):
		return store.ErrEnded
	case err != nil:
		return err
	case final.Stopped && !k.run.Grace:
		return store.ErrStopped
	case ending.Complete && final.State != store.Complete:
		return store.ErrEnded
	}
	return nil
}

// endUnstored makes the stream partial here, whatever the database has.
func (k keeper) endUnstored() {
	k.view.update(k.producer, func(t *tail) {
		if t.progress.State == store.Running {
			t.progress.State = store.Partial
			k.cut()
		}
	})
}

// keepName returns once the run's name is released, and the database has been told or given up on.
func (k keeper) keepName() error {
	k.renewUntil(k.db.open, k.releasing.asked, func() {
		_, _ = k.db.renewals.do(k.db.open, driver.Renewal{Run: k.run, NameOnly: true}, 0) // the next may succeed
	})
	_, err := k.db.releases.do(k.db.open, driver.Release{Run: k.run, Opened: k.header.Load() != nil}, 0)
	return err
}

// renewUntil calls renew several times in a lease, until done is closed or ctx ends.
func (k keeper) renewUntil(ctx context.Context, done <-chan struct{}, renew func()) {
	for {
		select {
		case <-done:
			return
		case <-ctx.Done():
			return
		case <-time.After(k.run.Lease / 5):
			renew()
		}
	}
}
