// Package hold keeps a stream's response back until its first content, so that a failure
// before that can still be an ordinary one, which an SDK knows how to retry.
package hold

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/apierror"
	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// Past either bound, the caller gets the stream as it is.
const (
	longestWait = 30 * time.Second
	mostBytes   = 64 << 10
)

// UntilContent reads resp's event stream until its API's first content, and returns resp
// with those bytes put back. If the API's error event comes first, it returns an ordinary
// error response; if the body fails first, its error. It has then closed the body.
//
// tracker must be new. The body must allow Close during Read, and end with its request's context.
func UntilContent(resp *http.Response, tracker *completion.Tracker) (*http.Response, error) {
	hinted := tracker.Rules()
	if hinted.Content == nil {
		return resp, nil
	}
	watch := watcher{tracker: tracker, hinted: hinted, framer: tracker.NewFramer()}
	body := &buffer.Lookahead{ReadCloser: resp.Body}
	for deadline := time.Now().Add(longestWait); ; {
		data, ok := body.Peek(mostBytes, deadline)
		if !ok || watch.see(data) {
			break
		}
	}
	switch _, err := body.Peeked(); {
	case watch.over || err == nil:
	case err == io.EOF: //nolint:errorlint // only a bare EOF is a clean end
		watch.seeEnd()
	default:
		_ = body.Close() // it has failed already
		return nil, err
	}
	if watch.failure != nil {
		_ = body.Close() // nothing that matters can follow
		return errorResponse(resp, apierror.Parse(watch.failure)), nil
	}
	resp.Body = body
	return resp, nil
}

// A watcher looks for the event that ends the wait.
type watcher struct {
	tracker *completion.Tracker
	hinted  *protocol.Rules // those that the request points to
	framer  frame.Framer
	object  []byte // the text that is no SSE, if that opens as JSON

	over    bool
	failure []byte // the data of the API's error event, if that ended it
}

var errOver = errors.New("the wait is over")

func (w *watcher) see(data []byte) (over bool) {
	w.over = w.framer.Feed(data, func(b *sse.Block) error {
		if w.endsWait(b) {
			return errOver
		}
		return nil
	}) != nil
	return w.over
}

func (w *watcher) endsWait(b *sse.Block) bool {
	if b.Kind == sse.Text {
		if w.object == nil && b.Raw[0] != '{' {
			return true
		}
		w.object = append(w.object, b.Raw...)
		return false
	}
	if !b.IsEvent() {
		return false
	}
	if w.tracker.See(b) != nil {
		return false // the body refuses this event too, and says why
	}
	e := completion.EventOf(b)
	switch rules := w.tracker.InForce(); {
	case w.tracker.Failure() != "":
		w.failure = bytes.Clone(e.Data)
		return true
	case rules.Content == nil: // it may be another service's stream
		return w.hinted.Heartbeat == nil || !w.hinted.Heartbeat(e)
	default:
		return rules.Content(e) || w.tracker.Terminated()
	}
}

// seeEnd finds an error that lacks its blank line, or is bare JSON and no event at all.
func (w *watcher) seeEnd() {
	tail, _ := w.framer.Tail(true)
	w.endsWait(&tail)
	if w.object != nil {
		w.endsWait(&sse.Block{Data: bytes.TrimSpace(w.object)})
	}
}

// errorResponse keeps the stream's headers, which may name the request or say when to retry.
func errorResponse(stream *http.Response, e apierror.Error) *http.Response {
	body := e.Body()
	resp := *stream
	resp.StatusCode = e.Status()
	resp.Status = strings.TrimSpace(strconv.Itoa(resp.StatusCode) + " " + http.StatusText(resp.StatusCode))
	resp.Header = stream.Header.Clone()
	resp.Header.Set("Content-Type", "application/json")
	resp.Header.Set("Content-Length", strconv.Itoa(len(body)))
	resp.ContentLength, resp.TransferEncoding, resp.Trailer = int64(len(body)), nil, nil
	resp.Body = io.NopCloser(bytes.NewReader(body))
	return &resp
}
