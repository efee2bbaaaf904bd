package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

var errLeaseLapsed = fmt.Errorf("%w: the database did not answer before its lease lapsed", store.ErrEnded)

type renewalCall = batch.Call[driver.Renewal, driver.Renewed]

// A lease is a run's right to write. It ends when the database has not extended it in time,
// refuses a write, or tells of a stop for a run with no grace.
type lease struct {
	db     *database
	run    *driver.Run
	outbox *outbox

	// alive ends when the run can write no more, and its cause says why.
	alive context.Context
	kill  context.CancelCauseFunc
	timer *time.Timer
	alert chan struct{} // signals a stop or a failure

	stopped  atomic.Bool
	ending   atomic.Bool  // the run's end is sent, so only its name is renewed
	renewing atomic.Bool  // the leaseKeeper's renewal is on its way
	checks   atomic.Int64 // for a stop: those asked for since the one that is on its way began

	lastRead atomic.Pointer[time.Time] // in this process
	newRead  atomic.Bool               // since unread was last called
}

// newLease returns a lease that is no older than began, with the outbox that it rules.
func newLease(db *database, run *driver.Run, began time.Time, f *flusher) *lease {
	l := &lease{db: db, run: run, alert: make(chan struct{}, 1)}
	l.alive, l.kill = context.WithCancelCause(db.Open)
	l.outbox = newOutbox(l.alive, run, f, l.notStored)
	l.lastRead.Store(&began)
	l.timer = time.AfterFunc(run.Lease-time.Since(began), func() { l.fail(errLeaseLapsed) })
	return l
}

// err is nil while the run may write.
func (l *lease) err() error { return context.Cause(l.alive) }

// fail ends the lease. Only the first cause counts.
func (l *lease) fail(cause error) {
	l.kill(cause)
	l.outbox.abandon()
	signal(l.alert)
}

// failRefused is for a write that the database has refused. A renewal finds out whether a stop was the reason.
func (l *lease) failRefused(ctx context.Context) {
	l.renew(ctx)
	l.fail(store.ErrEnded)
}

func (l *lease) notStored(err error) {
	if errors.Is(err, store.ErrEnded) {
		go l.failRefused(l.alive)
	} else {
		l.fail(err)
	}
}

func (l *lease) noteStop() {
	if l.stopped.Swap(true) {
		return
	}
	l.outbox.noteStop()
	if !l.run.Grace {
		l.fail(store.ErrStopped)
	}
	signal(l.alert)
}

func (l *lease) noteReader() {
	l.lastRead.Store(new(time.Now()))
	l.newRead.Store(true)
}

// unread returns how long the stream has had no reader. It asks the database only if there is none here.
func (l *lease) unread(ctx context.Context) (unread time.Duration) {
	switch {
	case l.outbox.watchers.Len() > 0 || l.stopped.Load():
		return 0
	case l.newRead.Swap(false):
		return time.Since(*l.lastRead.Load())
	}
	unread = l.renew(ctx)
	return min(unread, time.Since(*l.lastRead.Load()))
}

// renew returns how long the database has seen no reader, or 0 if it cannot tell.
func (l *lease) renew(ctx context.Context) (unread time.Duration) {
	ctx, cancel := untilEither(ctx, l.alive)
	defer cancel()
	began := time.Now()
	renewed, err := l.db.renewals.Do(ctx, driver.Renewal{Run: l.run, Position: l.outbox.position()}, 0)
	l.renewed(began, renewed, err)
	return renewed.Unread
}

// renewal returns a call that extends what the run holds, or nil if none is needed.
func (l *lease) renewal() *renewalCall {
	nameOnly, began := l.ending.Load(), time.Now()
	if (nameOnly && l.run.Name == "") || l.renewing.Swap(true) {
		return nil
	}
	renewal := driver.Renewal{Run: l.run, Position: l.outbox.position(), NameOnly: nameOnly}
	return &renewalCall{Ctx: l.db.Open, In: renewal, Done: func(renewed driver.Renewed, err error) {
		l.renewing.Store(false)
		l.renewed(began, renewed, err)
	}}
}

func (l *lease) renewed(began time.Time, renewed driver.Renewed, err error) {
	if err != nil || time.Since(began) > briefWait {
		l.noteReader() // readers elsewhere could not show themselves either
	}
	if err != nil || l.ending.Load() {
		return // the timer ends the run if an outage lasts
	}
	if renewed.Stopped {
		l.noteStop()
	}
	if renewed.Held {
		l.timer.Reset(l.run.Lease - time.Since(began))
	} else {
		l.fail(store.ErrEnded)
	}
}

// Changed implements notices.Subscriber. The notice is of a stop or of a new follower, and of any run with this id.
func (l *lease) Changed(driver.Notice) {
	l.outbox.flush()
	l.Check(false)
}

// Check implements notices.Subscriber.
func (l *lease) Check(quiet bool) {
	if !quiet && l.checks.Add(1) == 1 { // after quiet, the next renewal tells as much
		l.askIfStopped()
	}
}

func (l *lease) askIfStopped() {
	covered := l.checks.Load()
	l.db.reads.Start(query(l.alive, idOf(l.run), driver.Query{}, func(s driver.Stream, _ error) {
		if s.Stopped {
			l.noteStop()
		}
		if l.alive.Err() == nil && l.checks.Add(-covered) > 0 {
			l.askIfStopped()
		}
	}))
}

// A leaseKeeper knows the runs of this process, from Begin until the database has been
// told the last of them. It extends all their leases in one batch.
type leaseKeeper struct {
	db      *database
	leases  sync.Map // of *lease, by driver.RunID
	streams sync.Map // of *localStream, by id, until the run's end is stored
}

// run renews five times in a lease, until the engine is closed.
func (k *leaseKeeper) run(term time.Duration) {
	for sleep(k.db.Open, term/5) {
		var calls []*renewalCall
		for _, l := range k.leases.Range {
			if c := l.(*lease).renewal(); c != nil {
				calls = append(calls, c)
			}
		}
		k.db.renewals.Start(calls...)
	}
}

func (k *leaseKeeper) add(s *localStream) {
	k.leases.Store(s.run, s.lease)
	k.streams.Store(s.run.ID, s)
}

// removeStream leaves a stream to the database.
func (k *leaseKeeper) removeStream(s *localStream) { k.streams.CompareAndDelete(s.run.ID, s) }

func (k *leaseKeeper) removeLease(run driver.RunID) { k.leases.Delete(run) }

// stream returns nil unless this process writes a stream with the id.
func (k *leaseKeeper) stream(id string) *localStream {
	found, _ := k.streams.Load(id)
	s, _ := found.(*localStream)
	return s
}

func (k *leaseKeeper) isIdle() bool {
	for range k.leases.Range {
		return false
	}
	return true
}
