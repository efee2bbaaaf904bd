package resume

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// A resumed connection is read this far ahead, for this long at most, to see how it opens.
const (
	lookaheadSize = 1 << 20
	lookaheadTime = time.Second
)

// Options are what a Resumer needs besides its session and tracker.
type Options struct {
	// Opening is the request that was sent in place of the caller's, or nil.
	Opening *http.Request
	// Endless and NoRerun are the policy's, and hold for a GET.
	Endless, NoRerun bool
	// On204 is Transient or Fatal, unless a 204 is the end.
	On204 reconnect.Kind
}

// A Resumer is the reconnect.Resumer of a stream that is no relay's.
type Resumer struct {
	state
	session *reconnect.Session
	// mediaType is the first response's, which may be a wrong one for an event stream.
	mediaType string

	// The cursor, and the count of what had been delivered, when the connection opened:
	openedAt replay.Checksum
	hadThen  int64
	previous *previousConn // nil until a connection has ended
	planned  *resumption   // made during a silence, for the drop that follows it
}

// previousConn is what one connection leaves open for the next. It lapses as soon as
// something new has come.
type previousConn struct {
	step             step // why the next was opened
	wasDown          bool // the server was out of order before that, so a close was its death
	lostPartialEvent bool
	tailSum          replay.Checksum // of the unfinished block in which it ended cleanly
	tail             []byte          // that block itself, under confirm
	withheld         []byte          // all that it sent before it broke; see lookAhead
}

// New is for a session that has been started.
func New(session *reconnect.Session, tracker *completion.Tracker, o Options) *Resumer {
	req, first := session.Request(), session.Conn().Response
	isGET := request.IsGET(req)
	r := &Resumer{session: session, mediaType: sse.MediaTypeOf(first.Header)}
	r.route = route{
		header: first.Header, location: origin.ContentLocation(cmp.Or(o.Opening, req), first),
		attempts: session.MayAttempt(), noRerun: o.NoRerun && isGET, onlyWatched: tracker.OnlyWatches(),
		endless: o.Endless && isGET, on204: o.On204,
	}
	if o.Opening != nil {
		r.route.opening = session.Template(o.Opening, nil)
	}
	r.route.req = session.Template(req, first)
	if rules := tracker.Rules(); rules.Resume != nil || rules.Verify != nil {
		r.route.header = first.Header.Clone() // the caller may change its own
	}
	r.tracker, r.timesEvents = tracker, session.Silence.TimesEvents()
	r.start(req)
	if r.isFeed() && !r.rules().AllowGaps && r.cursor.start == "" {
		r.greeting = &greeting{silence: &session.Silence}
	}
	r.openedAt = replay.Hash(r.cursor.value)
	session.Silence.Learn(r, r.isFeed())
	return r
}

func (r *Resumer) isFeed() bool { return r.route.endless && r.rules().Close == protocol.CloseReconnect }

// plan asks the rules once for each place, since they may keep state.
func (r *Resumer) plan() *resumption {
	if at := r.place(); r.planned == nil || r.planned.at != at {
		r.planned = r.route.plan(at)
	}
	return r.planned
}

// CanResume implements reconnect.Stakes.
func (r *Resumer) CanResume() bool { return r.plan().obstacle == nil }

// KeepsPlace implements reconnect.Stakes. Rules that can say that a place is lost are
// for servers that forget theirs.
func (r *Resumer) KeepsPlace() bool {
	rules := r.rules()
	return len(r.cursor.value) > 0 && !rules.AllowGaps && rules.Expired == nil && rules.Verify == nil && r.CanResume()
}

// HasHadAll implements reconnect.Resumer. The first connection is the server's to end, as it is without Stitch.
func (r *Resumer) HasHadAll() bool {
	return (r.resumed && r.tracker.Terminated() && r.tracker.InForce().EndAtTerminal) || r.tracker.Foreign()
}

