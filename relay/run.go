package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/ends"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/transport"
)

// terminalLinger is how long a stream stays open after its Terminal event, for a
// handler that has a little more to write or to save.
const terminalLinger = time.Second

// A run's writing can end for these causes too, neither of which is a failure.
var (
	errFinished = errors.New("the stream has ended")
	errNoStream = errors.New("the response is no stream")
)

// shared is what all runs of one relay use.
type shared struct {
	options     *Options
	store       store.Backend
	judges      ends.Judges
	eventBudget *eventBudget
	log         logger
}

// A run is one call of the handler, and its entry in the store.
//
// Its writing and its handler end apart, and each has a context. A stopped
// handler may write on through StopGrace, and a handler may run on after its
// stream is complete. Anyone may end the writing, with no wait; the first cause
// counts, and the run's own goroutine then tells the store.
type run struct {
	*shared
	job   job
	began time.Time
	// onStop is called once a stop has ended the writing, before the store is told.
	onStop func()

	// ctx is the handler's: the request's values, without its cancellation.
	ctx    context.Context
	cancel context.CancelCauseFunc

	writing    context.Context
	endWriting context.CancelCauseFunc
	ending     atomic.Bool // the last event is on its way to the store
	terminal   atomic.Bool // and the store has taken it

	// The handler's side writes these.
	events, bytes atomic.Int64 // handed to the store
	unfinished    unfinishedEvent
	trailer       atomic.Pointer[[]byte]            // the text that follows the latest event
	upstream      atomic.Pointer[transport.Summary] // from Upstream

	producer store.Producer // nil until begin has succeeded
	ended    chan struct{}  // closed once the store has been told of the end
	result   Result         // set before ended is closed
}

type runKey struct{}

func newRun(request context.Context, j job, s *shared) *run {
	r := &run{shared: s, job: j, began: time.Now(), ended: make(chan struct{})}
	r.unfinished.budget = s.eventBudget
	values := context.WithValue(withStreamID(context.WithoutCancel(request), j.spec.ID), runKey{}, r)
	r.ctx, r.cancel = context.WithCancelCause(values)
	r.writing, r.endWriting = context.WithCancelCause(values)
	return r
}

// runOf returns the run whose handler has ctx, or nil.
func runOf(ctx context.Context) *run {
	r, _ := ctx.Value(runKey{}).(*run)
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

// append hands events to the store. With last, the stream is whole from then on,
// whatever the handler does next.
func (r *run) append(events [][]byte, size int64, last bool) error {
	if last {
		r.ending.Store(true) // first, since a reader may answer the event with a stop at once
	}
	if err := r.producer.Append(events); err != nil {
		return cmp.Or(r.writeErr(), storeCause(err))
	}
	r.bytes.Add(size)
	if last && !r.terminal.Swap(true) {
		time.AfterFunc(terminalLinger, func() { r.close(errFinished) })
	}
	return nil
}

// isSaving reports whether the stream is whole, and its handler is allowed to run on.
func (r *run) isSaving() bool { return r.terminal.Load() && r.ctx.Err() == nil }

func (r *run) stop() {
	switch {
	case r.ending.Load(): // there is nothing left to stop, and the handler may be saving its answer
	case r.options.StopGrace <= 0, r.job.chatTurn:
		r.fail(ErrStopped)
	case r.ctx.Err() == nil:
		r.cancel(ErrStopped)
		r.log.debug(r.ctx, "stream stopped, and in its grace", nil)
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
	if text := r.trailer.Load(); text != nil && len(*text) > 0 {
		r.producer.SetTrailer(clipText(*text))
	}
	// If the store cannot be told, the lease lapses and the stream is partial.
	if err := r.producer.Finish(ctx, result.Complete); err != nil && result.Complete {
		result.Complete = false
		result.Err = cmp.Or(result.Err, storeCause(err))
		r.cancel(result.Err)
	}
	r.result = result
}

// clipText shortens lines of text to what the store keeps after a last event.
func clipText(text []byte) []byte {
	if len(text) <= store.MaxTrailer {
		return text
	}
	return slices.Concat(text[:store.MaxTrailer-1], []byte("\n"))
}

func (r *run) resultSoFar() Result {
	result := Result{Stream: r.job.spec.ID, Owner: r.job.owner, Name: r.job.name, Path: r.job.path, Duration: time.Since(r.began)}
	if cause := r.writeErr(); !errors.Is(cause, errFinished) {
		result.Err = cause
	}
	if broke := r.upstreamSummary().Err; broke != nil && errors.Is(result.Err, errAborted) {
		result.Err = fmt.Errorf("the upstream broke off: %w", broke)
	}
	result.Complete = result.Err == nil || r.terminal.Load()
	return result
}

func (r *run) upstreamSummary() transport.Summary {
	return *cmp.Or(r.upstream.Load(), &transport.Summary{})
}

// resumes is for a run whose result is known.
func (r *run) resumes() int64 {
	if r.producer == nil {
		return 0
	}
	return r.producer.Resumes()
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
	switch {
	case errors.Is(err, store.ErrStopped):
		return ErrStopped
	case errors.Is(err, store.ErrOwnerLimit):
		return ErrOwnerLimit
	}
	return fmt.Errorf("%w: %w", ErrStoreLost, err)
}
