package resume

import (
	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/protocol"
)

// A step is what to do about a connection that has ended.
type step uint8

const (
	finish         step = iota // the stream is complete
	finishWithTail             // and the connection's unfinished block is its last
	fail
	askAgain
	probe   // ask again, but take a refusal or an empty answer for the end
	confirm // ask once for a last event that lacks its blank line, and settle for the tail
)

// resumability says how the rest of a stream could be asked for.
type resumability uint8

const (
	none       resumability = iota
	resend                  // there is a request to make
	idempotent              // and it is a GET from a cursor, which may be made just to look
)

// facts are all that decide looks at.
type facts struct {
	completion.Ending
	way     resumability
	onClose protocol.CloseAction
	isFeed  bool // so a close that cannot be followed up must not pass for the end

	terminated, saidDone bool
	wholeTail            bool // the tail stops after a line, a JSON object or [DONE]
	trustsTail           bool // it is the same as the connection before ended in, or asking again is a risk
	lostPartialEvent     bool // the server began an event that has not come since
	emptyProbe           bool // it was a probe, did not last, and brought nothing new or, again, no progress
}

// decide returns the step of the first case that fits.
func (f *facts) decide() step {
	switch f.Verdict {
	case completion.Whole:
		return finish
	case completion.LastInTail:
		switch {
		case f.terminated, f.way != idempotent, f.trustsTail:
			return finishWithTail
		case f.wholeTail:
			return confirm
		}
	case completion.ClosedInTail:
		if f.trustsTail || (f.way == none && f.Acceptable && !f.isFeed) {
			return finishWithTail
		}
	case completion.Closed:
		return f.decideClose()
	default:
	}
	if f.way == none {
		return fail
	}
	return askAgain
}

// decideClose is for a clean end between events, which SSE does not tell from the stream's end.
func (f *facts) decideClose() step {
	switch {
	case f.way == none && f.isFeed:
		return fail
	case f.way == none, f.onClose == protocol.CloseEnd:
		return finish
	case f.onClose == protocol.CloseReconnect:
		return askAgain
	case f.saidDone:
		return finish
	case f.lostPartialEvent:
		return askAgain
	case f.way == idempotent && !f.emptyProbe:
		return probe
	}
	return finish
}