// Resume implements reconnect.Resumer.
func (r *Resumer) Resume(d *reconnect.Disconnect) reconnect.Outcome {
	news := r.Delivered() != r.hadThen || replay.Hash(r.cursor.value) != r.openedAt
	r.previous = cmp.Or(r.previous, new(previousConn))
	before := *r.previous
	if news {
		before = previousConn{}
	}
	problem := failure.AsProblem(d.Err)
	switch conflict := errors.Is(d.Err, errConflict); {
	case r.tracker.Foreign(), problem != nil && r.tracker.Unclaimed():
		return reconnect.Outcome{Foreign: true}
	case problem != nil && r.tracker.Terminated():
		return reconnect.Outcome{}
	case problem != nil:
		return reconnect.Outcome{Problem: problem}
	case conflict, before.step == confirm:
		return r.refuse(before, &failure.Problem{Sentinel: failure.ErrRestarted, Cause: errConflict, Remedy: failure.AllowGaps})
	}
	if r.showsText {
		r.Text++ // the caller has it, so it must not come again
	}

	if d.Clean() {
		r.greeting.closed()
	}
	f, p := r.gather(d, before, news)
	if f.Verdict == completion.Foreign {
		return reconnect.Outcome{Foreign: true}
	}
	step := f.decide()
	// A cut in a replay says nothing of what the server has beyond it.
	lostNow := d.Tail.IsEvent() && !r.filter.InReplay() && !bytes.Equal(d.Tail.ID, r.cursor.value)
	*r.previous = previousConn{step: step, lostPartialEvent: before.lostPartialEvent || lostNow, tailSum: tailSum(d), withheld: before.withheld}
	var o reconnect.Outcome
	switch step {
	case finish:
		o.KeepTail = d.Clean() && d.BetweenEvents() // an unfinished comment
	case finishWithTail:
		o.KeepTail = true
	case fail:
		o.Problem = p.obstacle.After(f.Cause)
		o.KeepTail = d.Tail.Kind == sse.Text && looksFinished(d) // it may be the server's reason
	default:
		if step == confirm {
			r.previous.tail = bytes.Clone(d.Tail.Raw)
		}
		o = r.askAgain(d, p, f.Cause)
	}
	return o
}

func looksFinished(d *reconnect.Disconnect) bool { return d.Clean() && d.Shape >= sse.PlausibleTail }

// tailSum is zero for a tail that could not be a stream's last event.
func tailSum(d *reconnect.Disconnect) replay.Checksum {
	if !looksFinished(d) {
		return 0
	}
	return replay.Hash(d.Tail.Raw)
}

// gather returns the facts of a connection's end, and credits it with any progress. Its
// plan is nil after the terminal event.
func (r *Resumer) gather(d *reconnect.Disconnect, before previousConn, news bool) (f facts, p *resumption) {
	inForce := r.tracker.InForce()
	f.Ending = r.tracker.End(&d.Disconnect)
	if r.tracker.InForce() != inForce {
		r.followRules()
	}
	rules, inReplay := r.rules(), r.filter.InReplay() || r.greeting.isAwaited()
	f.terminated, f.saidDone, f.onClose, f.isFeed = r.tracker.Terminated(), r.tracker.SaidDone(), rules.Close, r.isFeed()
	if inReplay && !f.terminated && f.Verdict != completion.Whole {
		f.Verdict = completion.Cut
		if errors.Is(f.Cause, failure.ErrClosed) {
			f.Cause = failure.ErrCut
		}
	}
	if !f.terminated {
		switch p, r.planned = r.plan(), nil; {
		case p.obstacle != nil:
		case request.IsGET(p.req) && p.cursor != "":
			f.way = idempotent
		default:
			f.way = resend
		}
	}
	lasted := !r.filter.InReplay() && r.session.Lasted(d)
	if lasted || replay.Hash(r.cursor.value) != r.openedAt || (rules.AllowGaps && news) {
		r.session.NoteProgress()
	}
	f.wholeTail = d.Shape == sse.WholeTail
	f.trustsTail = (looksFinished(d) && tailSum(d) == before.tailSum) ||
		(r.route.noRerun && f.wholeTail && (f.Verdict == completion.LastInTail || rules.Close == protocol.CloseEnd))
	f.lostPartialEvent = before.lostPartialEvent && !lasted && !rules.AllowGaps
	// A greeting that differs each time is new each time, so that counts only once.
	f.emptyProbe = r.previous.step == probe && !lasted && (!news || r.session.Attempts() > 1)
	return f, p
}

// refuse ends a stream whose new connection does not go on from the one before. That is
// a problem only if something is known to be missing.
func (r *Resumer) refuse(before previousConn, problem *failure.Problem) reconnect.Outcome {
	switch {
	case before.step == confirm:
		return r.settleFor(before.tail)
	case before.step == probe && !before.wasDown:
		return reconnect.Outcome{}
	}
	return reconnect.Outcome{Problem: problem}
}

// settleFor ends the stream with the tail of the connection before.
func (r *Resumer) settleFor(tail []byte) reconnect.Outcome {
	r.filter.Stop()
	*r.previous = previousConn{}
	return reconnect.Outcome{Reread: tail, KeepTail: true}
}

