package transport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// A link gets the rest of a relay's answer, of events or of bytes. It is "Resuming"
// in docs/wire.md. The relay knows what is missing, so nothing here is a guess.
type link struct {
	session  *session
	location location
	// mark names the header that has this kind of answer's places, and mediaType is
	// its type. Both are empty while the run has no headers.
	mark, mediaType string
	header          http.Header   // the first response's, for State
	heartbeat       time.Duration // the latest marked answer's, or zero
	opened          int64         // the place at which the connection began
}

// attach takes the marked response that the session has wrapped.
func (l *link) attach(s *session, at location, mark string, from int64) {
	resp := s.first
	*l = link{session: s, location: at, mark: mark, mediaType: mediaTypeOf(resp), header: resp.Header, opened: from}
	l.hear(resp)
	s.conn.idle = shortest(s.conn.idle, l.silence())
	s.stopper = newStopper(s, &l.location, resp)
}

// hear notes the heartbeat that a marked answer promises.
func (l *link) hear(resp *http.Response) {
	const longest = 24 * 60 * 60 // so that it cannot overflow
	l.heartbeat = 0
	if seconds, ok := wire.ParseCount(resp.Header.Get(wire.HeartbeatHeader)); ok {
		l.heartbeat = time.Duration(min(seconds, longest)) * time.Second
	}
}

// silence returns how long the relay may say nothing, or zero.
func (l *link) silence() time.Duration { return l.heartbeat * 5 / 2 }

// A gap is an ended connection, as its reader sees it.
type gap struct {
	after int64 // the events, or bytes, that the reader has
	cause error // errClosed if nothing is known to be missing
	rules *Rules
	retry time.Duration // the stream's retry field, if hasRetry
	// hasRetry is apart from retry, since zero is a value.
	hasRetry bool
}

// resume gives the session a connection that goes on from the gap, and returns nil. Or it
// returns how the answer ends: io.EOF by the relay's word, an *Error, or the caller's own error.
func (l *link) resume(g gap) error {
	s := l.session
	_ = s.conn.close() // it has ended already
	isProbe := errors.Is(g.cause, errClosed)
	switch off := s.call.policy.MaxAttempts < 0; {
	case off && isProbe:
		return io.EOF
	case off:
		return l.partial(notResumable("attempts are turned off", failure.MaxAttempts).after(g.cause))
	case isProbe:
		s.reporter.disconnected(probe)
	default:
		s.reporter.disconnected(reconnect)
	}
	if g.after != l.opened || s.conn.lasted() {
		s.retrier.reset()
	}
	l.opened = g.after

	got := l.ask(g)
	switch left := s.caller.err(); {
	case got.kind == gotStream:
		got.conn.idle = shortest(got.conn.idle, l.silence())
		return s.switchTo(got.conn)
	case left != nil:
		return left
	case got.kind == gotNoContent:
		s.reporter.confirm()
		return io.EOF
	}
	return l.partial(got.problem)
}

// ask makes attempts until one brings the rest, the end, or a final failure.
func (l *link) ask(g gap) (got answer) {
	s := l.session
	policy := s.call.policy
	at := wire.Place{Stream: l.location.stream, After: g.after}
	o := outage{backoff: newBackoff(policy, g.rules, minBackoff), patient: true, probe: errors.Is(g.cause, errClosed), cursor: at.String(), cause: g.cause}
	if g.hasRetry {
		o.backoff = o.backoff.withRetry(g.retry)
	}
	// The work goes on without us, so only a user's own Delay holds the first attempt up.
	o.immediate = s.retrier.attempts == 0 && (o.probe || g.hasRetry || policy.Delay <= 0)
	for {
		var asked time.Time
		err := s.retrier.run(&o, func(ctx context.Context, cancel context.CancelFunc) bool {
			asked = time.Now()
			got = l.attempt(ctx, cancel, at, g.rules, errors.Is(o.cause, errIdle))
			o.refused = got.refusal.response()
			got.kind = s.retrier.weigh(got.kind, o.refused)
			s.retrier.noteRefusal(got.refusal)
			if got.problem != nil {
				o.cause = got.problem.cause
			}
			return got.kind == gotTransient
		})
		if err != nil {
			return answer{kind: gotFatal, problem: s.retrier.exhausted(&o, err)}
		}
		if got.kind != gotNotYet {
			return got
		}
		s.retrier.reset()
		s.caller.sleep(s.call.req.Context(), minBackoff-time.Since(asked)) // run finds out if the caller has left
		o.cause, o.refused, o.immediate = errNotYet, nil, true
	}
}

