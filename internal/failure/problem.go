// Package failure says why a stream ended partial, in two parts: what happened,
// and what would help. The library words the second in its options, and the
// command in its flags.
package failure

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
)

// The ways in which a stream ends partial. Package transport exports and documents them.
var (
	ErrNotResumable        = errors.New("cannot be resumed")
	ErrExhausted           = errors.New("out of attempts")
	ErrRejected            = errors.New("reconnect rejected")
	ErrExpired             = errors.New("expired on the server")
	ErrStopped       error = &Reason{"stopped by its owner", ErrExpired}
	ErrRestarted           = errors.New("restarted with other content")
	ErrEventTooLarge       = errors.New("event too large")
)

// The ways in which a connection ends, besides an error of its own.
var (
	ErrIdle        error = &Reason{"the connection was silent for too long", os.ErrDeadlineExceeded}
	ErrNoEvents    error = &Reason{"the server sent no event for too long", os.ErrDeadlineExceeded}
	ErrCut         error = &Reason{"the connection ended early", io.ErrUnexpectedEOF}
	ErrNoLastEvent error = &Reason{"the answer ended before its last event", io.ErrUnexpectedEOF}
	ErrClosed      error = &Reason{"the server closed the stream", nil}
)

// A Reason says what happened in the user's terms, and wraps the error that code would test for.
type Reason struct {
	Text string
	Err  error
}

func (r *Reason) Error() string { return r.Text }

// Unwrap returns r.Err.
func (r *Reason) Unwrap() error { return r.Err }

// A Problem is why a stream ends partial. Its text may quote the request, so the
// Err of a transport.Error goes through [Problem.Explain].
type Problem struct {
	Sentinel error
	Cause    error
	Remedy   Remedy
}

// What says what happened, and names no option.
func (p *Problem) What() string {
	if errors.Is(p.Cause, p.Sentinel) {
		return p.Cause.Error()
	}
	return fmt.Sprintf("%v: %v", p.Sentinel, p.Cause)
}

func (p *Problem) Error() string {
	if p.Remedy == "" {
		return p.What()
	}
	return fmt.Sprintf("%s (%s)", p.What(), p.Remedy)
}

// Unwrap returns the sentinel and the cause.
func (p *Problem) Unwrap() []error { return []error{p.Sentinel, p.Cause} }

// AsProblem returns err if that is one, or else nil.
func AsProblem(err error) *Problem {
	p, _ := err.(*Problem) //nolint:errorlint // one inside another layer's error is another stream's
	return p
}

// NotResumable is the problem of a stream whose rest cannot be asked for.
func NotResumable(why string, remedy Remedy) *Problem {
	return &Problem{ErrNotResumable, &Reason{"it " + ErrNotResumable.Error() + ", as " + why, ErrNotResumable}, remedy}
}

// NoAttempts is the problem of a stream whose policy allows none.
var NoAttempts = NotResumable("attempts are turned off", MaxAttempts)

// TooLarge is the problem of an event that is over limit.
func TooLarge(limit int) *Problem {
	return &Problem{ErrEventTooLarge, fmt.Errorf("over %d bytes", limit), MaxEventSize}
}

// FromUser is the problem that one of the user's functions has reported.
func FromUser(err, fallback error) *Problem { return &Problem{SentinelOf(err, fallback), err, ""} }

// SentinelOf returns the sentinel that err wraps, or else fallback.
func SentinelOf(err, fallback error) error {
	for _, s := range []error{ErrStopped, ErrNotResumable, ErrExhausted, ErrRejected, ErrExpired, ErrRestarted, ErrEventTooLarge} {
		if errors.Is(err, s) {
			return s
		}
	}
	return fallback
}

// After puts what ended the connection before the reason why it cannot be replaced.
func (p *Problem) After(cause error) *Problem {
	if _, own := errors.AsType[*Reason](cause); !own {
		cause = fmt.Errorf("the connection broke: %w", cause)
	}
	why := p.Cause
	if !errors.Is(why, p.Sentinel) {
		why = fmt.Errorf("it %w: %w", p.Sentinel, why)
	}
	return &Problem{p.Sentinel, fmt.Errorf("%w; %w", cause, why), p.Remedy}
}

// Explain returns p in words that are safe to log. header is the request's.
func (p *Problem) Explain(header http.Header) *Problem {
	return &Problem{p.Sentinel, Redact(p.Cause, header), p.Remedy}
}

// A Status is an answer that is no stream. The server's own reason phrase is left
// out, as text that nobody has checked.
type Status int

func (s Status) Error() string {
	if s == http.StatusOK {
		return "the server answered 200 with something other than a plain event stream"
	}
	return fmt.Sprintf("the server answered %d %s", int(s), http.StatusText(int(s)))
}

// A Remedy is what would have changed the result, in the words for a user of the library. It may be empty.
type Remedy string

// The remedies. Most are named after the option that they point to.
const (
	MaxAttempts    Remedy = "see Policy.MaxAttempts"
	MaxEventSize   Remedy = "see Policy.MaxEventSize"
	Limiter        Remedy = "see Policy.Limiter"
	NoContent      Remedy = "see Policy.NoContent"
	CheckRetry     Remedy = "see Policy.CheckRetry"
	CheckRedirect  Remedy = "see Policy.CheckRedirect"
	RenewToken     Remedy = "Policy.Prepare can renew a token"
	CloseEnd       Remedy = "Policy.Prepare can renew a token; for a URL that works only once, set Rules.Close to CloseEnd"
	AllowGaps      Remedy = "Rules.AllowGaps accepts that"
	Cursor         Remedy = "Policy.Protocols or Rules.Cursor can supply one; Rules.AllowGaps does without"
	Resume         Remedy = "see Rules.Resume"
	Resend         Remedy = "a relay in front of the server can resume it; if the server itself can, see Rules.Resume and Rules.Resend"
	IdempotencyKey Remedy = "an Idempotency-Key header allows it"
	Relay          Remedy = "a relay in front of the server can resume it"
)
