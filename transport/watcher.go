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
)

// watch wraps an answer that is no event stream, if one of the candidates has rules for its media type.
func watch(c call, candidates []*Rules, resp *http.Response) {
	if resp == nil || resp.StatusCode != http.StatusOK || resp.Body == nil {
		return
	}
	m, ok := newRecordMatcher(candidates, resp.Header)
	if !ok || sse.Encoded(resp.Header) || isWatched(c.req, resp) {
		return
	}
	if (m.rules.resumes() || slices.ContainsFunc(m.candidates, (*Rules).resumes)) && !record.IsFrames(resp.Header.Get("Content-Type")) {
		followLines(c, m, resp)
		return
	}
	w := newWatcher(c, m, resp)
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
	return resp.Request != nil && resp.Request.Context().Value(watchedKey{}) != req.Context().Value(watchedKey{}) &&
		resp.Request.Context().Value(watchedKey{}) != nil
}

// A watcher hands over the whole lines or frames of one response, and an error if
// the answer is partial. It asks for nothing more. Only Close may run beside Read.
type watcher struct {
	call call

	// Close uses these too.
	conn      *connection
	caller    caller
	reporter  reporter
	known     bool        // the rules were in force from the start
	reporting atomic.Bool // OnConnect has been called, which another service's answer is spared

	judge recordJudge
	held  buffer.Queue
	err   error // how the answer ends; returned once the ready bytes are out
}

func newWatcher(c call, m matcher, resp *http.Response) *watcher {
	w := &watcher{call: c, conn: newConnection(resp, nil, c.policy), judge: newRecordJudge(m, resp.Header, c.policy)}
	w.caller.req = c.req
	w.reporter.call = &w.call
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
			return 0, w.conn.err
		case w.judge.foreign:
			return w.conn.body.Read(p)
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
		w.fail(bad)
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
	w.fail(sentOnce(w.judge.rules()).after(cause))
}

// fail ends the answer as partial, unless it has had its terminal record.
func (w *watcher) fail(p *problem) {
	w.err = io.EOF
	if w.judge.end != terminalMark {
		w.err = &Error{Events: w.judge.counts.events, Err: p.explain(w.call.req)}
	}
}

// finish frees what an ended answer holds, reports it, and returns its end.
func (w *watcher) finish() error {
	_ = w.conn.close() // w.err says more than an error from here could
	w.held.Clear()
	if !w.judge.foreign {
		w.noteDelivered()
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
	w.reporter.watched(w.judge.rules().Name, w.judge.counts, w.judge.complete())
}
