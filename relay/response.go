package relay

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/capture"
	"github.com/stitch/stitch/relay/internal/send"
)

// A mode says where the handler's writes go. It changes once, from undecided.
type mode uint8

const (
	undecided mode = iota
	passing        // to the client, since the response is no stream
	streaming      // to the store
	refused        // nowhere: the stream could not begin
)

// firstByteWait is how long the header of an event stream that Options.Answers has
// picked waits for the bytes which show whether it is raw. Clients wait longer in silence.
const firstByteWait = send.MaxHeartbeatGap / 2

var errUnknownCoding = errors.New("its Content-Encoding cannot be decoded; compression belongs outside the relay")

// A response is the handler's ResponseWriter. It has no Unwrap, since the
// client's writer is gone while a stream's handler runs on.
type response struct {
	run    *run
	header http.Header

	mu       sync.Mutex
	client   http.ResponseWriter // nil once streaming or refused
	recorder capture.Recorder    // set once streaming
	// A 200 that is to be stored may wait for its first bytes to show its type.
	held     http.Header
	codings  decode.Codings // of the handler's writes, which held no longer names
	opening  []byte
	patience *time.Timer // ends that wait; may be nil

	decided      chan struct{} // closed when the fields below are final
	mode         mode
	streamHeader http.Header
	format       send.Format
	refusal      error
}

func newResponse(w http.ResponseWriter, run *run) *response {
	return &response{run: run, header: w.Header().Clone(), client: w, decided: make(chan struct{})}
}

func (w *response) Header() http.Header { return w.header }

func (w *response) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.run.wrote.Store(true)
	if interim := status < http.StatusOK && status != http.StatusSwitchingProtocols; !interim {
		w.setStatus(status)
		if w.mode == passing {
			w.client.WriteHeader(status)
		}
	} else if w.mode == undecided && w.held == nil {
		// The client's header goes back to what it was, which is how storedHeader knows the handler's part.
		defer replaceHeader(w.client.Header(), w.client.Header().Clone())
		replaceHeader(w.client.Header(), w.header)
		w.client.WriteHeader(status)
	}
}

func (w *response) Write(p []byte) (int, error) {
	if w.passes(http.StatusOK) {
		return w.client.Write(p) // with no lock, so that a deadline set from another goroutine can end it
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(p) > 0 {
		w.run.wrote.Store(true)
	}
	if w.mode == undecided && !w.showsType(p) {
		w.opening = append(w.opening, p...)
		return len(p), nil
	}
	w.release(p)
	if err := w.record(p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (w *response) Flush() { _ = w.FlushError() }

// FlushError has little to do for a stream, whose events are stored as they are written.
func (w *response) FlushError() error {
	if w.passes(http.StatusOK) {
		return http.NewResponseController(w.client).Flush()
	}
	if !w.isDecided() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if lacksType(w.held) {
			w.release(nil) // as net/http would, which guesses no type either
		}
	}
	return w.lateWriteErr()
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
	if w.client == nil {
		return nil
	}
	return call(http.NewResponseController(w.client))
}

// end is called when the handler has returned or panicked. It ends the run's writing.
func (w *response) end(aborted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer func() {
		if w.recorder != nil {
			w.recorder.Close()
		}
	}()
	defer w.survivePanic()
	if w.mode == undecided && w.held == nil && aborted {
		w.pass(errAborted)
	}
	w.setStatus(http.StatusOK)
	w.release(nil)
	switch {
	case w.mode == passing:
		w.copyHeader() // for its trailers
	case w.run.writeErr() != nil:
	case aborted:
		w.recorder.Abort()
		w.run.close(errAborted)
	default:
		w.run.close(cmp.Or(w.recorder.End(), errFinished))
	}
}

// cutShort answers for a handler whose run has failed. That handler may take long to notice, or never be called.
func (w *response) cutShort() {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.survivePanic()
	w.release(nil)
	if w.mode == undecided {
		w.answerFailure()
	}
	if w.recorder != nil && w.endsAtStop() {
		w.recorder.EndWith(w.run.job.turn.AtStop)
	}
}

// protocol names the API by whose rules the stream was judged, or returns "".
func (w *response) protocol() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recorder == nil {
		return ""
	}
	return w.recorder.Protocol()
}

func (w *response) isDecided() bool {
	select {
	case <-w.decided:
		return true
	default:
		return false
	}
}

// passes gives the response a status if it has none, and reports whether it goes to the client.
func (w *response) passes(status int) bool {
	if !w.isDecided() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.setStatus(status)
	}
	return w.mode == passing
}

// lateWriteErr is nil while the handler may write, and while it runs on after its last
// event. A proxy would answer an error by cutting off an upstream that is still saving.
func (w *response) lateWriteErr() error {
	if w.run.isSaving() {
		return nil
	}
	return w.run.writeErr()
}

// The methods below are called with the lock held.

// survivePanic is deferred where protocols or Options.Terminal are called outside the
// handler, so that a panic of theirs ends the run, and not the process.
func (w *response) survivePanic() {
	p := recover()
	if p == nil {
		return
	}
	w.run.log.panicked(w.run.ctx, "relay: a protocol or Terminal panicked", p)
	w.run.fail(errAborted)
	if w.mode == undecided {
		w.refuse(w.run.writeErr())
	}
}

