// Package reconnect holds a stream's connection, and replaces it: the waits, the
// requests with their redirects and cookies, and what each answer means. It knows
// nothing of cursors or ends. Packages resume and relayclient say what to ask, and why.
package reconnect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/failure"
)

// longUptime is how long a connection must last to count as progress by itself.
const longUptime = 10 * time.Second

// Settings are the fields of the transport's policy that this package acts on, and are documented there.
type Settings struct {
	Waits
	Routing
	Timeouts
	CheckRetry retryablehttp.CheckRetry
}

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
	// Verify, which may be nil, has the last word on each answer.
	Verify func(*http.Response) error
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
	Dialer  Dialer
	Silence Silence

	settings *Settings
	observer Observer
	caller   caller
	born     instant
	spent    *budget // nil until budget is first called

	mu   sync.Mutex // only Close reads conn from another goroutine
	conn *Conn
}

// NewSession returns the session of req, which sends through base. observer may be nil.
func NewSession(settings *Settings, base http.RoundTripper, req *http.Request, observer Observer) *Session {
	s := &Session{settings: settings, observer: observer, born: now()}
	s.Dialer = Dialer{routing: &settings.Routing, base: base, origin: req}
	s.Silence.timeouts = settings.Timeouts
	s.caller.req = req
	return s
}

func (s *Session) budget() *budget {
	if s.spent == nil {
		s.spent = newBudget(&s.settings.Waits, s.born)
	}
	return s.spent
}

// Detached returns a session for an errand that may outlive the caller, and is tried until ctx ends.
func (s *Session) Detached(ctx context.Context) *Session {
	req := s.Request().WithContext(ctx)
	req.Cancel = nil //nolint:staticcheck // deprecated, but http.Client.Timeout sets it
	return NewSession(&Settings{Waits: errandWaits(), Routing: s.settings.Routing}, s.Dialer.base, req, nil)
}

// Request returns the caller's own.
func (s *Session) Request() *http.Request { return s.caller.req }

// Start makes the first response the session's connection.
func (s *Session) Start(resp *http.Response) { s.conn = newConn(resp, nil, &s.Silence) }

// Conn returns the latest connection.
func (s *Session) Conn() *Conn { return s.conn }

// Close notes that the caller has left, and interrupts a read or an attempt.
func (s *Session) Close() error {
	s.caller.close()
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	return conn.Close()
}

// MayBeCanceled is a cheap first look for each Read. It can miss a deadline that
// has only just passed, but that breaks the connection too.
func (s *Session) MayBeCanceled() bool { return s.caller.mayBeCanceled() }

// Canceled returns the error for a caller that has given up, or nil. A deadline that
// has passed in an outage comes with the last attempt's failure.
func (s *Session) Canceled() error {
	err := s.caller.err()
	if s.spent != nil && s.spent.failed != nil && errors.Is(err, context.DeadlineExceeded) {
		return &deadlineError{err, failure.Redact(s.spent.failed, s.Request().Header)}
	}
	return err
}

type deadlineError struct{ deadline, last error }

func (e *deadlineError) Error() string {
	return fmt.Sprintf("%v; the last attempt to reconnect: %v", e.deadline, e.last)
}
func (e *deadlineError) Unwrap() []error { return []error{e.deadline, e.last} }

// Timeout and Temporary make it a net.Error, as context.DeadlineExceeded is.
func (*deadlineError) Timeout() bool   { return true }
func (*deadlineError) Temporary() bool { return true }

// Sleep waits for d, or until the request is canceled.
func (s *Session) Sleep(d time.Duration) { s.caller.sleep(s.Request().Context(), d) }

// MayAttempt is false if attempts are turned off.
func (s *Session) MayAttempt() bool { return s.settings.MaxAttempts >= 0 }

// Attempts returns the number made in a row without progress.
func (s *Session) Attempts() int { return s.budget().attempts }

// SinceAttempt returns the time since the latest was made.
func (s *Session) SinceAttempt() time.Duration { return s.born.age() - s.budget().recent[quickRate-1] }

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
	return until != 0 && until.after(s.conn.opened) >= longUptime
}

// Reconnect makes attempts until one brings something other than a transient failure,
// or no more may be made. After a Stream, the session has a new connection.
func (s *Session) Reconnect(o *Outage) Result {
	if s.conn != nil {
		_ = s.conn.Close() // it has ended already
	}
	r := s.retry(o, Result{Problem: &failure.Problem{Cause: o.Cause}}, func(ctx context.Context, cancel context.CancelFunc, limit Limit) Result {
		if o.Reason == Confirm {
			cancel = cancelAfter(confirmTime, cancel)
		}
		resp, err := s.Dialer.follow(ctx, o.Request, limit)
		if resp == nil {
			cancel()
			return s.classifier().ofError(err)
		}
		return s.classify(o, resp, cancel, err)
	})
	if r.Kind != Stream {
		return r
	}
	s.mu.Lock()
	s.conn = r.conn
	s.mu.Unlock()
	// Close may have seen the connection before this one, so the reader must look again.
	if s.observer != nil && s.caller.err() == nil {
		s.observer.Reconnected()
	}
	return r
}

