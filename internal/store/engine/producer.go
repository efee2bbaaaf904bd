package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

// A producer is a store.Producer. Its outbox has the events, and its lease says whether it may write.
type producer struct {
	db     *database
	run    *driver.Run
	outbox *outbox
	lease  *lease
	stream *localStream

	triedOpen atomic.Bool
	trailer   atomic.Pointer[[]byte]
	complete  atomic.Bool // what Finish was told

	finishing, releasing request
	// cutOff is closed if the run has failed and the database cannot be told in time.
	cutOff chan struct{}
}

// A request asks the producer's goroutine to do something once, and has the result.
type request struct {
	once  sync.Once
	asked chan struct{}
	done  chan struct{}
	err   error // set before done is closed
}

func newRequest() request { return request{asked: make(chan struct{}), done: make(chan struct{})} }

func (r *request) answer(err error) {
	r.err = err
	close(r.done)
}

func (p *producer) Stream() store.Stream { return p.stream }

func (p *producer) Open(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Events)
}

func (p *producer) OpenBytes(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Bytes)
}

func (p *producer) open(ctx context.Context, header http.Header, f driver.Format) error {
	encoded, err := encodeHeader(header)
	if err != nil {
		return err
	}
	p.triedOpen.Store(true)
	if err := p.lease.err(); err != nil {
		return err
	}
	ctx, cancel := untilEither(ctx, p.lease.alive)
	defer cancel()
	_, err = p.db.opens.Do(ctx, driver.Opening{Run: p.run, Format: f, Header: encoded}, len(encoded))
	if errors.Is(err, store.ErrEnded) {
		p.lease.failRefused(ctx)
	}
	if err = cmp.Or(p.lease.err(), err); err == nil {
		p.outbox.open(header, format(f))
	}
	return err
}

func (p *producer) Append(events [][]byte) error {
	if !p.outbox.add(events) {
		return cmp.Or(p.lease.err(), store.ErrEnded)
	}
	return nil
}

func (p *producer) Flush() { p.outbox.flush() }

func (p *producer) SetTrailer(text []byte) { p.trailer.Store(&text) }

// Renew needs the database only to learn of readers elsewhere, since the leaseKeeper extends all leases.
func (p *producer) Renew(ctx context.Context) (time.Duration, error) {
	unread, readSinceLastTime := p.stream.takeUnread()
	if !readSinceLastTime && !p.lease.stopped.Load() {
		unread = min(unread, p.lease.renew(ctx))
	}
	switch err := p.lease.err(); {
	case err != nil:
		return 0, err
	case p.lease.stopped.Load():
		return 0, store.ErrStopped
	}
	return unread, nil
}

func (p *producer) Stopped() <-chan struct{} { return p.lease.alert }

func (p *producer) Finish(ctx context.Context, complete bool) error {
	failure := p.lease.err()
	p.finishing.once.Do(func() {
		p.complete.Store(complete)
		p.outbox.close()
		close(p.finishing.asked)
	})
	select {
	case <-p.finishing.done:
		return cmp.Or(failure, p.finishing.err)
	case <-p.cutOff:
		return p.lease.err()
	case <-ctx.Done():
		return cmp.Or(failure, p.db.GaveUp(ctx.Err()))
	}
}

func (p *producer) Resumes() int64 { return p.stream.resumes.Load() }

func (p *producer) Release(ctx context.Context) error {
	if p.run.Name == "" {
		return nil
	}
	p.releasing.once.Do(func() { close(p.releasing.asked) })
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	if err := p.db.Await(ctx, p.releasing.done); err != nil {
		return err
	}
	return p.releasing.err
}

// The methods below have a goroutine to themselves, so that they happen in order, and go on when their caller has stopped waiting.

// finish returns once the run has ended, and the database has been told or given up on.
func (p *producer) finish() error {
	alive := p.lease.alive
	select {
	case <-p.finishing.asked:
	case <-alive.Done():
	}
	// Readers here should not wait out an outage to learn of a partial end.
	if !p.complete.Load() {
		defer time.AfterFunc(briefWait, func() { p.outbox.end(store.Partial, nil) }).Stop()
	}
	defer context.AfterFunc(alive, func() {
		select {
		case <-p.finishing.done:
		case <-time.After(briefWait):
			p.outbox.end(store.Partial, nil)
			close(p.cutOff)
		}
	})()
	select {
	case <-p.outbox.drained:
	case <-alive.Done():
	}
	p.lease.stopRenewing()
	return p.storeEnd()
}

func (p *producer) storeEnd() error {
	failure := p.lease.err()
	ending := p.ending(failure)
	final, err := p.db.endings.Wait(&batch.Call[driver.Ending, driver.Finished]{Ctx: p.db.Open, In: ending, Size: len(ending.Trailer), Patience: longPatience})
	p.stream.resumes.Add(final.Resumes)
	if final.Stopped {
		p.lease.noteStop()
	}
	whole := err == nil && final.State == store.Complete && final.Count == ending.Position
	if whole {
		p.outbox.end(store.Complete, ending.Trailer)
	} else {
		p.outbox.end(store.Partial, ending.Trailer)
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
	case final.Stopped && !p.run.Grace:
		return store.ErrStopped
	case ending.Complete && !whole:
		return store.ErrEnded
	}
	return nil
}

// ending returns the run's last word.
func (p *producer) ending(failure error) driver.Ending {
	e := driver.Ending{Run: p.run, Opened: p.isOpen(), Position: p.outbox.position(), Stopped: p.lease.stopped.Load()}
	switch {
	case !e.Opened:
		// If it is the store that failed, the work may have been done, and a retry must not pay for it again.
		e.Opened = !e.Stopped && (failure != nil || p.triedOpen.Load())
	case failure == nil:
		e.Complete = p.complete.Load()
		e.Last, e.Position = p.outbox.rest()
		if trailer := p.trailer.Load(); trailer != nil {
			e.Trailer = *trailer
		}
	}
	return e
}

func (p *producer) isOpen() bool { return p.outbox.info().Header != nil }

// release returns once the run's name is released, and the database has been told or given up on.
func (p *producer) release() error {
	if err := p.db.Await(context.Background(), p.releasing.asked); err != nil {
		return err
	}
	p.lease.stopHoldingName()
	_, err := p.db.releases.Do(p.db.Open, driver.Release{Run: p.run, Opened: p.isOpen()}, 0)
	return err
}
