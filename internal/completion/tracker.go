package completion

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/apierror"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// The events that end a stream as partial, in place of being passed on.
var (
	falseEnd = &failure.Problem{
		Sentinel: failure.ErrNotResumable, Cause: &failure.Reason{Text: "the server gave up on the answer", Err: io.ErrUnexpectedEOF},
	}
	expired = &failure.Problem{Sentinel: failure.ErrExpired, Cause: errors.New("it no longer has the cursor's place")}
)

// noRules are in force for lines or frames that no API has claimed.
var noRules = protocol.Rules{Close: protocol.CloseEnd}

// A Tracker applies an API's rules to the blocks of one stream: whose stream it is, and
// what it has said about its end. It is shown them as package frame describes them.
type Tracker struct {
	rules      *protocol.Rules   // in force
	candidates []*protocol.Rules // waiting for evidence
	call       *http.Request     // the POST, until its first event has been shown to atOwnPath
	limit      int               // the most bytes of one event, line or frame

	format   frame.Format
	end      endState
	endTypes uint8 // the bits of likelyEndType, for the types that have come
	json     jsonBody
	sawEvent bool
	sawOther bool   // something has come that no candidate knew
	failure  string // the name of the API's error, while that is the stream's last word
}

// An endState is the strongest thing that a stream's events have said about its end.
type endState uint8

const (
	unfinished endState = iota
	saidDone            // the latest event is one that servers commonly end with
	mayEnd              // Rules.MayEnd has been met
	terminated          // Rules.Terminal has been met
)

// InForce returns the rules that the stream's events are judged by.
func (t *Tracker) InForce() *protocol.Rules { return t.rules }

// Rules returns those in force or, until the stream has said anything, those that its request points to.
func (t *Tracker) Rules() *protocol.Rules { return cmp.Or(t.expected(), t.rules) }

// Protocol names the API whose rules apply, or returns "".
func (t *Tracker) Protocol() string { return t.Rules().Name }

// expected returns the candidate that the request points to, for as long as
// nothing has spoken for it or against it. Otherwise it returns nil.
func (t *Tracker) expected() *protocol.Rules {
	if t.sawOther {
		return nil
	}
	return firstHinted(t.candidates)
}

// undecided reports whether an event could still put other rules in force.
func (t *Tracker) undecided() bool { return len(t.candidates) > 0 || t.call != nil }

// Unclaimed reports whether these are lines or frames that no API has recognised so far.
func (t *Tracker) Unclaimed() bool { return t.rules == &noRules && t.OnlyWatches() }

// Foreign reports whether these are lines or frames of another service's, to be left alone.
func (t *Tracker) Foreign() bool { return t.Unclaimed() && len(t.candidates) == 0 }

// Format says what the stream's units are.
func (t *Tracker) Format() frame.Format { return t.format }

// NewFramer returns one for the stream's units.
func (t *Tracker) NewFramer() frame.Framer { return frame.New(t.format, t.limit) }

// OnlyWatches reports whether these are lines or frames whose rules cannot ask for the rest.
// Only the first of those can show the API.
func (t *Tracker) OnlyWatches() bool { return t.format == frame.Objects || t.format == frame.Frames }

// Terminated reports whether the terminal event has come. Nothing can spoil the stream after that.
func (t *Tracker) Terminated() bool { return t.end == terminated }

// SaidDone reports whether the latest event is one that servers commonly end with, such as [DONE].
func (t *Tracker) SaidDone() bool { return t.end == saidDone }

// Complete reports whether a caller that stops here has had the whole stream. It is
// cheap, and so takes a MayEnd event at its word until End has asked Rules.ConfirmEnd.
func (t *Tracker) Complete() bool {
	return t.end >= mayEnd || (t.end == saidDone && endsByConvention(t.rules))
}

// Failure returns "", unless the stream has ended in its API's own error event. It
// then names the error in a word that is safe to log, such as "overloaded_error".
func (t *Tracker) Failure() string { return t.failure }

// Incomplete reports whether the stream is known to lack its last event.
func (t *Tracker) Incomplete() bool { return t.needsLastEvent() && t.end < mayEnd }

