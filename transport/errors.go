package transport

import (
	"fmt"
	"net/http"

	"github.com/stitch/stitch/internal/failure"
)

// The ways in which a stream ends partial. Each comes inside an [*Error].
var (
	// ErrNotResumable means that there was no safe way to ask for the rest.
	ErrNotResumable = failure.ErrNotResumable
	// ErrExhausted means that too many attempts in a row made no progress; see Policy.MaxAttempts.
	ErrExhausted = failure.ErrExhausted
	// ErrRejected means that a reconnect failed in a way that trying again will not cure.
	ErrRejected = failure.ErrRejected
	// ErrExpired means that the server no longer has the stream from the cursor on.
	ErrExpired = failure.ErrExpired
	// ErrStopped means that the owner of a relay's run stopped it. It is an ErrExpired too.
	ErrStopped = failure.ErrStopped
	// ErrRestarted means that the resumed connection did not agree with what had come before.
	ErrRestarted = failure.ErrRestarted
	// ErrEventTooLarge means that an event was over Policy.MaxEventSize.
	ErrEventTooLarge = failure.ErrEventTooLarge
)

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

// A position is what a caller has had of a stream.
type position struct {
	cursor              string
	events, bytes       int64
	complete, runIsOver bool
}

// newError is the one place where a problem is put into words that are safe to log.
func newError(p *failure.Problem, req *http.Request, at position, attempts int, refusal *http.Response) *Error {
	return &Error{Cursor: at.cursor, Events: at.events, bytes: at.bytes, Attempts: attempts, Response: refusal, Err: p.Explain(req.Header)}
}
