package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// terminalLinger is how long a stream stays open after its Terminal event, for a
// handler that has a little more to write or to save.
const terminalLinger = time.Second

// A run's writing can end for these causes too, neither of which is a failure.
var (
	errFinished = errors.New("the stream has ended")
	errNoStream = errors.New("the response is no stream")
)

// A run is one call of the handler, and its entry in the store.
//
// Its writing and its handler end apart, and each has a context. A stopped
// handler may write on through StopGrace, and a handler may run on after its
// stream is complete. Anyone may end the writing, with no wait; the first cause
// counts, and the run's own goroutine then tells the store.
type run struct {
	options *Options
	store   store.Backend
	log     logger
	job     job
	began   time.Time
	// onStop is called once a stop has ended the writing, before the store is told.
	onStop func()

	// ctx is the handler's: the request's values, without its cancellation.
	ctx    context.Context
	cancel context.CancelCauseFunc

	writing    context.Context
	endWriting context.CancelCauseFunc
	terminal   atomic.Bool // the last event has been handed to the store

	producer store.Producer // nil until begin has succeeded
	ended    chan struct{}  // closed once the store has been told of the end
	result   Result         // set before ended is closed
}

func newRun(request context.Context, j job, options *Options, backend store.Backend) *run {
	r := &run{options: options, store: backend, log: logger{options.Logger}, job: j, began: time.Now(), ended: make(chan struct{})}
	values := withStreamID(context.WithoutCancel(request), j.spec.ID)
	r.ctx, r.cancel = context.WithCancelCause(values)
	r.writing, r.endWriting = context.WithCancelCause(values)
	return r
}

// begin enters the run in the store, unless another run has its key.
func (r *run) begin(patience time.Duration) (takenBy string, err error) {
	if err := r.writeErr(); err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(r.writing, patience)
	defer cancel()
	r.producer, takenBy, err = r.store.Begin(ctx, r.job.spec)
	if err != nil {
		return "", cmp.Or(r.writeErr(), storeCause(err))
	}
	if r.producer != nil {
		go r.supervise()
	}
	return takenBy, nil
}

// storeContext is for the calls that must be made even for a cancelled run.
func (r *run) storeContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(r.ctx), store.Patience)
}

// writeErr says why the handler may write no more, or returns nil.
func (r *run) writeErr() error {
	if r.writing.Err() == nil {
		return nil
	}
	return context.Cause(r.writing)
}

// close ends the writing, and leaves the handler alone.
func (r *run) close(cause error) {
	switch {
	case r.ctx.Err() != nil:
		cause = context.Cause(r.ctx)
	case r.terminal.Load():
		cause = errFinished // nothing that happens later can spoil the stream
	}
	r.endWriting(cause)
}

// fail ends the writing before it cancels the handler, since many handlers write
// their last event however their loop ends.
func (r *run) fail(cause error) {
	r.close(cause)
	r.cancel(cause)
}

// reachTerminal notes that the stream is whole, whatever the handler does next.
func (r *run) reachTerminal() {
	if !r.terminal.Swap(true) {
		time.AfterFunc(terminalLinger, func() { r.close(errFinished) })
	}
}

func (r *run) stop() {
	switch {
	case r.options.StopGrace <= 0, r.job.chatTurn, r.terminal.Load():
		r.fail(ErrStopped)
	case r.ctx.Err() == nil:
		r.cancel(ErrStopped)
		time.AfterFunc(r.options.StopGrace, func() { r.close(ErrStopped) })
	}
}

// supervise is the run's own goroutine, from its entry in the store to its end there.
func (r *run) supervise() {
	r.holdLease()
	if errors.Is(r.writeErr(), ErrStopped) {
		r.onStop()
	}
	r.storeEnd()
	if !r.result.Complete {
		return
	}
	// A complete stream's handler has no reader, even if it runs on.
	select {
	case <-r.ctx.Done():
	case <-time.After(r.options.Abandon):
		r.cancel(ErrAbandoned)
	}
}

// holdLease returns when the writing has ended, and ends it if the store says so.
func (r *run) holdLease() {
	tick := time.NewTicker(min(store.RenewEvery, r.options.pulse()))
	defer tick.Stop()
	for {
		select {
		case <-r.writing.Done():
			return
		case <-r.producer.Stopped():
		case <-tick.C:
		}
		switch unread, err := r.producer.Renew(r.writing); {
		case r.writing.Err() != nil:
			return
		case errors.Is(err, store.ErrStopped):
			r.stop()
		case err != nil:
			r.fail(storeCause(err))
		case unread >= r.options.Abandon:
			r.fail(ErrAbandoned)
		}
	}
}

func (r *run) storeEnd() {
	defer close(r.ended)
	result := r.resultSoFar()
	ctx, cancel := r.storeContext()
	defer cancel()
	// If the store cannot be told, the lease lapses and the stream is partial.
	if err := r.producer.Finish(ctx, result.Complete); err != nil && result.Complete {
		result.Complete = false
		result.Err = cmp.Or(result.Err, storeCause(err))
		r.cancel(result.Err)
	}
	if !result.Complete && !errors.Is(result.Err, errNoStream) {
		r.log.warn(ctx, "relay: stream left partial", result.Err)
	}
	r.result = result
}

func (r *run) resultSoFar() Result {
	result := Result{Stream: r.job.spec.ID, Owner: r.job.owner, Name: r.job.name, Duration: time.Since(r.began)}
	if cause := r.writeErr(); !errors.Is(cause, errFinished) {
		result.Err = cause
	}
	result.Complete = result.Err == nil || r.terminal.Load()
	return result
}

// awaitResult is for a run whose writing has ended.
func (r *run) awaitResult() Result {
	if r.producer == nil {
		return r.resultSoFar()
	}
	<-r.ended
	return r.result
}

// awaitEnd waits a while at most for the store to be told that the writing has ended.
func (r *run) awaitEnd(patience time.Duration) {
	if r.producer == nil {
		return
	}
	select {
	case <-r.ended:
	case <-time.After(patience):
	}
}

// release frees the run's name. It is the last call.
func (r *run) release() {
	if r.producer == nil {
		return
	}
	ctx, cancel := r.storeContext()
	defer cancel()
	if err := r.producer.Release(ctx); err != nil {
		r.log.warn(ctx, "relay: a name stays held until its lease lapses", err)
	}
}

// storeCause turns an error of the store's into one that users can test for.
func storeCause(err error) error {
	if errors.Is(err, store.ErrStopped) {
		return ErrStopped
	}
	return fmt.Errorf("%w: %w", ErrStoreLost, err)
}
