package transport

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/record"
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
		var err error
		switch d := newDispatcher(resp, yield); {
		case resp.StatusCode == http.StatusNoContent:
			reconnect.Discard(resp)
		case d == nil:
			err = noStream(resp)
		default:
			defer reconnect.Discard(resp)
			err = d.run(resp.Body)
		}
		if err != nil && !errors.Is(err, errLoopLeft) {
			yield(Message{}, err)
		}
	}
}

var errLoopLeft = errors.New("the caller has left the loop")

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

// A dispatcher is the frame.Inspector that turns a stream's units into messages.
type dispatcher struct {
	yield   func(Message, error) bool
	framer  frame.Framer
	wrapped *body            // nil if Stitch has not wrapped the stream
	trail   *reconnect.Trail // what that knows of the cursors

	text   slab
	at     position // the last message's
	lastID string
	name   string // the last type that was given, which the next message may share
}

// newDispatcher returns nil for a response that has no messages.
func newDispatcher(resp *http.Response, yield func(Message, error) bool) *dispatcher {
	if resp.StatusCode != http.StatusOK || resp.Body == nil || !decode.Response(resp) {
		return nil
	}
	d := &dispatcher{yield: yield, at: position{cursor: request.Cursor(requestOf(resp))}}
	format, limit := frame.Bytes, DefaultMaxEventSize
	// A request that was made from another stream's context has that stream's mark.
	if b := bodyOf(resp); b != nil && b.first.Request.URL == resp.Request.URL {
		if b.unlabelled && b.begin() {
			b.sniff()
		}
		if d.trail = b.resumer.Trail(); d.trail != nil {
			d.trail.Wanted, d.at = true, b.reporter.handedOver()
		}
		if limit = b.reporter.voice.policy.MaxEventSize; b.outcome == nil || !b.outcome.Foreign {
			d.wrapped, format = b, b.framer.Format()
		}
	}
	switch {
	case format == frame.Frames:
		return nil
	case format != frame.Bytes:
	case sse.IsStream(resp.StatusCode, resp.Header):
		format = frame.Events
	case record.HasType(resp.Header.Get("Content-Type"), record.LinesTypes):
		format = frame.Objects
	default:
		return nil
	}
	d.framer, d.lastID = frame.New(format, limit), d.at.cursor
	return d
}

// run returns nil for a stream that has ended well.
func (d *dispatcher) run(body io.Reader) (err error) {
	defer d.framer.Discard()
	for buf := make([]byte, 64<<10); err == nil || d.framer.Pending(); {
		if _, readErr := d.framer.Read(buf, body, d); readErr != nil {
			err = readErr
		}
	}
	if problem, ok := err.(*failure.Problem); ok { //nolint:errorlint // the framer's own
		return newError(problem, new(http.Request), d.at, 0, nil)
	}
	if err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return err
	}
	tail, shape := d.framer.Tail(true)
	isLines := d.framer.Format() != frame.Events
	switch {
	case !tail.IsEvent():
		return nil
	case bytes.HasSuffix(tail.Raw, []byte("\n\r")), // the scanner was waiting to see whether an LF follows
		string(tail.Data) == sse.Done,
		isLines && shape == sse.WholeTail,
		d.wrapped != nil && d.wrapped.reporter.handedOver().complete:
		tail.Data = tail.JoinedData()
		return d.dispatch(&tail)
	}
	return newError(&failure.Problem{Sentinel: ErrNotResumable, Cause: failure.ErrCut}, new(http.Request), d.at, 0, nil)
}

// SeeStart implements frame.Inspector.
func (*dispatcher) SeeStart([]byte) (hold bool) { return true }

// Take implements frame.Inspector. Nobody reads what the framer would keep.
func (d *dispatcher) Take(b *sse.Block) (frame.Verdict, error) { return frame.Drop, d.dispatch(b) }

// TakeBurst implements frame.Inspector.
func (d *dispatcher) TakeBurst(scanner *sse.Scanner, buf []byte) (size int, err error) {
	var room [sse.BurstEvents]sse.SimpleEvent
	var b sse.Block
	for {
		rest := buf[size:]
		events := scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size, nil
		}
		for i := range events {
			b.ID, b.Type, b.Data = events[i].Fields(rest)
			if err := d.dispatch(&b); err != nil {
				return size, err
			}
		}
		size += events[len(events)-1].End
	}
}

// dispatch takes a block whose data is joined.
func (d *dispatcher) dispatch(b *sse.Block) error {
	if b.ID != nil {
		d.lastID = d.text.keep(b.ID)
	}
	if !b.IsEvent() {
		return nil
	}
	d.at.events++
	d.at.cursor = d.lastID
	if cursor, ok := d.trail.Take(d.at.events); ok {
		d.at.cursor = d.text.keep(cursor)
	}
	if !d.yield(Message{Type: d.typeOf(b), Data: d.text.keep(b.Data), Cursor: d.at.cursor}, nil) {
		return errLoopLeft
	}
	return nil
}

func (d *dispatcher) typeOf(b *sse.Block) string {
	if len(b.Type) == 0 {
		return "message"
	}
	if string(b.Type) != d.name {
		d.name = string(b.Type)
	}
	return d.name
}

// slabSize is the most memory that a short string keeps alive.
const slabSize = 2 << 10

// A slab makes many short strings from one allocation, which would otherwise be most of the cost of a small event.
type slab struct{ text strings.Builder }

func (s *slab) keep(p []byte) string {
	if len(p) > slabSize/4 {
		return string(p)
	}
	if s.text.Cap()-s.text.Len() < len(p) {
		s.text.Reset()
		s.text.Grow(slabSize)
	}
	from := s.text.Len()
	s.text.Write(p)
	return s.text.String()[from:]
}
