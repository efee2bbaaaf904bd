package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// watch wraps an answer that is no event stream, if one of the candidates has rules for its media type.
func watch(c call, candidates []*Rules, resp *http.Response) {
	if resp == nil || resp.StatusCode != http.StatusOK || resp.Body == nil || !slices.ContainsFunc(candidates, isForRecords) {
		return
	}
	m, ok := newRecordMatcher(candidates, resp.Header)
	if !ok || sse.Encoded(resp.Header) {
		return
	}
	_, byByte := markOf(resp, wire.OffsetHeader)
	canResume := resumes(m.rules) || slices.ContainsFunc(m.candidates, resumes)
	if canResume && !byByte && !record.IsFrames(resp.Header.Get("Content-Type")) {
		followLines(c, m, resp)
		return
	}
	w := newWatcher(c, m, resp, byByte)
	resp.Body = w
	req := cmp.Or(resp.Request, c.req)
	resp.Request = req.WithContext(context.WithValue(req.Context(), watchedKey{}, w))
	if isForwarded(c.req) {
		// A proxy's client would reach that length, and never learn of the error that follows.
		resp.ContentLength = -1
		resp.Header.Del("Content-Length")
	}
}

type watchedKey struct{}

// isWatched reports whether a Stitch transport further in watches resp, by a mark that req did not bring along.
func isWatched(req *http.Request, resp *http.Response) bool {
	if resp == nil || resp.Request == nil || resp.Request == req {
		return false
	}
	mark := resp.Request.Context().Value(watchedKey{})
	return mark != nil && mark != req.Context().Value(watchedKey{})
}

// A watcher hands over the whole lines or frames of one response, and an error if
// the answer is partial. It asks for nothing more. Only Close may run beside Read.
type watcher struct {
	call call

	// Close uses these too.
	conn      *connection
	caller    caller
	reporter  *reporter
	known     bool        // the rules were in force from the start
	reporting atomic.Bool // OnConnect has been called, which another service's answer is spared

	// resumer is the reader below, if that resumes by byte. Its reporter is then the watcher's too.
	resumer *byteBody
	judge   recordJudge
	held    buffer.Queue
	err     error // how the answer ends; returned once the ready bytes are out
}

func newWatcher(c call, m matcher, resp *http.Response, byByte bool) *watcher {
	timeouts := c.policy
	if byByte {
		timeouts = new(Policy) // or they would run through an outage that is being waited out
	}
	w := &watcher{call: c, conn: newConnection(resp, nil, timeouts), judge: newRecordJudge(m, resp.Header, c.policy)}
	w.caller.req = c.req
	w.reporter = &reporter{call: &w.call}
	if w.resumer, _ = resp.Body.(*byteBody); w.resumer != nil {
		w.resumer.watched = true
		w.reporter = &w.resumer.reporter
		w.reporting.Store(true)
	}
	w.known = w.judge.isKnown()
	w.noteDelivered()
	return w
}

func (w *watcher) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 {
		switch {
		case w.held.HasReady():
			n = w.held.HandOver(p)
		case w.err != nil:
			return 0, w.finish()
		case w.judge.foreign && w.conn.ended():
			w.err = w.conn.err
		case w.judge.foreign:
			n, w.err = w.conn.body.Read(p)
		case w.conn.ended():
			w.disconnected()
		default:
			n = w.read(p)
		}
	}
	if w.judge.isKnown() {
		w.beginReport()
		if !w.held.HasReady() {
			w.noteDelivered()
		}
	}
	return n, nil
}

// read puts whole records in p and returns their size, or marks them ready in held.
func (w *watcher) read(p []byte) int {
	w.conn.sawWork(w.judge.counts.signsOfWork())
	if len(w.held.Bytes()) > len(p)/2 { // too large to be put together in p
		w.held.Commit(w.conn.read(w.held.Reserve(w.judge.limit)))
		if whole := w.scan(w.held.Bytes()); whole > 0 {
			w.held.MarkReady(whole)
		}
		return 0
	}
	have := copy(p, w.held.Bytes())
	w.held.Clear()
	for {
		have += w.conn.read(p[have:])
		// Staying here while p has room spares a slow record two copies for each read.
		if whole := w.scan(p[:have]); whole > 0 || have == len(p) || w.err != nil || w.conn.ended() {
			w.held.Add(p[whole:have])
			return whole
		}
	}
}

func (w *watcher) scan(buf []byte) int {
	whole, bad := w.judge.scan(buf)
	if bad != nil {
		w.fail(Error{Err: bad.explain(w.call.req)})
	}
	return whole
}

// disconnected decides how the answer ends, once its whole records have been handed over.
func (w *watcher) disconnected() {
	cause := w.conn.err
	tail := w.held.Bytes()
	switch left := w.caller.err(); {
	case cause == io.EOF: //nolint:errorlint // only a bare EOF is a clean end
		if cause = w.judge.endIn(tail); cause == nil {
			w.held.MarkReady(len(tail))
			w.err = io.EOF
			return
		}
	case left != nil:
		w.err = left
		return
	case errors.Is(cause, errNoEvents) && len(tail) == 0 && w.judge.end == mayEndMark:
		w.err = io.EOF // the server may stop here, and has, though it keeps the connection
		return
	}
	partial, ok := errors.AsType[*Error](cause) // from a reader that has tried to resume
	if !ok {
		partial = &Error{Err: sentOnce(w.judge.rules()).after(cause).explain(w.call.req)}
	}
	w.fail(*partial)
}

// fail ends the answer as partial, unless it has had its terminal record.
func (w *watcher) fail(partial Error) {
	w.err = io.EOF
	if w.judge.end != terminalMark {
		partial.Events = w.judge.counts.events
		w.err = &partial
	}
}

// finish frees what an ended answer holds, reports it, and returns its end.
func (w *watcher) finish() error {
	w.held.Clear()
	w.noteDelivered()
	switch {
	case w.resumer != nil:
		w.resumer.link.finish(w.err)
	case !w.judge.foreign:
		_ = w.conn.close() // w.err says more than an error from here could
		w.beginReport()
		w.reporter.end(w.err)
	}
	return w.err
}

// Close ends the answer, and interrupts a Read in another goroutine.
func (w *watcher) Close() error {
	w.caller.close()
	err := w.conn.close()
	if w.known || w.reporting.Load() {
		w.beginReport()
		w.reporter.end(cmp.Or(canceled(w.call.req), http.ErrBodyReadAfterClose))
	}
	return err
}

func (w *watcher) beginReport() {
	if !w.reporting.Load() && w.reporting.CompareAndSwap(false, true) {
		w.reporter.connected(Connection{Number: 1})
	}
}

func (w *watcher) noteDelivered() {
	w.reporter.watched(w.judge.rules().Name, w.judge.counts.events, w.judge.complete())
}