// classify takes a response, which comes with an error if it is a redirect that was refused.
func (s *Session) classify(o *Outage, resp *http.Response, cancel context.CancelFunc, err error) (r Result) {
	if readable := decode.Response(resp); err == nil && (readable || resp.StatusCode != http.StatusOK) {
		r = o.Expect(resp)
	}
	if r.conn = newConn(resp, cancel, &s.Silence); r.Kind != Stream {
		r.Refusal = ReadRefusal(resp, s.settings.limit())
		resp = r.Refusal.Response()
		cancel()
	}
	if err != nil {
		return r.as(s.classifier().ofError(err))
	}
	if o.Verify != nil {
		if err := o.Verify(resp); err != nil {
			if r.Kind == Stream {
				_ = r.conn.Close() // nothing is wanted of it
			}
			return r.as(Result{Kind: Fatal, Problem: failure.FromUser(err, failure.ErrRejected)})
		}
	}
	if r.Kind == unexpected {
		return r.as(s.classifier().ofStatus(r.Refusal.Response()))
	}
	return r
}

func (s *Session) classifier() classifier { return classifier{s.settings.CheckRetry, s.Request()} }

// retry calls try, after a wait each time, for as long as that gives a transient
// failure. try must see that cancel is called. last is what went wrong before.
func (s *Session) retry(o *Outage, last Result, try func(context.Context, context.CancelFunc, Limit) Result) Result {
	wasDown := false
	for s.budget().allows(o.Pace) {
		if s.caller.err() != nil {
			return Result{Kind: Fatal, Problem: last.Problem}
		}
		a := Attempt{Number: s.budget().attempts + 1, Reason: o.Reason, Cause: last.Problem.Cause, Cursor: o.Cursor}
		refused := last.response()
		if a.Wait = s.budget().wait(o.Pace, o.Reason, refused); refused != nil {
			a.Status = refused.StatusCode
		}
		if s.observer != nil {
			s.observer.Attempting(a)
		}
		ctx, cancel := s.caller.beginAttempt()
		if !s.caller.sleep(ctx, a.Wait) || !takeToken(s.settings.Limiter, func(d time.Duration) bool { return s.caller.sleep(ctx, d) }) {
			cancel()
			return exhausted(fmt.Errorf("the limiter will never allow another; %w", a.Cause), failure.Limiter)
		}
		s.budget().begin()
		limit := s.answerLimit(o, a.Cause)
		last = s.budget().count(try(ctx, cancel, limit), o)
		if last.Kind != Transient || o.Reason == Confirm {
			if last.WasDown = wasDown; last.Problem == nil {
				s.budget().failed = nil
			}
			return last
		}
		if s.caller.err() == nil {
			s.budget().failed = last.Problem.Cause
		}
		s.budget().noteAnswer(limit, last.Problem.Cause)
		wasDown = wasDown || last.showsOutage()
	}
	return exhausted(fmt.Errorf("%d made no progress; the last: %w", s.budget().attempts, last.Problem.Cause), failure.MaxAttempts)
}

func exhausted(cause error, remedy failure.Remedy) Result {
	return Result{Kind: Fatal, Problem: &failure.Problem{Sentinel: failure.ErrExhausted, Cause: cause, Remedy: remedy}}
}

// answerLimit says how long the next attempt waits for its answer.
func (s *Session) answerLimit(o *Outage, cause error) (limit Limit) {
	limit.retire = errors.Is(cause, failure.ErrIdle) && (s.conn == nil || s.conn.Response.ProtoMajor == 2)
	users := s.settings.limit()
	switch {
	case o.AnswerTime > 0:
		limit.Time = o.AnswerTime
	case o.Pace.Relay:
		if limit.Time = s.Silence.promised; limit.Time == 0 {
			limit.Time = s.budget().patienceLeft()
		}
		if s.conn != nil { // the user's timeouts are not for a model that has yet to send its headers
			limit.Time = shortest(limit.Time, users)
		}
	case users > 0 || s.settings.Idle < 0:
		limit.Time = users
	default:
		limit.Time, limit.isGuess = s.budget().answerTime(), true
	}
	return limit
}
