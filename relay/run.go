package relay

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// storeTimeout bounds the calls that must be made even for a cancelled run.
const storeTimeout = 5 * time.Second

var errAbandoned = errors.New("it had no reader for Options.Abandon")

// A run is one call of the handler, and its entry in the store.
type run struct {
	relay *Relay
	spec  store.Run
	early bool // it entered the store before the handler was called
	// ctx is the handler's: the request's values, without its cancellation.
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	producer store.Producer // nil before begin and after finish
	finished chan struct{}
}

func newRun(ctx context.Context, rl *Relay, spec store.Run) *run {
	r := &run{relay: rl, spec: spec, finished: make(chan struct{})}
	r.ctx, r.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	return r
}

// begin enters the run in the store, unless another has its key.
func (r *run) begin() (takenBy string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return "", context.Cause(r.ctx)
	}
	ctx, cancel := r.storeContext()
	defer cancel()
	if r.producer, takenBy, err = r.relay.store.Begin(ctx, r.spec); r.producer != nil {
		go r.supervise(r.producer)
	}
	return takenBy, err
}

func (r *run) storeContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(r.ctx), storeTimeout)
}

// write calls the producer, unless the run has finished.
func (r *run) write(call func(store.Producer) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.producer == nil {
		return store.ErrEnded
	}
	return call(r.producer)
}

// finish ends the run's entry in the store. Only the first call counts.
func (r *run) finish(complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.producer == nil {
		return
	}
	ctx, cancel := r.storeContext()
	defer cancel()
	// If the store cannot be told, the lease lapses and the stream is partial.
	if err := r.producer.Finish(ctx, complete); err != nil && !errors.Is(err, store.ErrEnded) {
		r.relay.warn(ctx, "relay: the end of a stream was not stored", err)
	}
	r.producer = nil
	close(r.finished)
}

// fail cancels the handler, and makes the stream partial without waiting for it.
func (r *run) fail(cause error) {
	if r.ctx.Err() == nil {
		r.relay.warn(r.ctx, "relay: stream left partial", cause)
	}
	r.cancel(cause)
	r.finish(false)
}

// supervise keeps the lease, and fails the run when it is stopped or abandoned.
func (r *run) supervise(p store.Producer) {
	tick := time.NewTicker(min(store.RenewEvery, r.relay.options.pulse()))
	defer tick.Stop()
	for {
		select {
		case <-r.finished:
			return
		case <-p.Stopped():
		case <-tick.C:
		}
		ctx, cancel := r.storeContext()
		unread, err := p.Renew(ctx)
		cancel()
		if err == nil && unread >= r.relay.options.Abandon {
			err = errAbandoned
		}
		select {
		case <-r.finished:
		default:
			if err != nil {
				r.fail(err)
			}
		}
	}
}
