package transport

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"

	"github.com/stitch/stitch/internal/failure"
)

// The ways in which a stream ends partial. Each comes inside an [*Error].
var (
	// ErrNotResumable means that there was no safe way to ask for the rest.
	ErrNotResumable = failure.ErrNotResumable
	// ErrExhausted means that Policy.MaxAttempts attempts in a row made no progress.
	ErrExhausted = errors.New("out of attempts")
	// ErrRejected means that a reconnect failed in a way that trying again will not cure.
	ErrRejected = errors.New("reconnect rejected")
	// ErrExpired means that the server no longer has the stream from the cursor on.
	ErrExpired = failure.ErrExpired
	// ErrStopped means that the owner of a relay's run stopped it. It is an ErrExpired too.
	ErrStopped error = &reason{"stopped by its owner", ErrExpired}
	// ErrRestarted means that the resumed connection did not agree with what had come before.
	ErrRestarted = errors.New("restarted with other content")
	// ErrEventTooLarge means that an event was over Policy.MaxEventSize.
	ErrEventTooLarge = errors.New("event too large")
)

// The ways in which a connection ends, besides an error of its own.
var (
	errIdle       = &reason{"the connection was silent for too long", os.ErrDeadlineExceeded}
	errNoEvents   = &reason{"the server sent no event for too long", os.ErrDeadlineExceeded}
	errCut        = &reason{"the connection ended early", io.ErrUnexpectedEOF}
	errNoEndMark  = &reason{"the answer ended before its last event", io.ErrUnexpectedEOF}
	errFalseEnd   = &reason{"the server gave up on the answer", io.ErrUnexpectedEOF}
	errClosed     = &reason{"the server closed the stream", nil}
	errNotYet     = &reason{"the run has sent no headers yet", nil}
	errWrongPlace = &reason{"the relay did not answer from the place that was asked for", nil}
)

// A reason says what happened in the user's terms, and wraps the error that code would test for.
type reason struct {
	text string
	is   error
}

func (r *reason) Error() string { return r.text }

func (r *reason) Unwrap() error { return r.is }

// Error is what Read returns when a stream ends partial, and RoundTrip when the rules
// refuse a saved cursor. [errors.Is] finds one of the sentinels and the cause in
// it, but never [io.EOF].
type Error struct {
	// Cursor is where to take the stream up again.
	Cursor string
	// Events is the number of events delivered.
	Events int64
	// Attempts is the number of reconnects tried in the last outage.
	Attempts int
	// Response is the last refusal of that outage, if any: its status, its
	// header and the first 64 KiB of its body. It has no Request.
	Response *http.Response
	// Err wraps a sentinel and the cause.
	Err error

	bytes int64 // delivered, of an answer by byte
}

// Error describes the failure. It holds no query, user info or header value.
func (e *Error) Error() string {
	if e.bytes > 0 && e.Events == 0 {
		return fmt.Sprintf("stitch: partial answer after byte %d: %v", e.bytes, e.Err)
	}
	noun := "events"
	if e.Events == 1 {
		noun = "event"
	}
	return fmt.Sprintf("stitch: partial stream after %d %s: %v", e.Events, noun, e.Err)
}

// Unwrap returns e.Err.
func (e *Error) Unwrap() error { return e.Err }

// A problem is why a stream ends partial, before it is put into words.
type problem struct {
	sentinel error
	cause    error
	remedy   failure.Remedy
}

func notResumable(why string, remedy failure.Remedy) *problem {
	return &problem{ErrNotResumable, fmt.Errorf("it %w, as %s", ErrNotResumable, why), remedy}
}

func tooLarge(limit int) *problem {
	return &problem{ErrEventTooLarge, fmt.Errorf("over %d bytes", limit), failure.MaxEventSize}
}

// userProblem is an error from one of the user's functions.
func userProblem(err, fallback error) *problem {
	return &problem{sentinelOf(err, fallback), err, failure.None}
}

// sentinelOf returns the sentinel that err wraps, or else fallback.
func sentinelOf(err, fallback error) error {
	for _, s := range []error{ErrStopped, ErrNotResumable, ErrExhausted, ErrRejected, ErrExpired, ErrRestarted, ErrEventTooLarge} {
		if errors.Is(err, s) {
			return s
		}
	}
	return fallback
}

// after puts what ended the connection before the reason why it cannot be replaced.
func (p *problem) after(cause error) *problem {
	if _, own := errors.AsType[*reason](cause); !own {
		cause = fmt.Errorf("the connection broke: %w", cause)
	}
	why := p.cause
	if !errors.Is(why, p.sentinel) {
		why = fmt.Errorf("it %w: %w", p.sentinel, why)
	}
	return &problem{p.sentinel, fmt.Errorf("%w; %w", cause, why), p.remedy}
}

// explain puts p into words that are safe to log.
func (p *problem) explain(req *http.Request) error {
	err := redact(p.cause, req)
	if !errors.Is(err, p.sentinel) {
		err = fmt.Errorf("%w: %w", p.sentinel, err)
	}
	return &failure.Error{What: err, Remedy: p.remedy}
}

// A statusError is an answer that is no stream. The server's own reason phrase
// is left out, as text that nobody has checked.
type statusError int

func (s statusError) Error() string {
	if s == http.StatusOK {
		return "the server answered 200 with something other than a plain event stream"
	}
	return fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s)))
}
