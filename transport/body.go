package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/sse"
)

// confirmTime bounds the second look at a last event that lacks its blank line.
const confirmTime = 2 * time.Second

// body is a stream as the caller sees it: whole events, from any number of
// connections. It moves bytes and facts between its parts, and decides nothing
// itself. All its work happens inside Read; only Close may run beside that.
type body struct {
	session
	framer   framer
	pass     *passthrough // set for a stream that passes by the framer
	progress progress
	recovery recovery
	route    route
	err      error // how the stream ends; returned once the ready bytes are out
}

// resumeStream wraps an event stream that is no relay's.
func resumeStream(c call, m matcher, resp *http.Response) *body {
	b := new(body)
	b.init(c)
	b.framer.limit = c.policy.MaxEventSize
	b.route = newRoute(&b.call, cmp.Or(m.expected(), m.rules), resp)
	b.progress = newProgress(&b.call, m, &b.route)
	b.recovery = recovery{policy: c.policy, cursor: string(b.progress.cursor.value)}
	b.judge, b.trail = &b.progress.judge, &b.progress.trail
	b.reporter.delivered(&b.progress)
	b.wrap(resp, b)
	return b
}

// Read hands out whole events, and reconnects when it must.
func (b *body) Read(p []byte) (int, error) {
	if !b.claim.isTaken() && !b.begin() { // isTaken only saves the call of begin
		return b.conn.body.Read(p)
	}
	for {
		b.checkCaller()
		if b.err != nil && !b.framer.hasBlocks() {
			b.framer.discard()
			b.finish(b.err)
			return 0, b.err
		}
		if len(p) == 0 {
			return 0, nil
		}
		var n int
		if b.framer.hasReady() {
			n = b.framer.handOver(p)
		} else {
			n = b.advance(p)
		}
		if !b.framer.hasReady() {
			b.reporter.delivered(&b.progress)
		}
		if n > 0 {
			return n, nil
		}
	}
}

// checkCaller ends a stream that the caller has given up on, unless it has had all of it.
func (b *body) checkCaller() {
	if b.err != nil && !b.framer.hasBlocks() {
		return
	}
	if err := b.left(); err != nil {
		b.framer.discard()
		b.err = err
	}
}

// advance does the next thing that the stream needs, and returns the bytes put in p, if any.
func (b *body) advance(p []byte) int {
	b.conn.sawWork(b.progress.counts.signsOfWork())
	switch {
	case b.framer.hasBlocks():
		return b.frame(p)
	case b.pass == nil && !b.needsFraming():
		b.pass = newPassthrough(&b.progress)
		b.pass.see(b.framer.release(), &b.progress)
	case b.conn.ended(), b.recovery.hasHadAll(b.progress.end, b.progress.matcher.rules):
		b.disconnected()
	case b.pass != nil:
		return b.passOn(p)
	default:
		return b.frame(p)
	}
	return 0
}

// needsFraming reports whether anything is gained by holding back half an event.
func (b *body) needsFraming() bool {
	rules := b.progress.matcher.rules
	return b.progress.awaitsEndMark() || rules.MayEnd != nil || b.progress.needsEachCursor() || b.route.exists(rules)
}

func (b *body) frame(p []byte) int {
	n, err := b.framer.read(p, b.conn, &b.progress)
	if err != nil {
		b.endAtBadBlock(err)
	}
	return n
}

// endAtBadBlock takes an error of the framer's.
func (b *body) endAtBadBlock(err error) {
	if b.progress.falseEnd {
		b.end(action{step: fail, problem: &problem{sentinel: ErrNotResumable, cause: errFalseEnd}})
		return
	}
	b.end(b.recovery.onBadBlock(err, b.progress.snapshot()))
}

// passOn hands over bytes as they come, up to an event that shows the stream to need framing.
func (b *body) passOn(p []byte) int {
	n := b.conn.read(p)
	seen := b.pass.see(p[:n], &b.progress)
	if b.needsFraming() {
		b.pass = nil
		b.framer.load(p[seen:n])
		return seen
	}
	b.pass.see(p[seen:n], &b.progress)
	return n
}

