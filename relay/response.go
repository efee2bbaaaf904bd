package relay

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
)

type mode uint8

const (
	undecided mode = iota
	passing        // no stream: the handler writes to the client
	streaming      // the handler writes to the store
)

var errCompressed = errors.New("it is compressed; compression belongs outside the relay")

// response is the handler's ResponseWriter. It has no Unwrap, since the client's
// writer is gone while a stream's handler runs on.
type response struct {
	run    *run
	isHEAD bool
	header http.Header

	mu       sync.Mutex
	client   http.ResponseWriter // nil once streaming
	recorder recorder

	// These are set before decided is closed.
	decided      chan struct{}
	mode         mode
	streamHeader http.Header
	refusal      error

	// panicked is set before returned is closed.
	returned chan struct{}
	panicked any
}

func newResponse(w http.ResponseWriter, r *http.Request, run *run) *response {
	return &response{
		run: run, isHEAD: r.Method == http.MethodHead, header: w.Header().Clone(), client: w,
		recorder: recorder{run: run}, decided: make(chan struct{}), returned: make(chan struct{}),
	}
}

// serve runs the handler, in a goroutine of its own.
func (w *response) serve(r *http.Request) {
	aborted := true // stays so after a panic or runtime.Goexit
	defer func() {
		if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			cmp.Or(w.run.relay.options.Logger, slog.Default()).ErrorContext(r.Context(), "relay: the handler panicked",
				slog.String("panic", fmt.Sprint(p)), slog.String("stack", string(debug.Stack())))
			w.panicked = p
		} else if aborted {
			w.panicked = http.ErrAbortHandler
		}
		w.end(aborted)
		w.run.cancel(nil)
		w.run.relay.release(w.run)
		close(w.returned)
	}()
	w.run.relay.next.ServeHTTP(w, r)
	aborted = false
}

func (w *response) end(aborted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mode == undecided && (aborted || !w.startsStream(http.StatusOK)) {
		w.pass()
	}
	w.commit(http.StatusOK)
	if w.mode == streaming {
		w.recorder.end(aborted)
	} else {
		replaceHeader(w.client.Header(), w.header) // for its trailers
	}
}

func (w *response) startsStream(status int) bool {
	return !w.isHEAD && sse.IsStream(status, w.header) && !sse.Encoded(w.header)
}

// commit settles, once, whether the response is a stream.
func (w *response) commit(status int) {
	switch {
	case w.mode != undecided:
	case w.startsStream(status):
		w.stream()
	default:
		if sse.IsMediaType(w.header.Get("Content-Type")) && sse.Encoded(w.header) {
			w.run.relay.warn(w.run.ctx, "relay: a stream will not resume", errCompressed)
		}
		w.pass()
	}
}

func (w *response) pass() {
	w.run.finish(false) // frees the key
	replaceHeader(w.client.Header(), w.header)
	w.mode = passing
	close(w.decided)
}

func (w *response) stream() {
	if !w.run.early {
		_, w.refusal = w.run.begin()
	}
	if w.refusal == nil {
		ctx, cancel := w.run.storeContext()
		defer cancel()
		stored := storedHeader(w.header, w.client.Header())
		w.refusal = w.run.write(func(p store.Producer) error { return p.Open(ctx, stored) })
	}
	if w.refusal != nil {
		w.run.cancel(w.refusal)
		w.run.finish(false)
	}
	w.mode, w.streamHeader, w.client = streaming, w.header.Clone(), nil
	close(w.decided)
}

func (w *response) Header() http.Header { return w.header }

func (w *response) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if interim := status < http.StatusOK && status != http.StatusSwitchingProtocols; interim && w.mode == undecided {
		replaceHeader(w.client.Header(), w.header)
	} else {
		w.commit(status)
	}
	if w.mode != streaming {
		w.client.WriteHeader(status)
	}
}

// passes commits the response, and reports whether it goes to the client. Those
// writes hold no lock, so that a deadline set from another goroutine can end them.
func (w *response) passes(status int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.commit(status)
	return w.mode == passing
}

func (w *response) Write(p []byte) (int, error) {
	if w.passes(http.StatusOK) {
		return w.client.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if err := w.recorder.write(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *response) Flush() { _ = w.FlushError() }

// FlushError has nothing to do for a stream, whose events are stored as they are written.
func (w *response) FlushError() error {
	if w.passes(http.StatusOK) {
		return http.NewResponseController(w.client).Flush()
	}
	return context.Cause(w.run.ctx)
}

func (w *response) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	if !w.passes(http.StatusSwitchingProtocols) {
		return nil, nil, http.ErrNotSupported
	}
	return http.NewResponseController(w.client).Hijack()
}

func (w *response) SetReadDeadline(t time.Time) error {
	return w.control(func(c *http.ResponseController) error { return c.SetReadDeadline(t) })
}

func (w *response) SetWriteDeadline(t time.Time) error {
	return w.control(func(c *http.ResponseController) error { return c.SetWriteDeadline(t) })
}

// EnableFullDuplex has nothing to do, since the request's body has been read.
func (w *response) EnableFullDuplex() error { return nil }

// control reaches the client's connection, which a stream's handler does not have.
func (w *response) control(call func(*http.ResponseController) error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mode == streaming {
		return nil
	}
	return call(http.NewResponseController(w.client))
}
