package transport

import (
	"bytes"
	"cmp"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// markedEvents finds the whole blocks of a relay's event stream, and follows its
// place. None can be a duplicate, since each connection starts at that place.
type markedEvents struct {
	judge
	policy  *Policy
	scanner sse.Scanner
	// text is the size of the lines, not SSE, that wait for the event whose block they
	// share. The relay sends them again with that event.
	text int

	place   wire.Place
	hasIDs  bool // the stream is not bare, so an event with no id is some gateway's own
	counts  counts
	trail   cursorTrail
	atDone  bool     // the latest event is [DONE]
	sawEnd  bool     // the end line has come
	problem *problem // set by a block that ends the stream
}

// rules returns those in force or, until the stream has said anything, those that its request points to.
func (e *markedEvents) rules() *Rules { return cmp.Or(e.matcher.expected(), e.matcher.rules) }

func (e *markedEvents) lacksEndMark() bool { return e.needsEndMark() && e.end < mayEndMark }

// scan returns how much of buf the caller is to have: all that it can, or only the first
// block. The next call's buf must start where that ends.
func (e *markedEvents) scan(buf []byte, onlyFirst bool) (whole int) {
	limit := e.policy.MaxEventSize
	var b sse.Block
	for e.problem == nil && !e.sawEnd && (whole == 0 || !onlyFirst) {
		if !onlyFirst && e.text == 0 && e.scanner.CanBurst() {
			whole += e.burst(buf[whole : whole+min(len(buf)-whole, limit)])
			if e.problem != nil {
				break
			}
		}
		found := e.scanner.Next(buf[whole+e.text:], &b)
		size := len(buf) - whole
		if found {
			size = e.text + len(b.Raw)
		}
		switch {
		case size > limit:
			e.problem = tooLarge(limit)
		case !found:
			return whole
		case e.take(&b):
			whole += size
			e.text = 0
		default:
			e.text = size
		}
	}
	return whole
}

// burst is a faster way through the simple events at the start of buf, and returns their size.
func (e *markedEvents) burst(buf []byte) (size int) {
	var room [sse.BurstEvents]sse.SimpleEvent
	var b sse.Block
	for {
		rest, from := buf[size:], size
		events := e.scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size
		}
		for i := range events {
			b.ID, b.Type, b.Data = events[i].Fields(rest)
			if !e.takeFields(&b) {
				return size
			}
			size = from + events[i].End
		}
	}
}

// take reports whether b, and the text before it, can be handed over.
func (e *markedEvents) take(b *sse.Block) bool {
	switch {
	case b.Kind == sse.Text:
		e.seeText(b)
		return false
	case b.Kind != sse.Fields:
		line := bytes.TrimRight(b.Raw, "\r\n")
		if last, ok := bytes.CutPrefix(line, []byte(wire.EndLine)); ok {
			e.sawEnd = string(last) == e.place.String()
		}
		return e.text == 0 || e.sawEnd || (b.Kind == sse.Comment && len(line) == 0)
	case !b.Multiline:
		return e.takeFields(b)
	}
	buf := buffer.Get(len(b.Raw))
	defer buffer.Put(buf)
	whole := *b
	whole.Data = b.AppendData(*buf)
	return e.takeFields(&whole)
}

// takeFields takes a block whose data is joined.
func (e *markedEvents) takeFields(b *sse.Block) bool {
	e.identify(b)
	rules := e.matcher.rules
	if rules.Cursor != nil && isForRules(b) {
		rules.Cursor(eventOf(b)) // the place is the relay's, but other rules may share this one's state
	}
	if !e.admit(b) {
		e.problem = &problem{sentinel: ErrNotResumable, cause: errFalseEnd}
		return false
	}
	if after, ok := e.place.CountIn(b.ID); ok {
		e.place.After, e.hasIDs = after, true
	} else if !e.hasIDs && (b.Data != nil || b.Type != nil) {
		e.place.After++
	}
	if !b.IsEvent() {
		return true
	}
	e.counts.events++
	e.atDone = string(b.Data) == sse.Done
	if e.trail.wanted && !e.hasIDs {
		e.trail.add(e.counts.events, e.place.Append(nil))
	}
	if rules.Heartbeat != nil && e.policy.EventTimeout > 0 && rules.Heartbeat(eventOf(b)) {
		e.counts.heartbeats++
	}
	return true
}

// tail describes the unfinished block, given what scan has left.
func (e *markedEvents) tail(held []byte) sse.Block { return e.scanner.Rest(held[e.text:]) }

// restart makes ready for a new connection; see sse.Scanner.Restart.
func (e *markedEvents) restart() (lostLF bool) {
	lostLF = e.scanner.Restart() && e.text == 0
	e.text = 0
	return lostLF
}
