package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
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
	// endRenewals is called once the run holds nothing more.
	endRenewals func()

	beginRepeated bool
	triedOpen     atomic.Bool
	trailer       atomic.Pointer[[]byte]
	complete      atomic.Bool // what Finish was told

	ended  chan struct{} // closed once the database has been told of the end, or given up on
	result error         // set before that
	cutOff chan struct{} // closed if the run has failed, once the database has had briefWait to be told
}

func (p *producer) Stream() store.Stream { return p.stream }

func (p *producer) Open(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Events)
}

func (p *producer) OpenBytes(ctx context.Context, header http.Header) error {
	return p.open(ctx, header, driver.Bytes)
}

func (p *producer) open(ctx context.Context, header http.Header, f driver.Format) error {
	p.triedOpen.Store(true)
	opening := driver.Opening{Run: p.run, Format: f, Header: encodeHeader(header)}
	_, err := p.db.opens.Wait(ctx, &batch.Call[driver.Opening, driver.None]{Ctx: p.lease.alive, In: opening, Size: len(opening.Header)})
	if errors.Is(err, store.ErrEnded) {
		p.lease.failWrite(ctx, err)
	}
	if err = cmp.Or(p.lease.err(), err); err == nil {
		p.outbox.open(header, f)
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

func (p *producer) Renew(ctx context.Context) (time.Duration, error) {
	unread := p.lease.unread(ctx)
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
	p.complete.Store(complete)
	p.outbox.close()
	if !complete { // readers here should not wait out an outage to learn of that
		time.AfterFunc(briefWait, func() { p.outbox.end(store.Partial, nil) })
	}
	select {
	case <-p.ended:
		return cmp.Or(failure, p.result)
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
	return p.db.detached(ctx, func(context.Context) error {
		<-p.ended
		p.endRenewals()
		return errorOf(p.db.releases.Do(p.db.Open, driver.Release{Run: p.run, Opened: p.isOpen()}, 0))
	})
}

// awaitEnd stores the run's end, once it has finished or failed. It has a goroutine to itself, so that it goes on when Finish has stopped waiting.
func (p *producer) awaitEnd() {
	select {
	case <-p.outbox.drained:
	case <-p.lease.alive.Done():
	}
	p.lease.ending.Store(true)
	noCutOff := context.AfterFunc(p.lease.alive, func() {
		time.AfterFunc(briefWait, func() {
			p.outbox.end(store.Partial, nil)
			close(p.cutOff)
		})
	})
	p.result = p.storeEnd()
	noCutOff()
	p.lease.fail(store.ErrEnded)
	p.lease.timer.Stop()
}

func (p *producer) storeEnd() error {
	failure := p.lease.err()
	ending := p.ending(failure)
	final, err := p.db.end(ending)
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
		e.Undo = !e.Opened && !e.Stopped && p.beginRepeated // or the first attempt could take the id and key again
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
