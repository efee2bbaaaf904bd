package relay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/relay/internal/capture"
	"github.com/stitch/stitch/relay/internal/send"
	"github.com/stitch/stitch/transport"
)

// terminalLinger is how long a stream stays open after its Terminal event, for a
// handler that has a little more to write or to save.
const terminalLinger = time.Second

// quickAnswer is how long a client is kept waiting for a store that is down,
// where no work is at stake.
const quickAnswer = 3 * time.Second

// A run's writing can end for these causes too. Only the last is a failure.
var (
	errFinished = errors.New("the stream has ended")
	errNoStream = errors.New("the response is no stream")
	errAborted  = errors.New("the handler aborted")
)

// shared is what all runs of one relay use.
type shared struct {
	options     *Options
	store       store.Backend
	catalog     *completion.Catalog
	eventBudget *capture.Budget
	unowned     unowned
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
	// onCutShort is called once a stop or silence has ended the writing, before the store is told.
	onCutShort func()

	// values are the request's, without its cancellation: for the calls that must be made even for a cancelled run.
	values context.Context
	// ctx is the handler's.
	ctx    context.Context
	cancel context.CancelCauseFunc

	writing    context.Context
	endWriting context.CancelCauseFunc
	ending     atomic.Bool // the last event is on its way to the store
	terminal   atomic.Bool // and the store has taken it
	lingering  atomic.Pointer[time.Timer]

	// The handler's side writes these.
	events, bytes atomic.Int64 // handed to the store
	wrote         atomic.Bool  // since the run's own goroutine last looked
	unfinished    capture.Unfinished
	failure       atomic.Pointer[string]            // the API's own error, in which the stream ends so far
	trailer       atomic.Pointer[[]byte]            // the text that follows the latest event
	upstream      atomic.Pointer[transport.Summary] // from Upstream

	shortcut send.Shortcut  // to the first client
	producer store.Producer // nil until begin has succeeded
	ended    chan struct{}  // closed once the store has been told of the end
	result   Result         // set before ended is closed
}

type runKey struct{}

func newRun(request context.Context, j job, s *shared) *run {
	r := &run{shared: s, job: j, began: time.Now(), ended: make(chan struct{})}
	r.unfinished.Budget = s.eventBudget
	r.values = context.WithValue(context.WithoutCancel(request), runKey{}, r)
	r.ctx, r.cancel = context.WithCancelCause(r.values)
	r.writing, r.endWriting = context.WithCancelCause(r.values)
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
	r.job.spec.Grace = r.job.spec.Grace || pointsToAPI(r.job.offer(r.catalog))
	r.producer, takenBy, err = r.store.Begin(ctx, r.job.spec)
	if err != nil {
		return "", cmp.Or(r.writeErr(), storeCause(err))
	}
	if r.producer != nil {
		go r.supervise()
	}
	return takenBy, nil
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

// Append implements capture.Sink.
func (r *run) Append(b capture.Batch) error {
	if b.Last {
		r.ending.Store(true) // first, since a reader may answer the event with a stop at once
	}
	if b.Failure != "" {
		r.failure.Store(new(b.Failure))
	} else if r.failure.Load() != nil {
		r.failure.Store(nil) // the answer went on
	}
	if len(b.Events) > 0 {
		if err := r.producer.Append(b.Events); err != nil {
			return cmp.Or(r.writeErr(), storeCause(err))
		}
	}
	r.bytes.Add(b.Size)
	if !b.Opaque {
		r.events.Add(int64(len(b.Events)))
	}
	if b.Last && !r.terminal.Swap(true) {
		r.lingering.Store(time.AfterFunc(terminalLinger, func() { r.close(errFinished) }))
		r.producer.Flush()
	}
	r.shortcut.Deliver()
	return nil
}

// SetTrailer implements capture.Sink.
func (r *run) SetTrailer(text []byte) { r.trailer.Store(&text) }

// isSaving reports whether the stream is whole, and its handler is allowed to run on.
func (r *run) isSaving() bool { return r.terminal.Load() && r.ctx.Err() == nil }

func (r *run) stop() {
	switch {
	case r.ending.Load(): // there is nothing left to stop, and the handler may be saving its answer
	case r.options.StopGrace <= 0, r.job.turn.AtStop != nil:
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
	r.shortcut.Close()
	if timer := r.lingering.Load(); timer != nil {
		timer.Stop()
	}
	if err := r.writeErr(); errors.Is(err, ErrStopped) || errors.Is(err, ErrSilent) {
		r.onCutShort()
	}
	r.storeEnd()
	if !r.isSaving() {
		return
	}
	// A finished stream's handler has no reader, even if it runs on.
	select {
	case <-r.ctx.Done():
	case <-time.After(r.options.Abandon):
		r.cancel(ErrAbandoned)
	}
}

// holdLease returns when the writing has ended. It ends that if the store says so, or the handler is silent.
func (r *run) holdLease() {
	interval, maxSilence := min(store.RenewEvery, r.options.pulse()), r.options.MaxSilence
	if maxSilence > 0 {
		interval = min(interval, max(maxSilence/8, time.Millisecond))
	}
	tick := time.NewTicker(interval)
	defer tick.Stop()
	lastWrite := time.Now() // to within one interval, so that no write need read the clock
	for {
		select {
		case <-r.writing.Done():
			return
		case <-r.producer.Stopped():
			r.shortcut.Close()
		case <-tick.C:
		}
		unread, err := r.producer.Renew(r.writing)
		if r.wrote.Swap(false) {
			lastWrite = time.Now()
		}
		switch {
		case r.writing.Err() != nil:
			return
		case errors.Is(err, store.ErrStopped):
			r.stop()
		case err != nil && r.terminal.Load():
			r.close(errFinished) // the handler may be saving its answer
		case err != nil:
			r.fail(storeCause(err))
		case unread >= r.options.Abandon:
			r.fail(ErrAbandoned)
		case maxSilence > 0 && time.Since(lastWrite) >= maxSilence && !r.ending.Load():
			r.fail(ErrSilent)
		}
	}
}

func (r *run) storeEnd() {
	defer close(r.ended)
	result := r.resultSoFar()
	ctx, cancel := context.WithTimeout(r.values, store.Patience)
	defer cancel()
	if text := r.trailer.Load(); text != nil && len(*text) > 0 {
		r.producer.SetTrailer(clipText(*text))
	}
	// If the store cannot be told, the lease lapses and the stream is partial.
	if err := r.producer.Finish(ctx, result.Complete); err != nil && result.Complete {
		result.Complete = false
		result.Err = cmp.Or(result.Err, fmt.Errorf("%w: %w", errUnstored, storeCause(err)))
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
	if failure := r.failure.Load(); failure != nil && !errors.Is(result.Err, ErrStopped) {
		result.Err = fmt.Errorf("%w: %s", ErrFailed, *failure)
	}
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
	if err := r.producer.Release(r.values); err != nil {
		r.log.warn(r.values, "relay: a name stays held until its lease lapses", err)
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
