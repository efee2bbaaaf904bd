package completion

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// A Disconnect is how a connection ended.
type Disconnect struct {
	// Err is io.EOF for a clean end.
	Err error
	// Tail is what follows the last whole block, and Shape is how finished it looks.
	Tail  sse.Block
	Shape sse.Shape
}

// Clean reports whether the body ended without an error.
func (d *Disconnect) Clean() bool { return d.Err == io.EOF } //nolint:errorlint // only a bare EOF is a clean end

// BetweenEvents reports whether no event had begun.
func (d *Disconnect) BetweenEvents() bool { return d.Shape <= sse.CommentTail }

// A Verdict is what a stream's own content says of a Disconnect.
type Verdict uint8

// The verdicts.
const (
	// Cut means that something is missing.
	Cut Verdict = iota
	// Whole means that the API's last event has come.
	Whole
	// LastInTail means that the tail is that event, less its blank line. A clean cut can look the same.
	LastInTail
	// Closed means a clean end between events, and nothing to say whether more should have come.
	Closed
	// ClosedInTail is like Closed, but after an event that looks finished and lacks its blank line.
	ClosedInTail
	// Foreign means that the answer is another service's lines, so its end is no business of ours.
	Foreign
)

// An Ending is a Verdict, and what follows from it.
type Ending struct {
	Verdict Verdict
	// Cause says what happened, should the stream be resumed or end partial.
	Cause error
	// Acceptable says that the stream counts as whole if its server cannot be asked for more.
	Acceptable bool
}

// End judges the end of a connection, all of whose whole blocks have been shown. A tail
// can show whose stream this is, so the rules in force may change.
func (t *Tracker) End(d *Disconnect) Ending {
	if t.isLinewise(d.Tail.Raw) {
		d = t.seeLines(d)
	}
	if d.Clean() {
		t.seeTail(d)
	}
	verdict := t.judge(d)
	if verdict == Whole && t.end == mayEnd && !confirmsEnd(t.rules) {
		verdict, t.end = Cut, unfinished
	}
	e := Ending{Verdict: verdict, Cause: failure.ErrClosed, Acceptable: verdict != Cut}
	// An API with MayEnd is known to send whole events. A type with no data is half of one, unless it says all by itself.
	if tail := &d.Tail; verdict == ClosedInTail && t.format == frame.Events {
		e.Acceptable = t.Rules().MayEnd == nil && (tail.IsEvent() || tail.Type == nil || t.saysDone(tail))
	}
	if verdict == LastInTail && t.end != terminated {
		t.noteFailure(t.Rules(), EventOf(&d.Tail))
	}
	switch {
	case !d.Clean():
		e.Cause = d.Err
	case t.Incomplete():
		e.Cause = failure.ErrNoLastEvent
	case !d.BetweenEvents():
		e.Cause = failure.ErrCut
	}
	return e
}

// judge returns the verdict of the first case that fits.
func (t *Tracker) judge(d *Disconnect) Verdict {
	inTail := d.Clean() && !d.BetweenEvents()
	// A server that may stop here, and sends only heartbeats, has stopped.
	stopped := d.BetweenEvents() && (d.Clean() || errors.Is(d.Err, failure.ErrNoEvents))
	switch {
	case t.Unclaimed() && (t.expected() == nil || !t.Holds(d.Tail.Raw)):
		return Foreign
	case inTail && t.end == terminated && t.format != frame.Events:
		return LastInTail // a reader of lines gets all of net/http's bytes
	case inTail && d.Shape >= sse.PlausibleTail && t.isLastEvent(&d.Tail):
		return LastInTail
	case t.end == terminated, t.end == mayEnd && stopped:
		return Whole
	case !d.Clean(), t.needsLastEvent():
		return Cut
	case !inTail:
		return Closed
	case d.Shape >= sse.PlausibleTail, t.isPlainText(&d.Tail):
		return ClosedInTail
	}
	return Cut
}

// seeTail learns what it can from the unfinished block in which a connection ended cleanly.
func (t *Tracker) seeTail(d *Disconnect) {
	switch tail := &d.Tail; {
	case tail.Kind == sse.Text && !sse.StartsField(tail.Raw):
		_ = t.See(tail) // text is never refused
	case tail.IsEvent() && d.Shape == sse.WholeTail && t.undecided():
		t.json = notJSON
		t.sawEvent = t.recognize(EventOf(tail)) || t.sawEvent // evidence shows that the stream is not empty
	}
}

// isLastEvent reports whether tail, were it whole, would be the stream's last event.
func (t *Tracker) isLastEvent(tail *sse.Block) bool {
	if !tail.IsEvent() {
		return false
	}
	rules, e := t.Rules(), EventOf(tail)
	return (rules.Terminal != nil && rules.Terminal(e)) ||
		(rules.MayEnd != nil && rules.MayEnd(e) && confirmsEnd(rules)) ||
		(endsByConvention(rules) && !tail.Multiline && t.saysDone(tail))
}

func confirmsEnd(r *protocol.Rules) bool { return r.ConfirmEnd == nil || r.ConfirmEnd() }

// isPlainText reports whether tail ends a body of raw text, which may stop anywhere.
func (t *Tracker) isPlainText(tail *sse.Block) bool {
	return tail.Kind == sse.Text && t.sawOther && !t.sawEvent && !bytes.HasPrefix(tail.Raw, []byte(`{"`))
}

// EndsIn is End for a stream that has ended cleanly, and cannot be resumed. It reports
// whether tail, which may be empty, is a proper end. See may then be given it.
func (t *Tracker) EndsIn(tail *sse.Block, shape sse.Shape) bool {
	d := Disconnect{Err: io.EOF, Tail: *tail, Shape: shape}
	e := t.End(&d)
	return e.Acceptable && (e.Verdict != Whole || d.BetweenEvents())
}

// Some servers of a known API put no blank line between their chunks, which clients that
// read by line do not miss. To SSE, their whole answer is one unfinished event.

// longestFirstChunk bounds the search for its line end, which is made after every read.
const longestFirstChunk = 16 << 10

// isLinewise reports whether unit opens such an answer: a data line that is a whole JSON
// object, and then another. An API that can resume must not be judged by half an event.
func (t *Tracker) isLinewise(unit []byte) bool {
	if rules := t.expected(); rules == nil || resumesLines(rules) {
		return false
	}
	line, rest, _ := bytes.Cut(unit[:min(len(unit), longestFirstChunk)], []byte("\n"))
	chunk, isData := bytes.CutPrefix(line, []byte("data:"))
	chunk = bytes.TrimSpace(chunk)
	return isData && bytes.HasPrefix(rest, []byte("data:")) && bytes.HasPrefix(chunk, []byte("{")) && json.Valid(chunk)
}

// seeLines takes each line of such an answer for an event, but the last, which it returns as the tail.
func (t *Tracker) seeLines(d *Disconnect) *Disconnect {
	data := d.Tail.Data
	last := bytes.LastIndexByte(data, '\n') + 1
	for line := range bytes.Lines(data[:last]) {
		_ = t.See(&sse.Block{Data: bytes.TrimSpace(line)}) // a refused line ends nothing
	}
	rest := *d
	rest.Tail.Data, rest.Tail.Multiline = data[last:], false
	if string(rest.Tail.Data) == sse.Done || json.Valid(rest.Tail.Data) {
		rest.Shape = sse.WholeTail
	}
	return &rest
}
