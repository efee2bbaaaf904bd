package relayclient

import (
	"bytes"
	"errors"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/protocol"
)

// errPastEnd keeps what follows the end line from the caller.
var errPastEnd = errors.New("the stream has had its end line")

// Events is the reconnect.Resumer of a relay's event stream. No event can be a repeat,
// since each connection starts at the place that the one before had reached.
type Events struct {
	link
	reconnect.Counts
	tracker *completion.Tracker
	place   wire.Place

	resumed  bool // the connection is not the first
	hasIDs   bool // the stream is not bare, so an event with no id is some gateway's own
	deferred bool // text waits for the event whose block it shares, and comes again with that
	raw      bool // the body is no SSE, and passes as it comes
	atDone   bool // the latest event is [DONE]
	sawEnd   bool // the end line has come
}

// EventsLocation returns the location of a relay's event stream, or nil if resp is none. sent is its request.
func EventsLocation(sent *http.Request, resp *http.Response) *url.URL {
	if _, ok := markOf(resp, wire.MarkHeader); !ok {
		return nil
	}
	return origin.ContentLocation(sent, resp)
}

// NewEvents is for a session that has been started with a response that has this location.
func NewEvents(session *reconnect.Session, tracker *completion.Tracker, location *url.URL) *Events {
	from, _ := markOf(session.Conn().Response, wire.MarkHeader)
	e := &Events{link: newLink(session, location, wire.MarkHeader, from), tracker: tracker, place: from}
	if tracker.Rules().Verify != nil {
		e.header = e.header.Clone() // the caller may change its own
	}
	return e
}

// Report implements reconnect.Resumer.
func (e *Events) Report(p *reconnect.Progress) {
	p.SetFrom(e.tracker)
	p.Counts = e.Counts
	p.Cursor = e.place.Append(p.Cursor[:0])
	p.Complete = p.Complete || (e.sawEnd && !e.tracker.Incomplete())
	p.RunIsOver = e.atDone || e.sawEnd
}

// HasHadAll implements reconnect.Resumer.
func (e *Events) HasHadAll() bool {
	return e.sawEnd || (e.resumed && e.tracker.Terminated() && e.tracker.InForce().EndAtTerminal)
}

// SeeStart finds out whether the body is raw. The relay opens an event's text with an id, so
// text before that is a handler's own bytes.
func (e *Events) SeeStart(unit []byte) (hold bool) {
	if e.place.After == 0 && !e.raw && sse.OpeningOf(unit) == sse.AsText {
		e.raw = true
		e.session.Silence.Promise(0)
	}
	return !e.raw
}

// Take implements frame.Inspector.
func (e *Events) Take(b *sse.Block) (frame.Verdict, error) {
	switch {
	case e.sawEnd:
		return frame.Drop, errPastEnd
	case e.raw, b.Kind == sse.Text && !e.SeeStart(b.Raw):
		e.Bytes += int64(len(b.Raw))
		return frame.Keep, nil
	case b.Kind == sse.Fields:
		e.deferred = false
		return frame.Keep, e.takeFields(b)
	case b.Kind == sse.Text:
		e.deferred = true
		return frame.Defer, e.tracker.See(b)
	}
	e.Comments++
	line := bytes.TrimRight(b.Raw, "\r\n")
	if last, ok := bytes.CutPrefix(line, []byte(wire.EndLine)); ok {
		e.sawEnd = string(last) == e.place.String()
	}
	if e.deferred = e.deferred && !e.sawEnd && len(line) > 0; e.deferred {
		return frame.Defer, nil
	}
	return frame.Keep, nil
}

func (e *Events) takeFields(b *sse.Block) error {
	if _, err := e.tracker.Identify(b); err != nil {
		return err
	}
	rules := e.tracker.InForce()
	if rules.Cursor != nil && completion.HasFields(b) {
		rules.Cursor(completion.EventOf(b)) // the place is the relay's, but other rules may share this one's state
	}
	if err := e.tracker.Admit(b); err != nil {
		return err
	}
	if after, ok := e.place.CountIn(b.ID); ok {
		e.place.After, e.hasIDs = after, true
	} else if !e.hasIDs && (b.Data != nil || b.Type != nil) {
		e.place.After++
	}
	if e.NoteHeartbeat(b, rules); b.IsEvent() {
		e.Events++
		e.atDone = string(b.Data) == sse.Done
		if e.Trail != nil && !e.hasIDs {
			e.Trail.Add(e.Events, e.place.Append(make([]byte, 0, 64)))
		}
	}
	return nil
}

// Resume implements reconnect.Resumer.
func (e *Events) Resume(d *reconnect.Disconnect) reconnect.Outcome {
	switch problem := failure.AsProblem(d.Err); {
	case e.sawEnd:
		e.session.Conn().Drain()
		return overruled(reconnect.Outcome{Confirmed: true}, e.tracker)
	case e.raw && d.Clean():
		return reconnect.Outcome{Confirmed: true}
	case e.raw:
		return reconnect.Outcome{Problem: (&failure.Problem{Sentinel: failure.ErrExpired, Cause: errRaw}).After(d.Err)}
	case e.tracker.Terminated():
		return withText(reconnect.Outcome{}, d)
	case problem != nil:
		return reconnect.Outcome{Problem: problem}
	}
	// The relay always sends the blank line, so a tail is no event, and the rules must not see it twice.
	seen := completion.Disconnect{Err: d.Err, Shape: min(d.Shape, sse.HalfTail)}
	ending, rules := e.tracker.End(&seen), e.tracker.Rules()
	cause := ending.Cause
	if errors.Is(cause, failure.ErrClosed) && e.session.Conn().Response.Header.Get(wire.HeartbeatHeader) != "" {
		cause = failure.ErrCut // only a bare stream has no end line
	}
	var o reconnect.Outcome
	stalledAtEnd := ending.Verdict == completion.Whole && !d.Clean()
	if !stalledAtEnd && (!errors.Is(cause, failure.ErrClosed) || rules.Close != protocol.CloseEnd) {
		o = e.resume(d, e.place.After, cause, rules)
	}
	e.resumed, e.deferred = true, false
	return withText(overruled(o, e.tracker), d)
}

var errRaw = errors.New("the relay keeps no body that is not SSE")

// withText lets the caller have the text that a stream ends in, which may be the server's reason for failing.
func withText(o reconnect.Outcome, d *reconnect.Disconnect) reconnect.Outcome {
	o.KeepDeferred = !o.Resumed && d.Tail.Kind != sse.Fields && failure.AsProblem(d.Err) == nil
	return o
}

// overruled turns a complete end into a partial one while the API's last event is missing,
// since a relay that lacks the rule may have stored a cut answer as complete.
func overruled(o reconnect.Outcome, tracker *completion.Tracker) reconnect.Outcome {
	if !o.Resumed && o.Problem == nil && tracker.Incomplete() {
		o.Problem = &failure.Problem{Sentinel: failure.ErrRejected, Cause: failure.ErrNoLastEvent}
	}
	return o
}
