package transport

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// longUptime is how long a connection must last to count as progress by itself.
const longUptime = 10 * time.Second

// A step is what to do next about a stream.
type step uint8

const (
	finish              step = iota // io.EOF
	finishWithTail                  // the connection's unfinished block, then io.EOF
	finishWithSavedTail             // that of the connection before, then io.EOF
	fail                            // an *Error
	reconnect                       // ask for the rest
	probe                           // the same, but take a refusal or an empty answer for the end
	confirm                         // ask once for a last event that lacks its blank line, and settle for the tail
	retry                           // make another attempt
	adopt                           // read on from the new connection
)

// An action is a step, and what the body needs to take it.
type action struct {
	step    step
	problem *problem // for fail
	cause   error    // for the steps that make an attempt: what went wrong before
	tail    []byte   // for finishWithSavedTail
}

// recovery decides every end, reconnect, probe and failure of a stream. It is told
// what has happened, and returns an action. It does no I/O.
type recovery struct {
	policy *Policy
	// Where the stream stood when the current connection opened.
	cursor    string
	delivered int64
	pending   pending
}

// pending is what one connection leaves open for the next. It lapses as soon as
// something new has come.
type pending struct {
	step             step // why the connection was opened: reconnect, probe or confirm
	lostPartialEvent bool
	tailSum          replay.Checksum // of the unfinished block in which the connection before ended cleanly
	savedTail        []byte          // that block itself, under confirm
}

// A disconnect is how a connection ended.
type disconnect struct {
	err      error
	uptime   time.Duration
	tail     sse.Block
	shape    sse.Shape
	lastTail bool // the tail looks finished, and would be the stream's last event
	attempts int  // in a row without progress, this connection's included

	// Unless the terminal event has come, one of these is set.
	next     *resumption
	obstacle *problem
}

func (d *disconnect) clean() bool { return d.err == io.EOF } //nolint:errorlint // only a bare EOF is a clean end

func (d *disconnect) tailLooksFinished() bool { return d.clean() && d.shape >= sse.PlausibleTail }

func (d *disconnect) way() way {
	switch {
	case d.next == nil:
		return noWay
	case request.IsGET(d.next.req) && d.next.state.Cursor != "":
		return safeWay
	}
	return someWay
}

// connected notes where the stream stands as a connection opens.
func (r *recovery) connected(s *snapshot) {
	r.cursor = s.cursor
	r.delivered = s.delivered()
}

func (r *recovery) broughtNews(s *snapshot) bool {
	return s.delivered() != r.delivered || s.cursor != r.cursor
}

func (r *recovery) stillPending(s *snapshot) pending {
	if r.broughtNews(s) {
		return pending{}
	}
	return r.pending
}

// madeProgress reports whether the current connection has earned a fresh count of attempts.
func (r *recovery) madeProgress(d *disconnect, s *snapshot) bool {
	return lasted(d, s) || s.cursor != r.cursor || (s.rules.AllowGaps && r.broughtNews(s))
}

func lasted(d *disconnect, s *snapshot) bool { return d.uptime >= longUptime && !s.inReplay }

// onDisconnect takes the end of a connection, whose whole events have all been handed over.
func (r *recovery) onDisconnect(d *disconnect, s *snapshot) action {
	before := r.stillPending(s)
	if before.step == confirm {
		return action{step: finishWithSavedTail, tail: before.savedTail}
	}
	var tailSum replay.Checksum
	if d.tailLooksFinished() {
		tailSum = replay.Hash(d.tail.Raw)
	}
	e := ending{
		clean:    d.clean(),
		tail:     d.shape,
		lastTail: d.lastTail,
		sameTail: d.tailLooksFinished() && tailSum == before.tailSum,

		mark:        s.end,
		hasTerminal: s.rules.Terminal != nil,
		onClose:     s.rules.Close,

		way:              d.way(),
		inReplay:         s.inReplay,
		lostPartialEvent: before.lostPartialEvent && !lasted(d, s) && !s.rules.AllowGaps,
		// A greeting that differs each time is new each time, so that counts only once.
		emptyProbe: r.pending.step == probe && !lasted(d, s) && (!r.broughtNews(s) || d.attempts > 1),
	}
	a := action{step: e.decide(), cause: causeOf(d, &e)}

	// A cut in a replay says nothing of what the server has beyond it.
	lostNow := d.tail.IsEvent() && !s.inReplay && string(d.tail.ID) != s.cursor
	r.pending = pending{step: a.step, lostPartialEvent: before.lostPartialEvent || lostNow, tailSum: tailSum}
	switch a.step {
	case confirm:
		r.pending.savedTail = bytes.Clone(d.tail.Raw)
	case fail:
		a.problem = d.obstacle.after(a.cause)
	default:
	}
	return a
}

func causeOf(d *disconnect, e *ending) error {
	switch {
	case !e.clean:
		return d.err
	case e.dropped():
		return errCut
	}
	return errClosed
}

// onAnswer takes what came of an attempt. The rows are those of "Answers to a
// reconnect" in docs/behaviour.md.
func (r *recovery) onAnswer(a answer, s *snapshot) action {
	switch {
	case a.kind == gotStream:
		return action{step: adopt}
	case r.pending.step == confirm:
		return action{step: finishWithSavedTail, tail: r.pending.savedTail}
	case a.kind == gotTransient:
		return action{step: retry, cause: a.problem.cause}
	case a.kind == gotNoContent:
		return r.onNoContent(s)
	case a.kind == gotDeclined && r.pending.step == probe:
		return action{step: finish}
	}
	return action{step: fail, problem: a.problem}
}

func (r *recovery) onNoContent(s *snapshot) action {
	var cause error = statusError(http.StatusNoContent)
	switch {
	case r.policy.NoContent == NoContentRetry:
		return action{step: retry, cause: cause}
	case r.policy.NoContent == NoContentFail:
	case s.rules.Terminal != nil && s.end < mayEndMark:
		cause = fmt.Errorf("%w before the terminal event", cause)
	default:
		return action{step: finish}
	}
	return action{step: fail, problem: &problem{ErrRejected, cause, failure.NoContent}}
}

// onBadBlock takes an error of the framer's.
func (r *recovery) onBadBlock(err error, s *snapshot) action {
	oversize := errors.Is(err, errOversize)
	switch pending := r.stillPending(s); {
	case oversize && s.end == terminalMark:
		return action{step: finish}
	case oversize:
		cause := fmt.Errorf("over %d bytes", r.policy.MaxEventSize)
		return action{step: fail, problem: &problem{ErrEventTooLarge, cause, failure.MaxEventSize}}
	case pending.step == probe:
		return action{step: finish}
	case pending.step == confirm:
		return action{step: finishWithSavedTail, tail: pending.savedTail}
	}
	return action{step: fail, problem: &problem{ErrRestarted, errConflict, failure.AllowGaps}}
}
