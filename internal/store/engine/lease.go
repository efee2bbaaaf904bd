package engine

import (
	"context"
	"errors"
	"fmt"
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
	ending   atomic.Bool // the run's end is sent, so only its name is renewed
	renewing atomic.Bool // the periodic renewal is on its way

	lastRead atomic.Pointer[time.Time] // in this process
	newRead  atomic.Bool               // since unread was last called
}

// newLease returns a lease that is no older than began, with the outbox that it rules.
func newLease(db *database, run *driver.Run, began time.Time) *lease {
	l := &lease{db: db, run: run, alert: make(chan struct{}, 1)}
	l.alive, l.kill = context.WithCancelCause(db.Open)
	l.outbox = newOutbox(l.alive, db, run, l.failWrite)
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

// failWrite ends the lease for a write that has failed. If the database refused it, a renewal finds out whether a stop was the reason.
func (l *lease) failWrite(ctx context.Context, err error) {
	if errors.Is(err, store.ErrEnded) {
		l.renew(ctx)
	}
	l.fail(err)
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
	began := time.Now()
	renewed, err := l.db.renewals.Wait(ctx, &renewalCall{Ctx: l.alive, In: driver.Renewal{Run: l.run, Position: l.outbox.position()}})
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
	l.Check()
}

// Check implements notices.Subscriber. It soon gives up: a later check, or the next renewal, tells as much.
func (l *lease) Check() {
	c := query(l.alive, idOf(l.run), driver.Query{}, func(s driver.Stream, _ error) {
		if s.Stopped {
			l.noteStop()
		}
	})
	c.Patience = briefWait
	l.db.reads.Start(c)
}
