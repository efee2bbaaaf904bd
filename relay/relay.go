// Package relay makes a Server-Sent Events handler resumable.
//
//	http.Handle("/generate", relay.New(handler, relay.Options{}))
//
// The handler runs once, apart from its connection. Its events are stored as
// they come, and every client reads from the store, so a client that comes back
// with Last-Event-ID gets the rest. It is for finite streams, such as a
// generation or a job's progress, not for endless feeds.
//
// Mount it on a pattern with no method, since a stream is resumed by GET and
// stopped by DELETE. Authentication and compression go outside it.
package relay

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"

	"github.com/stitch/stitch/internal/store"
)

var errShutdown = errors.New("the relay is shutting down")

// Relay is the middleware. Make one with [New].
type Relay struct {
	next    http.Handler
	options Options
	store   store.Backend

	mu       sync.Mutex
	runs     map[*run]struct{}
	draining bool
	drained  chan struct{} // closed when draining and no run is left
}

// New returns a relay in front of next.
func New(next http.Handler, o Options) *Relay {
	o = o.withDefaults()
	return &Relay{next: next, options: o, store: store.Unseal(o.Store), runs: map[*run]struct{}{}, drained: make(chan struct{})}
}

// ServeHTTP resumes or stops the stream that r names, or else runs the handler.
func (rl *Relay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	at, named, err := placeOf(r)
	switch {
	case r.Method == http.MethodOptions:
		rl.next.ServeHTTP(w, r) // a browser's preflight, which carries no credentials
	case err != nil:
		refuse(w, http.StatusBadRequest, err.Error())
	case named:
		rl.resume(w, r, at)
	default:
		rl.start(w, r)
	}
}

// Shutdown refuses new work with 503, and waits for running handlers to finish;
// streams can still be resumed meanwhile. If ctx ends first, it cancels the
// handlers, whose streams are then partial, and returns ctx's error.
//
// Call it before [http.Server.Shutdown], which knows nothing of handlers that
// have outlived their connections.
func (rl *Relay) Shutdown(ctx context.Context) error {
	rl.mu.Lock()
	if !rl.draining {
		if rl.draining = true; len(rl.runs) == 0 {
			close(rl.drained)
		}
	}
	rl.mu.Unlock()

	select {
	case <-rl.drained:
		return nil
	case <-ctx.Done():
	}
	var ending sync.WaitGroup
	rl.mu.Lock()
	for run := range rl.runs {
		ending.Go(func() {
			run.cancel(errShutdown)
			run.finish(false) // now, since the process may exit before the handler notices
		})
	}
	rl.mu.Unlock()
	ending.Wait()
	return ctx.Err()
}

// admit counts a run until release is called. It reports false after Shutdown.
func (rl *Relay) admit(r *run) bool {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	if !rl.draining {
		rl.runs[r] = struct{}{}
	}
	return !rl.draining
}

func (rl *Relay) release(r *run) {
	rl.mu.Lock()
	defer rl.mu.Unlock()
	delete(rl.runs, r)
	if rl.draining && len(rl.runs) == 0 {
		close(rl.drained)
	}
}

// warn never names a stream: its id is a credential.
func (rl *Relay) warn(ctx context.Context, msg string, cause error) {
	if rl.options.Logger != nil {
		rl.options.Logger.LogAttrs(ctx, slog.LevelWarn, msg, slog.String("cause", cause.Error()))
	}
}