// awaitsLastEvent reports whether the stream has a Terminal rule, or is a known API's
// as far as anyone can tell and has yet to send an event.
func (t *Tracker) awaitsLastEvent() bool {
	return t.rules.Terminal != nil || t.expected() != nil || (NeedsEvidence(t.rules) && !t.sawEvent)
}

func (t *Tracker) needsLastEvent() bool { return t.awaitsLastEvent() && t.json != wholeJSON }

// Holds reports whether an unfinished unit should be kept from the caller, since a cut
// in it would be noticed. Until lines are claimed, that is so only for the start of an object.
func (t *Tracker) Holds(unit []byte) bool {
	switch {
	case t.format == frame.Events:
		return (t.awaitsLastEvent() || t.rules.MayEnd != nil) && !t.isLinewise(unit)
	case t.Unclaimed():
		return !t.Foreign() && len(unit) <= t.limit && (t.format == frame.Frames || len(unit) == 0 || unit[0] == '{')
	}
	return true
}

// TakesBursts is false while an event could put other rules in force, or say that the cursor has expired.
func (t *Tracker) TakesBursts() bool { return !t.undecided() && t.rules.Expired == nil }

// SeeBurst is a faster See, while t TakesBursts, for the first n of these events of buf. They must
// not include the stream's latest. An error is for the next.
func (t *Tracker) SeeBurst(buf []byte, events []sse.SimpleEvent) (n int, err error) {
	r := t.rules
	var b sse.Block
	for hasRules := r.Terminal != nil || r.MayEnd != nil || r.FalseEnd != nil; n < len(events); n++ {
		if hasRules || events[n].HasType() {
			b.ID, b.Type, b.Data = events[n].Fields(buf)
			if err = t.Admit(&b); err != nil {
				break
			}
		}
	}
	return n, err
}

// See takes the next whole block of a stream that has no repeats. An error is a
// *failure.Problem: the block must not be passed on, and the stream is partial.
func (t *Tracker) See(b *sse.Block) error {
	switch b.Kind {
	case sse.Text:
		t.json = t.json.after(b.Raw)
		t.seeOther()
	case sse.Fields:
		if _, err := t.Identify(b); err != nil {
			return err
		}
		return t.Admit(b)
	default:
	}
	return nil
}

// Identify is the half of See that a repeated block gets too. It takes a block
// of fields, and reports whether that has put other rules in force.
func (t *Tracker) Identify(b *sse.Block) (changed bool, err error) {
	t.json = notJSON
	if !b.IsEvent() {
		return false, nil
	}
	changed = t.undecided() && t.recognize(EventOf(b))
	if t.rules.Expired != nil && t.rules.Expired(EventOf(b)) {
		return changed, expired
	}
	return changed, nil
}

// Admit is the other half of See, for a block that is new.
func (t *Tracker) Admit(b *sse.Block) error {
	if b.IsEvent() {
		if t.rules.FalseEnd != nil && t.end != terminated && t.rules.FalseEnd(EventOf(b)) {
			return falseEnd
		}
		t.sawEvent = true
	}
	if t.end == terminated || !HasFields(b) {
		return nil
	}
	before := t.end
	switch t.end = t.endAfter(b); {
	case t.end >= mayEnd:
		t.noteFailure(t.rules, EventOf(b))
	case before == mayEnd:
		t.failure = "" // the stream has gone on
	}
	return nil
}

// noteFailure keeps the first of several errors, which is the cause of the others.
func (t *Tracker) noteFailure(rules *protocol.Rules, e protocol.Event) {
	if t.failure == "" && rules.Failed != nil && rules.Failed(e) {
		t.failure = apierror.Parse(e.Data).Name()
	}
}

func (t *Tracker) endAfter(b *sse.Block) endState {
	switch rules := t.rules; {
	case rules.Terminal != nil && rules.Terminal(EventOf(b)):
		return terminated
	case t.end == mayEnd && rules.Reopens != nil && rules.Reopens(EventOf(b)):
		return unfinished
	case t.end == mayEnd || (rules.MayEnd != nil && rules.MayEnd(EventOf(b))):
		return mayEnd
	case rules.Terminal != nil, b.Data == nil && b.Type == nil: // no convention counts, or it is an id alone
		return t.end
	}
	done := t.saysDone(b)
	t.endTypes |= likelyEndType(b.Type)
	if done && t.rules.Reopens == nil { // such rules follow the end by themselves
		return saidDone
	}
	return unfinished
}

