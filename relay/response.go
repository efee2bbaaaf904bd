package relay

import (
	"bufio"
	"cmp"
	"errors"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// A mode says where the handler's writes go. It changes once, from undecided.
type mode uint8

const (
	undecided mode = iota
	passing        // to the client, since the response is no stream
	streaming      // to the store
	refused        // nowhere: the stream could not begin
)

var errCompressed = errors.New("it is compressed; compression belongs outside the relay")

// A response is the handler's ResponseWriter. It has no Unwrap, since the
// client's writer is gone while a stream's handler runs on.
type response struct {
	run    *run
	isHEAD bool
	header http.Header

	mu       sync.Mutex
	client   http.ResponseWriter // nil once streaming or refused
	recorder recorder            // set once streaming

	decided      chan struct{} // closed when mode, streamHeader and format are final
	mode         mode
	streamHeader http.Header
	format       format
}

func newResponse(w http.ResponseWriter, r *http.Request, run *run) *response {
	return &response{
		run: run, isHEAD: r.Method == http.MethodHead, header: w.Header().Clone(),
		client: w, decided: make(chan struct{}),
	}
}

// end is called when the handler has returned or panicked. It ends the run's writing.
func (w *response) end(aborted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mode == undecided && aborted {
		w.pass(errAborted)
	}
	w.commit(http.StatusOK)
	switch {
	case w.mode == passing:
		w.copyHeader() // for its trailers
	case aborted:
		w.run.close(errAborted)
	case w.run.writeErr() == nil:
		w.run.close(cmp.Or(w.recorder.end(), errFinished))
	}
}

// stopped answers for a stopped handler, which may take long to notice.
func (w *response) stopped() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.mode == undecided {
		w.decideStopped()
	}
	if events, ok := w.recorder.(*eventRecorder); ok && w.run.job.chatTurn {
		events.endWith(abortedTurn...)
	}
}

// refuse answers for a handler that will not be called.
func (w *response) refuse() {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.mode != undecided:
	case w.isStopped():
		w.decideStopped()
	default:
		w.decide(refused)
	}
}

// protocol names the API by whose rules the stream was judged, or returns "".
func (w *response) protocol() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.recorder == nil {
		return ""
	}
	return w.recorder.protocol()
}

func (w *response) startsStream(status int) bool {
	stored := sse.IsStream(status, w.header) || (status == http.StatusOK && w.run.job.anyAnswer)
	return stored && !w.isHEAD && !sse.Encoded(w.header)
}

// commit decides the mode from the handler's status and header, if it is still open.
func (w *response) commit(status int) {
	switch {
	case w.mode != undecided:
	case !w.startsStream(status):
		if sse.IsMediaType(w.header.Get("Content-Type")) && sse.Encoded(w.header) {
			w.run.log.warn(w.run.ctx, "relay: a stream will not resume", errCompressed)
		}
		w.pass(errNoStream)
	case w.run.writeErr() == nil:
		w.stream(w.header.Clone())
	case w.isStopped():
		w.decideStopped()
	default:
		w.decide(refused)
	}
}

func (w *response) isStopped() bool { return errors.Is(w.run.writeErr(), ErrStopped) }

func (w *response) pass(cause error) {
	w.run.close(cause)
	if w.isStopped() {
		// A cancelled handler tends to answer 5xx, at which an SDK starts the work again.
		w.decideStopped()
		return
	}
	w.run.awaitEnd(quickAnswer) // so that the key is free when the client tries again
	w.copyHeader()
	w.decide(passing)
}

// copyHeader gives the client the header of a response that passes through.
func (w *response) copyHeader() {
	replaceHeader(w.client.Header(), w.header)
	wire.Unmark(w.client.Header()) // a relay further in cannot be resumed through this one
	w.client.Header().Set(wire.RunHeader, w.run.job.logID)
	if w.run.job.chosenID {
		expose(w.client.Header(), wire.RunHeader) // by it the client knows that a 5xx is no gateway's
	}
}