// disconnected leaves the stream ended, or with a new connection.
func (b *body) disconnected() {
	_ = b.conn.close() // it has ended already
	d := disconnect{err: b.conn.err, uptime: time.Since(b.conn.opened), tail: b.framer.tail()}
	d.shape = sse.ShapeOf(&d.tail, b.conn.delimited)
	if d.clean() && b.progress.seeTail(&d.tail, d.shape) {
		b.progress.followRules()
	}
	if errors.Is(d.err, errNoEvents) && d.shape <= sse.CommentTail && b.progress.end == mayEndMark {
		d.err = io.EOF // the server may stop here, and has, though it keeps the connection
	}
	now := b.progress.snapshot()
	d.lastTail = d.tailLooksFinished() && isLastEvent(&d.tail, now.rules)
	if now.end != terminalMark {
		d.next, d.obstacle = b.route.plan(now)
	}
	if d.next == nil && b.call.followsFeed(now.rules) {
		now.needsEndMark = true // a close that cannot be followed up must not pass for the end
	}
	if b.recovery.madeProgress(&d, now) {
		b.retrier.reset()
	}
	d.attempts = b.retrier.attempts

	switch a := b.recovery.onDisconnect(&d, now); a.step {
	case reconnect, probe, confirm:
		b.reconnect(d.next, a)
	default:
		if a.step == fail && d.tail.Kind == sse.Text && d.tailLooksFinished() {
			_ = b.framer.acceptTail(&b.progress) // it may be the server's reason; text is never a conflict
		}
		b.end(a)
	}
}

// reconnect makes attempts until one gives a connection, or the stream has ended.
func (b *body) reconnect(next *resumption, why action) {
	b.framer.discard()
	b.route.commit(next)
	if next.byLocation {
		b.progress.useIDs()
	}
	b.reporter.disconnected(why.step)

	now := b.progress.snapshot()
	o := outage{
		backoff:   newBackoff(b.call.policy, now.rules, defaultDelay),
		probe:     why.step != reconnect,
		immediate: why.step == confirm,
		cursor:    now.cursor,
		cause:     why.cause,
	}
	if retry, ok := b.framer.retry(); ok {
		o.backoff = o.backoff.withRetry(retry)
	}
	var got answer
	var a action
	err := b.retrier.run(&o, func(ctx context.Context, cancel context.CancelFunc) bool {
		if why.step == confirm {
			cancel = cancelAfter(confirmTime, cancel)
		}
		retire := errors.Is(o.cause, errIdle) && b.conn.resp.ProtoMajor == 2
		got = b.dialer.ask(ctx, cancel, next, now.rules, retire)
		o.refused = got.refusal.response()
		got.kind = b.retrier.weigh(got.kind, o.refused)
		a = b.recovery.onAnswer(got, now)
		b.retrier.noteRefusal(got.refusal)
		o.cause = a.cause
		return a.step == retry
	})
	if err != nil {
		a = b.recovery.onAnswer(answer{kind: gotFatal, problem: b.retrier.exhausted(&o, err)}, now)
	}

	switch left := b.caller.err(); {
	case a.step == adopt:
		b.adopt(got.conn, now)
	case left != nil:
		b.err = left
	default:
		b.end(a)
	}
}

// adopt makes conn the stream's connection.
func (b *body) adopt(conn *connection, now *snapshot) {
	if b.err = b.switchTo(conn); b.err != nil {
		return
	}
	b.recovery.connected(now)
	if b.framer.begun || now.duplicates > 0 { // or else there is nothing to repeat
		fromStart := false
		if b.progress.mayOpenWithState() {
			found, read := conn.lookAhead(&b.progress.filter)
			fromStart = b.recovery.onOpening(found, read, now)
		}
		b.progress.resumed(fromStart)
	}
	b.framer.restart()
}

// end takes a step that ends the stream.
func (b *body) end(a action) {
	if a.confirmed {
		b.reporter.confirm()
	}
	b.err = io.EOF
	switch a.step {
	case fail:
		now := b.progress.snapshot()
		b.err = &Error{
			Cursor: now.cursor, Events: now.events, Attempts: b.retrier.attempts,
			Response: b.retrier.refusal.response(), Err: a.problem.explain(b.call.req),
		}
	case finishWithWithheld:
		b.framer.reread(a.saved)
		b.progress.resumed(false)
	case finishWithSavedTail:
		b.framer.restoreTail(a.saved)
		b.progress.endReplay()
		fallthrough
	case finishWithTail:
		if err := b.framer.acceptTail(&b.progress); err != nil {
			b.endAtBadBlock(err)
		}
	default:
	}
}
