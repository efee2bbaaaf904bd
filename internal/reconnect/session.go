// Package reconnect holds a stream's connection, and replaces it: the waits, the
// requests with their redirects and cookies, and what each answer means. It knows
// nothing of cursors or ends. Packages resume and relayclient say what to ask, and why.
package reconnect

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// longUptime is how long a connection must last to count as progress by itself.
const longUptime = 10 * time.Second

// Settings are the fields of the transport's policy that this package acts on, and are documented there.
// MaxBackoff, MaxWait and Limiter must be set.
type Settings struct {
	Delay, MaxBackoff, MaxWait time.Duration
	MaxAttempts, MaxRefusals   int
	Backoff                    retryablehttp.Backoff
	CheckRetry                 retryablehttp.CheckRetry
	Limiter                    *rate.Limiter
	IdleTimeout, EventTimeout  time.Duration

	Jar           http.CookieJar
	Prepare       func(*http.Request) error
	CheckRedirect func(*http.Request, []*http.Request) error
	// ClientRedirect is the wrapped client's own CheckRedirect, which can only refuse.
	ClientRedirect func(*http.Request, []*http.Request) error
}

// timeout returns the longest that the user lets a server take to answer, or zero.
func (s *Settings) timeout() time.Duration { return shortest(s.IdleTimeout, s.EventTimeout) }

// A Reason is why a stream is asked for again.
type Reason uint8

// The reasons.
const (
	Drop    Reason = iota // something is missing
	Probe                 // the server has closed the stream, and that may have been its end
	Confirm               // the last event lacks its blank line; there is one brief attempt
)

// confirmTime bounds all of an attempt to confirm, its body included.
const confirmTime = 2 * time.Second

// An Outage says how to ask for the rest of a stream.
type Outage struct {
	Reason Reason
	Cause  error
	Cursor string
	Pace   Pace
	// Request is copied for each attempt.
	Request *http.Request
	// Expect sorts an answer by its head. It returns the zero Result for one that it does not know.
	Expect func(*http.Response) Result
	// Verify, which may be nil, has the last word on each answer. Its State has Header.
	Verify func(*http.Response, protocol.State) error
	Header http.Header
	// AnswerTime, if set, bounds the wait for each answer, whatever the timeouts say.
	AnswerTime time.Duration
}

// An Attempt is a request that is about to be made, after Wait.
type Attempt struct {
	Number int
	Reason Reason
	Cause  error
	Cursor string
	Wait   time.Duration
	Status int // of the answer before, or 0
}

// An Observer is told what a Session does.
type Observer interface {
	Attempting(Attempt)
	Reconnected()
}

// A Session is one request of the caller's, with the connection that now serves it.
// Close, and nothing else, may run beside its other methods.
type Session struct {
	dialer
	Silence Silence

	observer Observer
	born     instant
	spent    *budget // nil until budget is first called
	conn     atomic.Pointer[Conn]
}

// NewSession returns the session of req, which sends through base. observer may be nil.
func NewSession(settings *Settings, base http.RoundTripper, req *http.Request, observer Observer) *Session {
	return &Session{
		dialer:  dialer{caller: caller{req: req}, settings: settings, base: base},
		Silence: Silence{settings: settings}, observer: observer, born: now(),
	}
}

func (s *Session) budget() *budget {
	if s.spent == nil {
		s.spent = &budget{settings: s.settings, born: s.born, recent: [quickRate]instant{quickRate - 1: s.born}}
	}
	return s.spent
}

// Detached returns a session for an errand that may outlive the caller, and is tried until ctx ends.
func (s *Session) Detached(ctx context.Context) *Session {
	req := s.Request().WithContext(ctx)
	req.Cancel = nil //nolint:staticcheck // deprecated, but http.Client.Timeout sets it
	return NewSession(&Settings{
		Jar: s.settings.Jar, Prepare: s.settings.Prepare, CheckRedirect: s.settings.CheckRedirect, ClientRedirect: s.settings.ClientRedirect,
		// An errand has little time, so its attempts are close together.
		MaxBackoff: 4 * time.Second, MaxWait: time.Minute, MaxAttempts: math.MaxInt, Limiter: rate.NewLimiter(rate.Inf, 1),
	}, s.base, req, nil)
}

// Start makes resp the session's connection.
func (s *Session) Start(resp *http.Response) { s.conn.Store(newConn(resp, &s.Silence)) }

