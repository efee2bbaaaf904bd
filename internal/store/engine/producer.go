package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// briefWait is how long the database is given where something is better than waiting out an outage.
const briefWait = 500 * time.Millisecond

var errLeaseLapsed = fmt.Errorf("%w: the database did not answer before its lease lapsed", store.ErrEnded)

// A producer is a store.Producer. Its keeper stores the run's end.
type producer struct {
	db     *database
	run    *driver.Run
	outbox *outbox
	view   *view

	// alive ends when the run can write no more, and its cause says why.
	alive      context.Context
	kill       context.CancelCauseFunc
	leaseTimer *time.Timer
	alert      chan struct{}
	// cutOff ends when the run has failed and the database cannot be told. Readers here then wait for it no longer.
	cutOff context.Context
	cut    context.CancelFunc

	header   atomic.Pointer[http.Header]
	trailer  atomic.Pointer[[]byte]
	stopped  atomic.Bool
	checking atomic.Bool // a check for a stop is on its way
	recheck  atomic.Bool // and another was asked for since
	began    time.Time
	lastRead atomic.Int64 // the time from began to the last reader in this process
	resumes  atomic.Int64

	finishing, releasing request
	complete             atomic.Bool // what Finish was told
}

func newProducer(db *database, run *driver.Run, pending *atomic.Int64, began time.Time) *producer {
	p := &producer{db: db, run: run, began: began, alert: make(chan struct{}, 1), finishing: newRequest(), releasing: newRequest()}
	p.alive, p.kill = context.WithCancelCause(db.open)
	p.cutOff, p.cut = context.WithCancel(context.Background())
	p.outbox = newOutbox(p.alive, db, run, pending, p)
	p.leaseTimer = time.AfterFunc(run.Lease-time.Since(began), func() { p.fail(errLeaseLapsed) })
	p.noteReader()
	return p
}

// fail ends the run. Only the first cause counts.
func (p *producer) fail(cause error) {
	p.kill(cause)
	p.outbox.discard()
	signal(p.alert)
}

// failRefused ends a run whose write the database has refused. A renewal finds out whether a stop was the reason.
func (p *producer) failRefused(ctx context.Context) {
	p.renew(ctx)
	p.fail(store.ErrEnded)
}

// whyEnded is the error for a call that comes too late.
func (p *producer) whyEnded() error { return cmp.Or(context.Cause(p.alive), store.ErrEnded) }

func (p *producer) noteStop() {
	if !p.stopped.Swap(true) {
		p.outbox.beginClosing()
		p.view.update(p, func(t *tail) { t.progress.Stopped = true })
	}
	if !p.run.Grace {
		p.fail(store.ErrStopped)
	}
	signal(p.alert)
}

func (p *producer) noteReader() { p.lastRead.Store(int64(time.Since(p.began))) }

// info is the stream as this process knows it.
func (p *producer) info() store.Info {
	progress, f := p.view.progress()
	info := store.Info{Progress: progress, Owner: p.run.Owner, Request: p.run.Request, Bare: p.run.Bare, ByByte: f.byByte()}
	if header := p.header.Load(); header != nil {
		info.Header = *header
	}
	return info
}

// changed implements subscriber.
func (p *producer) changed(driver.Notice) { p.noteStop() }

// check implements subscriber.
func (p *producer) check(reason checkReason) {
	if reason == quiet {
		return // the next renewal tells as much
	}
	p.recheck.Store(true)
	if p.checking.Swap(true) {
		return
	}
	p.recheck.Store(false)
	p.db.reads.start(&call[driver.Query, driver.Stream]{ctx: p.alive, in: driver.Query{ID: p.run.ID}, done: func(s driver.Stream, err error) {
		if err == nil && s.Stopped {
			p.noteStop()
		}
		p.checking.Store(false)
		if p.recheck.Load() && p.alive.Err() == nil {
			p.check(reason)
		}
	}})
}

// stored implements outcome.
func (p *producer) stored(after int64, events [][]byte) {
	if len(events[0]) > store.PageBytes {
		p.db.large.share(largeKey{id: p.run.ID, owner: p.run.Owner, after: after, size: len(events[0])}, events[0])
	}
	p.view.add(p, after, events)
}

// notStored implements outcome.
func (p *producer) notStored(err error) {
	if errors.Is(err, store.ErrEnded) {
		go p.failRefused(p.alive)
	} else {
		p.fail(err)
	}
}

func (p *producer) Open(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Events)
}

func (p *producer) OpenBytes(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Bytes)
}

func (p *producer) open(ctx context.Context, header http.Header, f driver.Format) error {
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	if p.alive.Err() != nil {
		return p.whyEnded()
	}
	ctx, cancel := untilEither(ctx, p.alive)
	defer cancel()
	began := time.Now()
	_, err = p.db.opens.do(ctx, driver.Opening{Run: p.run, Format: f, Header: encoded}, len(encoded))
	if errors.Is(err, store.ErrEnded) {
		p.failRefused(ctx)
	}
	if p.alive.Err() != nil {
		return p.whyEnded()
	}
	if err == nil {
		p.db.admission.noteOpening(time.Since(began))
		p.outbox.open(format(f))
		p.header.Store(&header)
		p.view.update(p, func(t *tail) { t.format = format(f) })
	}
	return err
}

func (p *producer) Append(events [][]byte) error {
	if !p.outbox.add(events) {
		return p.whyEnded()
	}
	return nil
}

func (p *producer) SetTrailer(text []byte) { p.trailer.Store(&text) }

func (p *producer) Renew(ctx context.Context) (time.Duration, error) {
	unread := p.renew(ctx)
	switch {
	case p.alive.Err() != nil:
		return 0, p.whyEnded()
	case p.stopped.Load():
		return 0, store.ErrStopped
	}
	return min(unread, time.Since(p.began)-time.Duration(p.lastRead.Load())), nil
}

// renew returns how long the database has seen no reader. It fails the run if it cannot go on.
func (p *producer) renew(ctx context.Context) (unread time.Duration) {
	if p.alive.Err() != nil {
		return 0
	}
	ctx, cancel := untilEither(ctx, p.alive)
	defer cancel()
	began := time.Now()
	renewed, err := p.db.renewals.do(ctx, driver.Renewal{Run: p.run, Position: p.outbox.position()}, 0)
	if err != nil || time.Since(began) > briefWait {
		p.noteReader() // readers elsewhere could not show themselves either
	}
	if err != nil {
		return 0 // the lease timer ends the run if this lasts
	}
	if renewed.Stopped && !p.stopped.Load() {
		p.noteStop()
	}
	if renewed.Held {
		p.leaseTimer.Reset(p.run.Lease - time.Since(began))
	} else {
		p.fail(store.ErrEnded)
	}
	return renewed.Unread
}

func (p *producer) Stopped() <-chan struct{} { return p.alert }

func (p *producer) Finish(ctx context.Context, complete bool) error {
	failed := p.alive.Err() != nil
	p.finishing.ask(func() {
		p.complete.Store(complete)
		p.outbox.close()
	})
	if !failed {
		return p.finishing.wait(ctx, p.db.health)
	}
	// The result of a run that has failed is known, so it is not worth waiting out an outage for.
	ctx, cancel := untilEither(ctx, p.cutOff)
	defer cancel()
	_ = p.finishing.wait(ctx, p.db.health)
	return p.whyEnded()
}

func (p *producer) Resumes() int64 { return p.resumes.Load() }

func (p *producer) Release(ctx context.Context) error {
	if p.run.Name == "" {
		return nil
	}
	p.releasing.ask(func() {})
	return p.releasing.wait(ctx, p.db.health)
}
