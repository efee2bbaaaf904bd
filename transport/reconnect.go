package transport

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/failure"
)

// confirmTime bounds the second look at a last event that lacks its blank line.
const confirmTime = 2 * time.Second

// reconnect makes attempts until one gives a connection, or the stream has ended.
func (b *body) reconnect(next *resumption, cause error) {
	o := &b.outage
	b.mu.Lock()
	b.shown.downSince = time.Now()
	b.mu.Unlock()

	j := judgement{outcome: tryAgain, err: cause}
	for j.outcome == tryAgain {
		if o.attempts >= b.policy.MaxAttempts {
			j = giveUp(ErrExhausted, fmt.Errorf("%d made no progress; the last: %w", o.attempts, j.err),
				failure.MaxAttempts)
			break
		}
		j = b.attempt(next, j)
		if j.refusal != nil {
			o.refusal = j.refusal
		}
		if err := b.stopped(); err != nil {
			if j.conn != nil {
				_ = j.conn.close()
			}
			b.err = err
			return
		}
		if o.reason == confirm {
			break
		}
	}

	switch {
	case j.outcome == connected:
		b.adopt(j.conn)
	case o.reason == confirm:
		b.settleForSpare()
	case j.outcome == over, o.reason == probe && j.mayMeanOver:
		b.err = io.EOF
	default:
		b.fail(j.failure)
	}
}

// attempt waits its turn and asks once. before is what came of the attempt before.
func (b *body) attempt(next *resumption, before judgement) judgement {
	o := &b.outage
	ctx, cancel := context.WithCancel(b.req.Context())
	b.mu.Lock()
	b.interrupt = cancel
	b.mu.Unlock()
	if b.closed.Load() {
		cancel()
		return judgement{outcome: over}
	}

	o.attempts++
	var wait time.Duration
	if o.reason != confirm {
		at := pace{attempt: o.attempts, refusal: before.refusal.response()}
		at.retry, at.hasRetry = b.scanner.Retry()
		wait = b.policy.wait(b.rules, at)
	}
	b.reportAttempt(Attempt{Number: o.attempts, Cause: before.err, Wait: wait, Cursor: next.state.Cursor})
	if err := b.policy.pause(wait, func(d time.Duration) bool { return sleep(ctx, b.req, d) }); err != nil {
		cancel()
		o.attempts--
		return giveUp(ErrExhausted, fmt.Errorf("%w; %w", err, before.err), failure.Limiter)
	}

	release := cancel
	if o.reason == confirm {
		timer := time.AfterFunc(confirmTime, cancel)
		release = func() { timer.Stop(); cancel() }
	}
	suspect := errors.Is(before.err, errIdle) && b.conn.resp.ProtoMajor == 2
	resp, err := b.dialer.dial(ctx, next.req, suspect)
	return b.judge(resp, err, next.state, release)
}

// adopt makes conn the stream's connection.
func (b *body) adopt(conn *connection) {
	b.mu.Lock()
	b.conn, b.interrupt = conn, nil
	b.shown.reconnects++
	b.shown.downtime += time.Since(b.shown.downSince)
	b.shown.downSince = time.Time{}
	b.mu.Unlock()
	if b.closed.Load() {
		_ = conn.close() // Close may have seen the connection before this one
	}

	s := &b.stream
	b.connErr = nil
	b.outage.cursor, b.outage.news = string(s.cursor), s.news
	if s.begun { // or else there is nothing to repeat
		s.history.Resume(len(s.cursor) > 0, s.events)
	}
	if b.scanner.Restart() && !s.dropped {
		// Without its LF, a reader that splits at LF alone would join two lines.
		b.held.Add([]byte{'\n'})
		b.held.MarkReady(1)
	}
}

// prepare lets the user edit a request that stays in the origin.
func (c *call) prepare(req *http.Request) error {
	if c.policy.Prepare == nil {
		return nil
	}
	err := c.policy.Prepare(req)
	if err != nil && req.Body != nil {
		_ = req.Body.Close() // no transport will
	}
	return err
}
