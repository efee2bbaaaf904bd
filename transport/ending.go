package transport

import "github.com/stitch/stitch/internal/sse"

// An ending is how a connection ended, and what the stream knew then.
type ending struct {
	clean    bool // the read gave io.EOF
	tail     sse.Shape
	lastTail bool // by its content, the tail is the stream's last event
	sameTail bool // the connection before ended cleanly in the same tail

	terminal, mayEnd, saidDone bool
	hasTerminal                bool
	onClose                    CloseAction

	resumable bool
	canProbe  bool // resumable, by a GET, from a cursor
	// owed says that the server is known to have more: it broke off in a replay,
	// or has yet to make good the half event that it began.
	owed     bool
	midway   bool // it broke off in a replay
	idleLook bool // a probe that did not last, and brought nothing new or, again, no progress
}

// A step is what to do about an ending.
type step uint8

const (
	finish         step = iota // io.EOF
	finishWithTail             // the tail, then io.EOF
	fail                       // ErrNotResumable
	reconnect
	probe   // reconnect, but take a refusal or an empty answer for the end
	confirm // ask once for a last event that lacks its blank line, and settle for the tail
)

// decide is the table under "When a connection ends" in docs/behaviour.md. The
// caller has dealt with its first row, a stream that the caller stopped.
func decide(e ending) step {
	if e.clean && e.tail > sse.CommentTail {
		if s, ok := decideTail(e); ok {
			return s
		}
	}
	closed := e.clean && e.tail <= sse.CommentTail
	end := finish
	if closed {
		end = finishWithTail // nothing, or an unfinished comment
	}

	dropped := !closed || e.hasTerminal || e.midway
	switch {
	case e.terminal, closed && e.mayEnd:
		return end
	case dropped && e.resumable:
		return reconnect
	case dropped:
		return fail
	case !e.resumable, e.onClose == CloseEnd:
		return end
	case e.onClose == CloseReconnect:
		return reconnect
	case e.saidDone:
		return end
	case e.owed:
		return reconnect
	case e.canProbe && !e.idleLook:
		return probe
	}
	return end
}

// decideTail tells a server that left the blank line off its last event from a
// cut that looks clean. It reports false for a cut.
func decideTail(e ending) (step, bool) {
	credible := e.tail >= sse.PlausibleTail && !e.midway
	switch {
	case !e.resumable && !e.hasTerminal && !e.midway:
		return finishWithTail, true
	case !credible:
		return 0, false
	case e.sameTail && (e.lastTail || !e.hasTerminal):
		return finishWithTail, true
	case e.lastTail && (e.terminal || !e.canProbe):
		return finishWithTail, true
	case e.lastTail && e.tail == sse.WholeTail:
		return confirm, true
	}
	return 0, false
}
