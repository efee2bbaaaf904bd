package transport

import (
	"bytes"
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
			for m := range batch.Messages {
				if !yield(m, nil) {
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
			err = d.run(resp.Body, yield)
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
		if format != frame.Bytes && resp.Body == b { // middleware could change the bytes
			b.resumer = &tap{Resumer: b.resumer, reader: &d.reader}
		}
	}
	switch {
	case format == frame.Events, format == frame.Bytes && sse.IsStream(resp.StatusCode, resp.Header):
		format = frame.Events
	case format == frame.Frames, format == frame.Bytes && !sse.HasType(resp.Header.Get("Content-Type"), frame.LinesTypes):
		return nil
	default:
		format = frame.Objects
	}
	d.reader = batchReader{framer: frame.New(format, limit), events: start.events, id: []byte(start.cursor)}
	return d
}

// run returns nil for a stream that has ended well, or whose reader has left the loop.
func (d *dispatcher) run(body io.Reader, yield func(*Batch, error) bool) error {
	for r, cursor := &d.reader, bytes.Clone(d.reader.id); ; {
		err := r.read(body)
		ended := err == io.EOF //nolint:errorlint // only a bare EOF is a clean end
		if ended {
			err = d.takeTail()
		}
		for i := range r.Events {
			if found, ok := d.trail.Take(r.events + int64(i) + 1); ok {
				r.Events[i].Cursor = found
			}
		}
		if n := len(r.Events); n > 0 {
			cursor = append(cursor[:0], r.Events[n-1].Cursor...)
		}
		switch problem := failure.AsProblem(err); {
		case len(r.Raw) > 0 && !yield(&r.Batch, nil):
			return nil
		case problem != nil:
			return newError(problem, new(http.Request), position{cursor: string(cursor), events: r.events + int64(len(r.Events))}, 0, nil)
		case ended, err != nil:
			return err
		}
	}
}

// takeTail adds to the batch what a stream ends with, unless that is half an event.
func (d *dispatcher) takeTail() error {
	r := &d.reader
	_ = r.framer.Feed(r.buf[len(r.Raw):], nil) // it holds no whole unit
	tail, shape := r.framer.Tail(true)
	switch tail.Raw = r.buf[len(r.Raw):]; {
	case !tail.IsEvent(), string(tail.Data) == sse.Done, d.wrapped != nil && d.wrapped.reporter.handedOver().complete:
	case r.framer.Format() == frame.Objects && shape == sse.WholeTail:
	case bytes.HasSuffix(tail.Raw, []byte("\n\r")): // the scanner was waiting to see whether an LF follows
	default:
		return &failure.Problem{Sentinel: ErrNotResumable, Cause: failure.ErrCut}
	}
	_, err := r.Take(&tail)
	return err
}