// likelyEndType returns a bit for a type that ends a stream if it comes only once: a
// feed of orders may have many that are completed.
func likelyEndType(name []byte) uint8 {
	switch string(name) {
	case "eof":
		return 1
	case "finished":
		return 2
	case "completed":
		return 4
	}
	return 0
}

func (t *Tracker) saysDone(b *sse.Block) bool {
	switch string(b.Type) {
	case "done", "end", "complete":
		return true
	}
	return string(b.Data) == sse.Done || likelyEndType(b.Type)&^t.endTypes != 0
}

func endsByConvention(r *protocol.Rules) bool {
	return r.Terminal == nil && r.Close == protocol.CloseProbe
}

func (t *Tracker) seeHeader(header http.Header) {
	for _, c := range t.candidates {
		if c.RecognizeHeader != nil && c.RecognizeHeader(header) {
			t.adopt(c)
			return
		}
	}
}

// recognize reports whether e has put a candidate's rules in force.
func (t *Tracker) recognize(e protocol.Event) bool {
	for _, c := range t.candidates {
		if c.Recognize != nil && c.Recognize(e) {
			t.adopt(c)
			return true
		}
	}
	if t.call != nil {
		if rules := atOwnPath(t.call, e); rules != nil {
			t.adopt(rules)
			return true
		}
	}
	t.noteEarlyFailure(e)
	t.seeOther()
	return false
}

func (t *Tracker) adopt(rules *protocol.Rules) {
	t.rules, t.candidates, t.call, t.end, t.failure = rules, nil, nil, unfinished, ""
}

// noteEarlyFailure is for an API that fails before any event has shown it. An error is no
// evidence, as any service may send one and go on. So it counts only while nothing follows.
func (t *Tracker) noteEarlyFailure(e protocol.Event) {
	if string(e.Data) == sse.Done {
		return
	}
	t.failure = ""
	for _, c := range t.candidates {
		if !c.AnyPath {
			t.noteFailure(c, e)
		}
	}
}

// seeOther notes content that no candidate knows. It may be a gateway's own, so the
// candidates stay, except those that only an opening event can show. Another service's
// lines would then be held back to their end, so they get one chance.
func (t *Tracker) seeOther() {
	if t.sawOther {
		return
	}
	t.sawOther, t.call = true, nil
	t.candidates = slices.DeleteFunc(t.candidates, func(c *protocol.Rules) bool { return t.OnlyWatches() || c.AnyPath || c.Recognize == nil })
}

// Inherit takes over what another transport's tracker knows of the same unread event stream.
func (t *Tracker) Inherit(other *Tracker) {
	switch {
	case t.format != frame.Events || other.format != frame.Events:
	case NeedsEvidence(other.rules):
		t.adopt(other.rules)
	default:
		t.candidates, t.call = append(t.candidates, other.candidates...), cmp.Or(t.call, other.call)
	}
}

// HasFields is false for a block that holds only a retry, which rules are not shown.
func HasFields(b *sse.Block) bool { return b.Data != nil || b.ID != nil || b.Type != nil }

// EventOf returns a block as rules see it.
func EventOf(b *sse.Block) protocol.Event {
	return protocol.Event{ID: b.ID, Type: b.Type, Data: b.Data}
}

// A jsonBody says whether a body so far is one JSON object and no SSE at all. Some
// servers send that under an event stream's media type, and it has no last event.
type jsonBody uint8

const (
	emptyBody jsonBody = iota
	openJSON           // an indented object has begun
	wholeJSON
	notJSON
)

// after returns the state once a line of text has come.
func (j jsonBody) after(text []byte) jsonBody {
	line := bytes.TrimRight(text, " \t\r\n")
	switch {
	case len(line) == 0:
		return j
	case j == emptyBody && string(line) == "{":
		return openJSON
	case j == emptyBody && line[0] == '{' && json.Valid(line), j == openJSON && string(line) == "}":
		return wholeJSON
	case j == openJSON:
		return openJSON
	}
	return notJSON
}
