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
	finishWithWithheld              // the events that were held back in doubt, then io.EOF
	fail                            // an *Error
	reconnect                       // ask for the rest
	probe                           // the same, but take a refusal or an empty answer for the end
	confirm                         // ask once for a last event that lacks its blank line, and settle for the tail
	retry                           // make another attempt
	adopt                           // read on from the new connection
)

// An action is a step, and what the body needs to take it.
type action struct {
	step      step
	problem   *problem // for fail
	cause     error    // for the steps that make an attempt: what went wrong before
	saved     []byte   // for finishWithSavedTail and finishWithWithheld
	confirmed bool     // the server has answered that the stream is over
}

// recovery decides every end, reconnect, probe and failure of a stream. It is told
// what has happened, and returns an action. It does no I/O.
type recovery struct {
	policy *Policy
	// Where the stream stood when the current connection opened.
	cursor    string
	delivered int64
	resumed   bool // it is not the first
	pending   pending
}

// pending is what one connection leaves open for the next. It lapses as soon as
// something new has come.
type pending struct {
	step             step // why the connection was opened: reconnect, probe or confirm
	lostPartialEvent bool
	tailSum          replay.Checksum // of the unfinished block in which the connection before ended cleanly
	savedTail        []byte          // that block itself, under confirm
	withheld         []byte          // all that a connection sent before it broke; see onOpening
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

// connected notes where the stream stands as a resumed connection opens.
func (r *recovery) connected(s *snapshot) {
	r.resumed = true
	r.pending.withheld = nil
	r.cursor = s.cursor
	r.delivered = s.delivered()
}

// onOpening takes what a lookahead found and read, and reports whether the greeting
// is to be dropped as a repeat. If the connection broke too early to tell, it is: a
// server that reports its state will do so again. Should it answer 204 instead, the
// state is delivered after all.
func (r *recovery) onOpening(found opening, read []byte, s *snapshot) (isRepeat bool) {
	if found == breaksInGreeting || (found == closesAfterGreeting && s.lacksEndMark()) {
		r.pending.withheld = read
		return true
	}
	return found == opensFromStart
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

// lasted is false after Policy.EventTimeout, or a server that is stuck would be asked for ever.
func lasted(d *disconnect, s *snapshot) bool {
	return d.uptime >= longUptime && !s.inReplay && !errors.Is(d.err, errNoEvents)
}

// hasHadAll reports whether a connection that is still open has nothing more to give.
func (r *recovery) hasHadAll(end endMark, rules *Rules) bool {
	return end == terminalMark && rules.EndAtTerminal && r.resumed
}

// onDisconnect takes the end of a connection, whose whole events have all been handed over.
func (r *recovery) onDisconnect(d *disconnect, s *snapshot) action {
	before := r.stillPending(s)
	if before.step == confirm {
		return action{step: finishWithSavedTail, saved: before.savedTail}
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

		end:          s.end,
		needsEndMark: s.needsEndMark,
		knowsEnd:     s.rules.MayEnd != nil,
		onClose:      s.rules.Close,

		way:              d.way(),
		inReplay:         s.inReplay,
		lostPartialEvent: before.lostPartialEvent && !lasted(d, s) && !s.rules.AllowGaps,
		// A greeting that differs each time is new each time, so that counts only once.
		emptyProbe: r.pending.step == probe && !lasted(d, s) && (!r.broughtNews(s) || d.attempts > 1),
	}
	a := action{step: e.decide(), cause: causeOf(d, &e)}

	// A cut in a replay says nothing of what the server has beyond it.
	lostNow := d.tail.IsEvent() && !s.inReplay && string(d.tail.ID) != s.cursor
	r.pending = pending{step: a.step, lostPartialEvent: before.lostPartialEvent || lostNow, tailSum: tailSum, withheld: before.withheld}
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
	case e.needsEndMark && e.end < mayEndMark:
		return errNoEndMark
	case !e.closed() || e.inReplay:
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
		return action{step: finishWithSavedTail, saved: r.pending.savedTail}
	case a.kind == gotTransient:
		return action{step: retry, cause: a.problem.cause}
	case a.kind == gotNoContent:
		return r.onNoContent(s)
	case r.pending.step != probe:
	case a.kind == gotDeclined:
		return action{step: finish}
	case a.kind == gotDenied:
		cause := fmt.Errorf("%w, and when asked whether that was the end %w", errClosed, a.problem.cause)
		return action{step: fail, problem: &problem{ErrRejected, cause, failure.CloseEnd}}
	}
	return action{step: fail, problem: a.problem}
}

func (r *recovery) onNoContent(s *snapshot) action {
	var cause error = statusError(http.StatusNoContent)
	switch {
	case r.policy.NoContent == NoContentRetry:
		return action{step: retry, cause: cause}
	case r.policy.NoContent == NoContentFail:
	case s.lacksEndMark():
		cause = fmt.Errorf("%w before the terminal event", cause)
	case r.pending.withheld != nil:
		return action{step: finishWithWithheld, saved: r.pending.withheld, confirmed: true}
	default:
		return action{step: finish, confirmed: true}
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
		return action{step: fail, problem: tooLarge(r.policy.MaxEventSize)}
	case pending.step == probe:
		return action{step: finish}
	case pending.step == confirm:
		return action{step: finishWithSavedTail, saved: pending.savedTail}
	}
	return action{step: fail, problem: &problem{ErrRestarted, errConflict, failure.AllowGaps}}
}