// setStatus takes the handler's status and header, unless it has done so. It decides the mode, or holds the header.
func (w *response) setStatus(status int) {
	if w.mode != undecided || w.held != nil {
		return
	}
	job := &w.run.job
	isEvents, codings := sse.IsStream(status, w.header), handlersCodings(w.header, w.client.Header())
	switch storable := job.request.Method != http.MethodHead && (isEvents || (status == http.StatusOK && job.anyAnswer)); {
	case !storable:
		if (status == http.StatusTooManyRequests || status >= http.StatusInternalServerError) && w.run.ctx.Err() == nil {
			w.run.log.answeredError(w.run.ctx, status, job.request, job.owner)
		}
	case job.unowned:
		w.run.unowned.note(w.run.ctx, w.run.log)
	case !codings.Known():
		w.run.log.warn(w.run.ctx, "relay: a stream will not resume", errUnknownCoding)
	default:
		w.hold(isEvents, codings)
		return
	}
	w.pass(errNoStream)
}

// hold takes the header of an answer that is to be stored. It waits only for bytes that may show the answer's type.
func (w *response) hold(isEvents bool, codings decode.Codings) {
	w.held, w.codings = w.header.Clone(), codings
	switch {
	case !codings.None():
		w.held["Content-Encoding"] = w.client.Header()["Content-Encoding"]
		w.release(nil)
	case lacksType(w.held):
	case isEvents && w.run.job.picked:
		w.patience = time.AfterFunc(firstByteWait, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			defer w.survivePanic()
			w.release(nil)
		})
	default:
		w.release(nil)
	}
}

// showsType reports whether the header need not wait for more than p.
func (w *response) showsType(p []byte) bool {
	return len(p) > 0 && (lacksType(w.held) || capture.OpeningOf(append(w.opening, p...)) != sse.Undecided)
}

// release begins the stream whose header is held, if there is one. The handler is about to write next.
func (w *response) release(next []byte) {
	if w.mode != undecided || w.held == nil {
		return
	}
	if w.run.writeErr() != nil {
		w.answerFailure()
		return
	}
	first := next
	if w.opening != nil {
		first = slices.Concat(w.opening, next)
	}
	w.stream(w.held, first)
	if w.opening != nil {
		_ = w.record(w.opening) // the next write fails too
	}
}

func (w *response) record(p []byte) error {
	if w.run.writeErr() != nil {
		w.run.unfinished.Release()
		return w.lateWriteErr()
	}
	err := w.recorder.Write(p)
	if errors.Is(err, capture.ErrNoRoom) {
		err = storeCause(err)
	}
	if err != nil {
		w.run.fail(err)
	}
	return err
}

func (w *response) pass(cause error) {
	w.run.close(cause)
	if err := w.run.writeErr(); errors.Is(err, ErrStopped) || errors.Is(err, ErrSilent) || errors.Is(err, ErrStoreLost) {
		// A cancelled handler tends to answer 5xx, at which an SDK starts the work again.
		w.answerFailure()
		return
	}
	w.run.awaitEnd(quickAnswer) // so that the key is free when the client tries again
	w.copyHeader()
	w.decide(passing)
}

// copyHeader gives the client the header of a response that passes through.
func (w *response) copyHeader() {
	h := w.client.Header()
	replaceHeader(h, w.header)
	wire.Unmark(h) // a relay further in cannot be resumed through this one
	h.Set(wire.RunHeader, w.run.job.spec.Mark)
	if len(w.run.job.request.Header[wire.StreamHeader]) > 0 {
		send.Expose(h, wire.RunHeader) // by it the client knows that a 5xx is no gateway's
	}
}

// endsAtStop reports whether the run has been stopped, and has events of its own for that.
func (w *response) endsAtStop() bool {
	return w.run.job.turn.AtStop != nil && errors.Is(w.run.writeErr(), ErrStopped)
}

// answerFailure does not read the handler's header, which the handler may be changing.
func (w *response) answerFailure() {
	if !w.endsAtStop() {
		w.refuse(w.run.writeErr())
		return
	}
	header := w.client.Header().Clone()
	header.Set("Content-Type", sse.MediaType)
	w.stream(header, nil)
}

func (w *response) stream(header http.Header, first []byte) {
	recorder, format := newRecorder(w.run, header, w.codings, first)
	if err := openStream(w.run, storedHeader(header, w.client.Header()), format.ByByte); err != nil {
		recorder.Close()
		w.run.fail(err)
		w.refuse(w.run.writeErr())
		return
	}
	w.streamHeader, w.recorder, w.format = header, recorder, format
	w.decide(streaming)
}

func (w *response) refuse(cause error) {
	if _, worded := errors.AsType[*refusal](cause); !worded && w.run.producer != nil && errors.Is(cause, ErrStoreLost) {
		// The work may have been paid for, so this must not invite a retry.
		cause = fmt.Errorf("%w: %w", storeLost.because("the run was lost"), cause)
	}
	w.refusal = cause
	w.decide(refused)
}

func (w *response) decide(m mode) {
	w.mode = m
	if w.patience != nil {
		w.patience.Stop()
	}
	if m != passing {
		w.client = nil
	}
	close(w.decided)
}
