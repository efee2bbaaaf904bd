package transport

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/failure"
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
// An error is yielded once, and last. An answer that is no event stream gives an
// [*Error] with its status and the start of its body, but 204 is an end. A stream
// that stops inside an event gives an error too, unless that event is known to be its last.
func Events(resp *http.Response) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		defer discard(resp)
		var err error
		switch {
		case resp.StatusCode == http.StatusNoContent:
		case !isStream(resp) || sse.Encoded(resp.Header):
			err = noStream(resp)
		default:
			err = newDispatcher(resp, yield).run(resp.Body)
		}
		if err != nil && !errors.Is(err, errLoopLeft) {
			yield(Message{}, err)
		}
	}
}

var errLoopLeft = errors.New("the caller has left the loop")

// requestOf allows for a response that was made by hand.
func requestOf(resp *http.Response) *http.Request { return cmp.Or(resp.Request, new(http.Request)) }

func noStream(resp *http.Response) error {
	req := requestOf(resp)
	answer := *resp
	if answer.Body == nil {
		answer.Body = http.NoBody
	}
	refused := readRefusal(newConnection(&answer, nil, new(Policy)))
	cursor := request.Cursor(req)
	why := &reason{statusError(resp.StatusCode).Error() + failure.Quote(refused.body, req.Header), ErrRejected}
	switch {
	case wasStopped(resp):
		why.is = ErrStopped
	case cursor != "" && meansExpired(resp.StatusCode):
		why.is = ErrExpired
	}
	return &Error{Cursor: cursor, Response: refused.response(), Err: userProblem(why, nil).explain(req)}
}

// A dispatcher turns a stream's blocks into messages.
type dispatcher struct {
	yield   func(Message, error) bool
	wrapped *session     // nil if Stitch has not wrapped the stream
	trail   *cursorTrail // what its reader knows of the cursors
	limit   int

	text   slab
	events int64
	lastID string
	cursor string // the last message's
	name   string // the last type that was given, which the next message may share
}

func newDispatcher(resp *http.Response, yield func(Message, error) bool) *dispatcher {
	d := &dispatcher{yield: yield, trail: new(cursorTrail), limit: DefaultMaxEventSize}
	d.lastID = request.Cursor(requestOf(resp))
	// A request that was made from another stream's context has that stream's mark.
	if s := sessionOf(resp); s != nil && s.trail != nil && s.first.Request.URL == resp.Request.URL {
		var had counts
		d.lastID, had = s.reporter.handedOver()
		d.events = had.events
		d.wrapped = s
		d.trail = s.trail
		d.trail.wanted = true
		d.limit = s.call.policy.MaxEventSize
	}
	d.cursor = d.lastID
	return d
}

// run returns nil for a stream that has ended well.
func (d *dispatcher) run(body io.Reader) error {
	reader := sse.Reader{Limit: d.limit, Block: d.dispatch}
	switch err := reader.Read(body); {
	case errors.Is(err, sse.ErrBlockTooLarge):
		return d.partial(tooLarge(d.limit))
	case err != io.EOF: //nolint:errorlint // only a bare EOF is a clean end
		return err
	}
	switch tail := reader.Splitter.Rest(); {
	case tail.Kind != sse.Fields:
		return nil
	case bytes.HasSuffix(tail.Raw, []byte("\n\r")): // the scanner was waiting to see whether an LF follows
		return d.dispatch(&tail)
	case string(tail.Data) == sse.Done, d.wrapped != nil && d.wrapped.reporter.isComplete():
		return d.dispatch(&tail)
	case tail.IsEvent():
		return d.partial(&problem{sentinel: ErrNotResumable, cause: errCut})
	}
	return nil
}

func (d *dispatcher) partial(p *problem) error {
	return &Error{Cursor: d.cursor, Events: d.events, Err: p.explain(new(http.Request))}
}

func (d *dispatcher) dispatch(b *sse.Block) error {
	if len(b.Raw) > d.limit {
		return sse.ErrBlockTooLarge
	}
	if !b.IsEvent() {
		if b.ID != nil {
			d.lastID = string(b.ID)
		}
		return nil
	}

	if b.ID != nil {
		d.lastID = d.text.keep(b.ID)
	}
	d.events++
	cursor := d.trail.take(d.events, d.lastID)
	d.cursor = cursor
	if !d.yield(Message{Type: d.typeOf(b), Data: d.text.keep(b.JoinedData()), Cursor: cursor}, nil) {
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

// A cursorTrail holds the cursors of events that a body has handed over and Events has
// yet to yield. It has only those that are not simply the last id. The rules cannot
// be asked again for them, since they keep state.
type cursorTrail struct {
	wanted bool // set by Events
	marks  []trailMark
}

type trailMark struct {
	event  int64 // from 1
	cursor string
}

func (t *cursorTrail) add(event int64, cursor []byte) {
	t.marks = append(t.marks, trailMark{event, string(cursor)})
}

// take returns an event's cursor, or lastID if the trail has none for it.
func (t *cursorTrail) take(event int64, lastID string) string {
	if len(t.marks) == 0 || t.marks[0].event != event {
		return lastID
	}
	cursor := t.marks[0].cursor
	t.marks = t.marks[1:]
	return cursor
}