// decideStopped does not read the handler's header, which the handler may be changing.
func (w *response) decideStopped() {
	if !w.run.job.chatTurn {
		w.decide(refused)
		return
	}
	header := w.client.Header().Clone()
	header.Set("Content-Type", sse.MediaType)
	w.stream(header)
}

func (w *response) stream(header http.Header) {
	if w.run.job.chatTurn && header.Get(wire.AISDKHeader) == "" {
		header.Set(wire.AISDKHeader, "v1")
	}
	var rec recorder
	rec, w.format = newRecorder(w.run, header)
	if err := w.open(header); err != nil {
		w.run.fail(err)
		w.decide(refused)
		return
	}
	w.streamHeader = header
	w.recorder = rec
	w.decide(streaming)
}

func (w *response) open(header http.Header) error {
	if w.run.producer == nil {
		// The handler is being paid for already, so an outage is worth waiting out.
		if _, err := w.run.begin(store.Patience); err != nil {
			return err
		}
	}
	stored := storedHeader(header, w.client.Header())
	noteEarlierRuns(stored, w.run)
	ctx, cancel := w.run.storeContext()
	defer cancel()
	open := w.run.producer.Open
	if w.format.byByte {
		open = w.run.producer.OpenBytes
	}
	if err := open(ctx, stored); err != nil {
		return storeCause(err)
	}
	return nil
}

func (w *response) decide(m mode) {
	w.mode = m
	if m != passing {
		w.client = nil
	}
	close(w.decided)
}

func (w *response) Header() http.Header { return w.header }

func (w *response) WriteHeader(status int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	interim := status < http.StatusOK && status != http.StatusSwitchingProtocols
	if status == http.StatusOK && w.mode == undecided && w.lacksType() {
		return // the first bytes will show it
	}
	if interim && w.mode == undecided {
		// The client's header goes back to what it was, which is how storedHeader knows the handler's part.
		defer replaceHeader(w.client.Header(), w.client.Header().Clone())
		replaceHeader(w.client.Header(), w.header)
	} else {
		w.commit(status)
	}
	if w.client != nil {
		w.client.WriteHeader(status)
	}
}

// passes commits the response, and reports whether it goes to the client. Those
// writes hold no lock, so that a deadline set from another goroutine can end them.
func (w *response) passes(status int) bool {
	select {
	case <-w.decided:
	default:
		w.mu.Lock()
		defer w.mu.Unlock()
		w.commit(status)
	}
	return w.mode == passing
}

// lacksType reports whether net/http would guess the type of an answer that is to be stored.
func (w *response) lacksType() bool {
	_, isSet := w.header["Content-Type"]
	return w.run.job.anyAnswer && !isSet
}

func (w *response) Write(p []byte) (int, error) {
	if len(p) > 0 && w.lacksType() && !sse.Encoded(w.header) {
		w.header.Set("Content-Type", http.DetectContentType(p))
	}
	if w.passes(http.StatusOK) {
		return w.client.Write(p)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.run.writeErr() != nil {
		if err := w.lateWriteErr(); err != nil {
			return 0, err
		}
		_ = w.run.unfinished.set(0) // only growing can fail
	} else if err := w.recorder.write(p); err != nil {
		w.run.fail(err)
		return 0, err
	}
	return len(p), nil
}

// lateWriteErr is nil while the handler may write, and while it runs on after its last
// event. A proxy would answer an error by cutting off an upstream that is still saving.
func (w *response) lateWriteErr() error {
	if w.run.isSaving() {
		return nil
	}
	return w.run.writeErr()
}

func (w *response) Flush() { _ = w.FlushError() }

// FlushError has nothing to do for a stream, whose events are stored as they are written.
func (w *response) FlushError() error {
	if w.passes(http.StatusOK) {
		return http.NewResponseController(w.client).Flush()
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