// Conn returns the latest connection.
func (s *Session) Conn() *Conn { return s.conn.Load() }

// Close notes that the caller has left, and interrupts a read or an attempt.
func (s *Session) Close() error {
	s.close()
	return s.Conn().Close()
}

// Canceled returns the error for a caller that has given up, or nil. A deadline that
// has passed in an outage comes with the last attempt's failure.
func (s *Session) Canceled() error {
	err := s.err()
	if s.spent != nil && s.spent.failed != nil && errors.Is(err, context.DeadlineExceeded) {
		return timeoutError{fmt.Errorf("%w; the last attempt to reconnect: %w", err, failure.Redact(s.spent.failed, s.req.Header))}
	}
	return err
}

// A timeoutError is a net.Error, as context.DeadlineExceeded is.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

// MayAttempt is false if attempts are turned off.
func (s *Session) MayAttempt() bool { return s.settings.MaxAttempts >= 0 }

// Attempts returns the number made in a row without progress.
func (s *Session) Attempts() int { return s.budget().attempts }

// LastRefusal returns the last answer among those that was no stream, or nil.
func (s *Session) LastRefusal() *http.Response { return s.budget().refusal.Response() }

// NoteProgress starts the count of attempts afresh.
func (s *Session) NoteProgress() { s.budget().reset() }

// Lasted reports whether the connection, which has ended, counts as progress by its
// age. Time in which the server was stuck does not, or it would be asked for ever.
func (s *Session) Lasted(d *Disconnect) bool {
	until := now()
	switch {
	case errors.Is(d.Err, failure.ErrNoEvents):
		return false
	case !d.BetweenEvents(), errors.Is(d.Err, failure.ErrIdle) && s.Silence.expectsHeartbeats():
		until = s.Silence.lastBeat
	}
	return until != 0 && until.after(s.Conn().opened) >= longUptime
}

// Reconnect makes attempts until one brings something other than a transient failure,
// or no more may be made. After a Stream, the session has a new connection.
func (s *Session) Reconnect(o *Outage) Result {
	if s.Conn() != nil {
		_ = s.Conn().Close() // it has ended already
	}
	var resp *http.Response
	r := s.retry(o, Failed(Transient, &failure.Problem{Cause: o.Cause}), func(limit Limit) Result {
		ctx := s.req.Context()
		if o.Reason == Confirm {
			var cancel context.CancelFunc
			ctx, cancel = context.WithCancel(ctx)
			time.AfterFunc(confirmTime, cancel)
		}
		var err error
		if resp, err = s.follow(ctx, o.Request, limit); resp == nil {
			return s.classifier().ofError(err)
		}
		return s.classify(o, resp, err)
	})
	if r.Kind == Stream {
		// Close may have seen the connection before this one, so the reader must look again.
		if s.Start(resp); s.observer != nil && s.err() == nil {
			s.observer.Reconnected()
		}
	}
	return r
}

// classify takes a response, which comes with an error if it is a redirect that was refused.
func (s *Session) classify(o *Outage, resp *http.Response, err error) (r Result) {
	if readable := decode.Response(resp); err == nil && (readable || resp.StatusCode != http.StatusOK) {
		r = o.Expect(resp)
	}
	var refusal *Refusal
	if r.Kind != Stream {
		refusal = ReadRefusal(resp, s.settings.timeout())
		resp = refusal.Response()
	}
	if err != nil {
		r = s.classifier().ofError(err)
	} else if o.Verify != nil {
		if err := o.Verify(resp, protocol.State{Cursor: o.Cursor, Header: o.Header}); err != nil {
			request.Discard(resp)
			r = Failed(Fatal, failure.FromUser(err, failure.ErrRejected))
		}
	}
	if r.Kind == unexpected {
		r = s.classifier().ofStatus(refusal.Response())
	}
	r.Refusal = refusal
	return r
}

