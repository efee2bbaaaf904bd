package transport

import (
	"cmp"
	"io"
	"iter"
	"net/http"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/relayclient"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// A Message is an event as a browser dispatches it. Its strings are the caller's to keep.
type Message struct {
	// Type is the event field, or "message" if there is none.
	Type string
	// Data is the data lines, joined by "\n".
	Data string
	// Cursor is the place that the stream has reached with this message. Save it
	// once the message is handled, and send it as Last-Event-ID after a restart.
	Cursor string
}

// Events yields the messages of an event stream, which Stitch need not have wrapped.
// It takes over resp.Body, which must be unread, and closes it when the loop ends.
//
// It reads JSON lines too, if rules with a MediaType claim them or their type says so, as
// application/x-ndjson does. Each line that is not blank is then a message's Data.
//
// An error is yielded once, and last. An answer that is neither gives an [*Error]
// with its status and the start of its body, but 204 is an end. A stream that stops
// inside an event gives an error too, unless that event is known to be its last.
func Events(resp *http.Response) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for batch, err := range Batches(resp) {
			if err != nil {
				yield(Message{}, err)
				return
			}
			for i := range batch.Events {
				if !yield(batch.Message(i), nil) {
					return
				}
			}
		}
	}
}

// Batches is [Events] for a reader that must be quick. It yields the events that
// have arrived together, with their bytes as they came, and copies nothing.
func Batches(resp *http.Response) iter.Seq2[*Batch, error] {
	return func(yield func(*Batch, error) bool) {
		var err error
		switch d := newDispatcher(resp); {
		case resp.StatusCode == http.StatusNoContent:
			request.Discard(resp)
		case d == nil:
			err = noStream(resp)
		default:
			defer request.Discard(resp)
			err = d.run(yield)
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

// requestOf allows for a response that was made by hand.
func requestOf(resp *http.Response) *http.Request { return cmp.Or(resp.Request, new(http.Request)) }

// noStream closes resp.
func noStream(resp *http.Response) error {
	req, refused := requestOf(resp), reconnect.ReadRefusal(resp, 0)
	cursor := request.Cursor(req)
	why := &failure.Reason{Text: failure.Status(resp.StatusCode).Error() + failure.Quote(refused.Body, req.Header), Err: ErrRejected}
	switch {
	case relayclient.WasStopped(resp):
		why.Err = ErrStopped
	case cursor != "" && reconnect.MeansExpired(resp.StatusCode):
		why.Err = ErrExpired
	}
	return newError(failure.FromUser(why, nil), req, position{cursor: cursor}, 0, refused.Response())
}

// A dispatcher hands out a response's batches, with the cursors that its rules have found.
type dispatcher struct {
	reader  batchReader
	wrapped *body            // nil if Stitch has not wrapped the stream
	trail   *reconnect.Trail // what that knows of the cursors
	events  int64
	cursor  []byte // the last message's
}

// newDispatcher returns nil for a response that has no messages.
func newDispatcher(resp *http.Response) *dispatcher {
	if resp.StatusCode != http.StatusOK || resp.Body == nil || !decode.Response(resp) {
		return nil
	}
	d, start := new(dispatcher), position{cursor: request.Cursor(requestOf(resp))}
	format, limit := frame.Bytes, DefaultMaxEventSize
	// A request that was made from another stream's context has that stream's mark.
	if b := bodyOf(resp); b != nil && b.first.Request.URL == resp.Request.URL {
		if b.unlabelled && b.begin() {
			b.sniff(nil)
		}
		d.trail, start = b.resumer.KeepTrail(), b.reporter.handedOver()
		if limit = b.reporter.policy.MaxEventSize; b.outcome == nil || !b.outcome.Foreign {
			d.wrapped, format = b, b.framer.Format()
		}
	}
	switch {
	case format == frame.Frames:
		return nil
	case format != frame.Bytes:
	case sse.IsStream(resp.StatusCode, resp.Header):
		format = frame.Events
	case sse.HasType(resp.Header.Get("Content-Type"), frame.LinesTypes):
		format = frame.Objects
	default:
		return nil
	}
	d.events, d.cursor = start.events, []byte(start.cursor)
	if format == frame.Lines {
		format = frame.Objects
	}
	d.reader = batchReader{body: resp.Body, framer: frame.New(format, limit), id: []byte(start.cursor)}
	return d
}

// run returns nil for a stream that has ended well, or whose reader has left the loop.
func (d *dispatcher) run(yield func(*Batch, error) bool) error {
	var err error
	batch := &d.reader.Batch
	for err == nil {
		if err = d.reader.read(); err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
			err = cmp.Or(d.takeTail(), io.EOF)
		}
		d.setCursors(batch.Events)
		if len(batch.Raw) > 0 && !yield(batch, nil) {
			return nil
		}
	}
	if problem := failure.AsProblem(err); problem != nil {
		return newError(problem, new(http.Request), position{cursor: string(d.cursor), events: d.events}, 0, nil)
	}
	if err == io.EOF { //nolint:errorlint // as above
		return nil
	}
	return err
}

// takeTail adds to the batch what a stream ends with, unless that is half an event.
func (d *dispatcher) takeTail() error {
	tail, whole := d.reader.tail()
	switch {
	case !tail.IsEvent():
	case whole, string(tail.Data) == sse.Done, d.wrapped != nil && d.wrapped.reporter.handedOver().complete:
		d.reader.add(tail.ID, tail.Type, tail.Data, len(d.reader.buf))
	default:
		return &failure.Problem{Sentinel: ErrNotResumable, Cause: failure.ErrCut}
	}
	d.reader.Raw = d.reader.buf
	return nil
}

// setCursors replaces the ids of events whose cursor is something else.
func (d *dispatcher) setCursors(events []RawMessage) {
	for i := range events {
		if cursor, ok := d.trail.Take(d.events + int64(i) + 1); ok {
			events[i].Cursor = cursor
			d.reader.cursorFrom = nil // the trail uses its memory again
		}
	}
	if n := len(events); n > 0 {
		d.events, d.cursor = d.events+int64(n), append(d.cursor[:0], events[n-1].Cursor...)
	}
}