// attempt makes one request for what follows a place.
func (l *link) attempt(ctx context.Context, cancel context.CancelFunc, at wire.Place, rules *Rules, timedOut bool) answer {
	s := l.session
	req := l.location.request(ctx, http.MethodGet)
	req.URL = wire.WithAfter(req.URL, at.After)
	if l.mark == wire.MarkHeader {
		req.Header.Set(request.CursorHeader, at.String())
	}
	s.dialer.silence = l.silence()
	if l.mark != "" { // the user's timeouts are not for a model that has yet to send its headers
		s.dialer.silence = shortest(s.dialer.silence, s.call.policy.silenceLimit())
	}
	retire := timedOut && s.conn != nil && s.conn.resp.ProtoMajor == 2
	conn, err := s.dialer.connect(ctx, cancel, req, retire)

	fits := err == nil && l.fits(conn.resp, at)
	if fits {
		l.hear(conn.resp)
	}
	got := screen(&s.call, rules, State{Cursor: at.String(), Header: l.header}, conn, fits && conn.resp.StatusCode == http.StatusOK, err)
	if got.problem != nil {
		return got
	}
	switch status := conn.resp.StatusCode; {
	case fits && status == http.StatusOK:
		return answer{kind: gotStream, conn: conn}
	case fits && status == http.StatusNoContent:
		return got.as(gotNoContent, nil)
	case fits && status == http.StatusAccepted:
		return got.as(gotNotYet, nil)
	case status == http.StatusOK, status == http.StatusNoContent, status == http.StatusAccepted:
		return got.as(gotTransient, &problem{cause: errWrongPlace})
	case wasStopped(conn.resp):
		return got.as(gotFatal, &problem{sentinel: ErrStopped, cause: statusError(status)})
	}
	return got.as(classifyStatus(&s.call, got.refusal.response()))
}

// fits reports whether resp is of this answer's kind, and starts exactly at the place.
func (l *link) fits(resp *http.Response, at wire.Place) bool {
	if resp.StatusCode == http.StatusOK {
		if sse.Encoded(resp.Header) || (l.mark != "" && mediaTypeOf(resp) != l.mediaType) {
			return false
		}
	}
	mark := l.mark
	if mark == "" {
		mark = wire.OffsetHeader
		if resp.Header.Get(mark) == "" && (resp.StatusCode != http.StatusOK || isStream(resp)) {
			mark = wire.MarkHeader
		}
	}
	place, _ := markOf(resp, mark)
	return place == at
}

// partial returns the error for an answer that ends with what has been handed over.
func (l *link) partial(p *problem) error {
	s := l.session
	cursor, had := s.reporter.handedOver()
	return &Error{
		Cursor: cursor, Events: had.events, bytes: had.bytes, Attempts: s.retrier.attempts,
		Response: s.retrier.refusal.response(), Err: p.explain(s.call.req),
	}
}

// finish is session.finish, for an answer whose reader has ended with err.
func (l *link) finish(err error) {
	if errors.Is(err, io.EOF) || isPartial(err) {
		l.session.stopper.over()
	}
	l.session.finish(err)
}

func wasStopped(resp *http.Response) bool {
	return resp.StatusCode == http.StatusGone && resp.Header.Get(wire.OutcomeHeader) == wire.Stopped
}

func mediaTypeOf(resp *http.Response) string {
	name, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(name))
}

// shortest returns the shorter of two limits, or zero if neither is positive.
func shortest(a, b time.Duration) time.Duration {
	a, b = max(a, 0), max(b, 0)
	return cmp.Or(min(a, b), a, b)
}
