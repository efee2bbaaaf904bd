package transport

import "github.com/stitch/stitch/internal/sse"

// This file is the two tables under "When a connection ends" in docs/behaviour.md.
// It is part of recovery, which gathers their facts.

// An ending is all that those tables look at.
type ending struct {
	clean    bool // the read gave io.EOF
	tail     sse.Shape
	lastTail bool // by its content, the tail is the stream's last event
	sameTail bool // the connection before ended cleanly in the same tail

	end          endMark
	needsEndMark bool
	knowsEnd     bool // the rules have a MayEnd, so the API is known to send whole events
	onClose      CloseAction

	way              way
	inReplay         bool // it broke off in the middle of a replay
	lostPartialEvent bool // the server began an event that has not come since
	emptyProbe       bool // it was a probe, did not last, and brought nothing new or, again, no progress
}

// A way says how the rest of a stream could be asked for.
type way uint8

const (
	noWay   way = iota
	someWay     // there is a request to make
	safeWay     // and it is a GET from a cursor, so it may be made just to look
)

// closed reports whether the connection ended cleanly between events.
func (e *ending) closed() bool { return e.clean && e.tail <= sse.CommentTail }

// dropped reports whether the stream is known to be unfinished, unless it has had its end mark.
func (e *ending) dropped() bool { return !e.closed() || e.needsEndMark || e.inReplay }

// decide returns the step for the first row that fits.
func (e *ending) decide() step {
	if e.clean && !e.closed() {
		if s, ok := e.decideTail(); ok {
			return s
		}
	}
	stop := finish
	if e.closed() {
		stop = finishWithTail // nothing, or an unfinished comment
	}
	switch {
	case e.end == terminalMark:
		return stop
	case e.closed() && e.end == mayEndMark:
		return stop
	case e.dropped() && e.way != noWay:
		return reconnect
	case e.dropped():
		return fail
	case e.way == noWay, e.onClose == CloseEnd:
		return stop
	case e.onClose == CloseReconnect:
		return reconnect
	case e.end == doneMark:
		return stop
	case e.lostPartialEvent:
		return reconnect
	case e.way == safeWay && !e.emptyProbe:
		return probe
	}
	return stop
}

// decideTail tells a server that left the blank line off its last event from a
// cut that looks clean. It reports false for a cut.
func (e *ending) decideTail() (step, bool) {
	switch {
	case e.inReplay, e.knowsEnd && e.way == noWay && !e.lastTail:
		return 0, false
	case e.way == noWay && !e.needsEndMark:
		return finishWithTail, true
	case e.tail < sse.PlausibleTail:
		return 0, false
	case e.sameTail && (e.lastTail || !e.needsEndMark):
		return finishWithTail, true
	case e.lastTail && (e.end == terminalMark || e.way != safeWay):
		return finishWithTail, true
	case e.lastTail && e.tail == sse.WholeTail:
		return confirm, true
	}
	return 0, false
}