// askAgain makes attempts for the step in r.previous, and says what their result means for it.
func (r *Resumer) askAgain(d *reconnect.Disconnect, p *resumption, cause error) reconnect.Outcome {
	step := r.previous.step
	if r.route.usesLocation = p.byLocation; p.byLocation && r.cursor.lastID != nil {
		r.cursor.follow(nil, true) // the id field is the cursor from now on
	}
	o := d.Outage(cause, p.at.rules, r.route.header)
	o.Cursor, o.Request, o.Expect = p.cursor, p.req, r.expect
	switch step {
	case probe:
		o.Reason = reconnect.Probe
	case confirm:
		o.Reason = reconnect.Confirm
	default:
	}
	got := r.session.Reconnect(o)
	r.previous.wasDown = got.WasDown
	switch {
	case got.Kind == reconnect.Stream:
		return r.adopt()
	case step == confirm:
		return r.settleFor(r.previous.tail)
	case got.Kind == reconnect.NoContent:
		return r.onNoContent(cause)
	case step != probe:
	case got.Kind == reconnect.Rejected && !got.WasDown:
		return reconnect.Outcome{}
	case got.Kind == reconnect.Unauthorized:
		cause := fmt.Errorf("%w, and when asked whether that was the end %w", failure.ErrClosed, got.Problem.Cause)
		got.Problem = &failure.Problem{Sentinel: failure.ErrRejected, Cause: cause, Remedy: failure.CloseEnd}
	}
	return reconnect.Outcome{Problem: got.Problem}
}

var status204 = &failure.Problem{Sentinel: failure.ErrRejected, Cause: failure.Status(http.StatusNoContent), Remedy: failure.NoContent}

// expect knows a 204, and a 200 of the stream's own kind.
func (r *Resumer) expect(resp *http.Response) (got reconnect.Result) {
	ownTypes := sse.MediaType + "," + r.mediaType
	if r.tracker.Format() != frame.Events {
		ownTypes = cmp.Or(r.rules().MediaType, r.mediaType)
	}
	switch {
	case resp.StatusCode == http.StatusNoContent && r.route.on204 == reconnect.Transient:
		return reconnect.Failed(reconnect.Transient, status204)
	case resp.StatusCode == http.StatusNoContent:
		got.Kind = reconnect.NoContent
	case resp.StatusCode == http.StatusOK && sse.HasType(resp.Header.Get("Content-Type"), ownTypes):
		got.Kind = reconnect.Stream
	}
	return got
}

func (r *Resumer) onNoContent(cause error) reconnect.Outcome {
	switch {
	case r.route.on204 == reconnect.Fatal:
		return reconnect.Outcome{Problem: status204}
	case r.tracker.Incomplete():
		early := *status204
		early.Cause = fmt.Errorf("%w before the terminal event", early.Cause)
		return reconnect.Outcome{Problem: &early}
	case r.greeting.isAll() && len(r.greeting.events) > 0:
		return reconnect.Outcome{Problem: noCursor.After(cause)} // nothing has shown that they were no news
	case r.previous.withheld != nil:
		r.expectRepeats(false)
	}
	return reconnect.Outcome{Confirmed: true, Reread: r.previous.withheld}
}

// adopt makes ready for the session's new connection.
func (r *Resumer) adopt() reconnect.Outcome {
	conn := r.session.Conn()
	if r.tracker.Format() == frame.Events && !sse.IsStream(http.StatusOK, conn.Response.Header) && conn.Opening(nil, true) == sse.AsText {
		return r.refuse(*r.previous, &failure.Problem{Sentinel: failure.ErrRejected, Cause: failure.Status(http.StatusOK)})
	}
	r.resumed, r.openedAt, r.hadThen, r.previous.withheld = true, replay.Hash(r.cursor.value), r.Delivered(), nil
	r.greeting.await()
	if r.begun { // or else there is nothing to repeat
		mayOpenWithState := r.filter.OpenedWithState() && r.cursor.isID() && len(r.cursor.value) > 0 && !r.rules().AllowGaps
		r.expectRepeats(mayOpenWithState && r.lookAhead(conn))
	}
	return reconnect.Outcome{Resumed: true}
}

var errPastGreeting = errors.New("a block that is not the greeting's has come")

// lookAhead reads a resumed connection past the stream's greeting, and reports whether that is
// a repeat. A server that repeats its whole stream, and one that reports its current state,
// can open with the very same event. Only what follows tells them apart.
//
// If the connection breaks too early to tell, it is a repeat: a server that reports its state
// will do so again. Should it answer 204 instead, the state is delivered after all.
func (r *Resumer) lookAhead(conn *reconnect.Conn) (isRepeat bool) {
	framer := frame.New(frame.Events, 0)
	pastGreeting := func(b *sse.Block) error {
		if r.filter.FitsGreeting(b) {
			return nil
		}
		isRepeat = r.filter.IsFirstKey(b.ID)
		return errPastGreeting
	}
	data, _ := conn.Peeked()
	for deadline, more := time.Now().Add(lookaheadTime), true; more; data, more = conn.Peek(lookaheadSize, deadline) {
		if framer.Feed(data, pastGreeting) != nil {
			return isRepeat
		}
	}
	read, err := conn.Peeked()
	if err == nil || (err == io.EOF && !r.tracker.Incomplete()) { //nolint:errorlint // only a bare EOF is a clean end
		return false
	}
	r.previous.withheld = read
	return true
}