// Connect makes the first connection by req, and retries it as it would a reconnect.
// The last answer is returned as it came, so that an SDK's own error mapping works.
// expect sorts an answer that is no error: whatever the caller may have wanted is a Stream.
func (s *Session) Connect(req *http.Request, pace Pace, expect func(*http.Response) Kind) (resp *http.Response, err error) {
	sorted := func() Result {
		r := Failed(Fatal, &failure.Problem{Cause: err})
		if err == nil {
			r.Problem.Cause, r.Refusal = failure.Status(resp.StatusCode), newRefusal(resp, nil)
		}
		switch {
		case s.err() != nil:
		case err == nil && resp.StatusCode < http.StatusBadRequest:
			r.Kind = expect(resp)
		default:
			if retry, _ := s.classifier().retries(resp, err); retry { // the caller gets the answer itself, not a verdict on it
				r.Kind = Transient
			}
		}
		return r
	}
	o := Outage{Cursor: request.Cursor(s.req), Pace: pace}
	// Only from a cursor is the first request as safe to replace as a reconnect.
	limit := s.answerLimit(&o, nil)
	if limit.isGuess && o.Cursor == "" {
		limit = Limit{}
	}
	resp, err = s.send(s.base, req, limit)
	first := s.budget().count(sorted(), &o, limit)
	if first.Kind != Transient || s.err() != nil {
		return resp, err
	}
	s.budget().failed = first.Problem.Cause
	s.retry(&o, first, func(limit Limit) Result {
		request.Discard(resp)
		var again *http.Request
		if again, err = request.Rewind(req.Context(), req); err == nil {
			err = s.prepare(again)
		}
		if resp = nil; err != nil {
			return Failed(Fatal, &failure.Problem{Cause: err})
		}
		resp, err = s.send(WithoutRetries(s.base), again, limit)
		return sorted()
	})
	if canceled := s.Canceled(); canceled != nil {
		request.Discard(resp)
		return nil, canceled
	}
	return resp, err
}

// OpensAsEvents reads as much of resp's body as that takes to tell, and puts it back.
func (s *Session) OpensAsEvents(resp *http.Response) bool {
	conn := newConn(resp, &s.Silence)
	resp.Body = &conn.body
	return conn.Opening(nil, true) == sse.AsEvents
}

func (s *Session) classifier() classifier { return classifier{s.settings.CheckRetry, s.req} }

// retry calls try, after a wait each time, for as long as that gives a transient failure. last is what went wrong before.
func (s *Session) retry(o *Outage, last Result, try func(Limit) Result) Result {
	b, wasDown := s.budget(), false
	for b.allows(o.Pace) {
		if s.err() != nil {
			return Failed(Fatal, last.Problem)
		}
		cause := last.Problem.Cause
		wait := b.wait(o.Pace, o.Reason, last.Refusal.Response())
		if s.observer != nil {
			s.observer.Attempting(Attempt{Number: b.attempts + 1, Reason: o.Reason, Cause: cause, Cursor: o.Cursor, Wait: wait, Status: last.Refusal.status()})
		}
		if !s.Sleep(wait) || !takeToken(s.settings.Limiter, s.Sleep) {
			return exhausted(fmt.Errorf("the limiter will never allow another; %w", cause), failure.Limiter)
		}
		b.begin()
		limit := s.answerLimit(o, cause)
		if last = b.count(try(limit), o, limit); last.Kind != Transient || o.Reason == Confirm {
			if last.WasDown = wasDown; last.Problem == nil {
				b.failed = nil
			}
			return last
		}
		if s.err() == nil {
			b.failed = last.Problem.Cause
		}
		wasDown = wasDown || last.Refusal == nil || last.Refusal.status() >= http.StatusInternalServerError
	}
	return exhausted(fmt.Errorf("%d made no progress; the last: %w", b.attempts, last.Problem.Cause), failure.MaxAttempts)
}

func exhausted(cause error, remedy failure.Remedy) Result {
	return Failed(Fatal, &failure.Problem{Sentinel: failure.ErrExhausted, Cause: cause, Remedy: remedy})
}

// answerLimit says how long the next attempt waits for its answer.
func (s *Session) answerLimit(o *Outage, cause error) (limit Limit) {
	limit.retire = errors.Is(cause, failure.ErrIdle) && (s.Conn() == nil || s.Conn().Response.ProtoMajor == 2)
	users := s.settings.timeout()
	switch {
	case o.AnswerTime > 0:
		limit.Time = o.AnswerTime
	case o.Pace.Relay:
		if limit.Time = s.Silence.promised; limit.Time == 0 {
			limit.Time = s.budget().patienceLeft()
		}
		if s.Conn() != nil { // the user's timeouts are not for a model that has yet to send its headers
			limit.Time = shortest(limit.Time, users)
		}
	case users > 0 || s.settings.IdleTimeout < 0:
		limit.Time = users
	default:
		limit.Time, limit.isGuess = firstAnswerTime<<min(s.budget().unanswered, mostUnanswered-1), true
	}
	return limit
}
