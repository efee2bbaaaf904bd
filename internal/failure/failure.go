// Package failure says why a stream ended partial, in two parts: what happened,
// and what would help. The library words the second in its options, and the
// command in its flags.
package failure

import "fmt"

// An Error is the Err of every transport.Error.
type Error struct {
	// What wraps a sentinel and the cause. Its text names no option, and is safe to log.
	What   error
	Remedy Remedy
}

func (e *Error) Error() string {
	if e.Remedy == None {
		return e.What.Error()
	}
	return fmt.Sprintf("%v (%v)", e.What, e.Remedy)
}

// Unwrap returns e.What.
func (e *Error) Unwrap() error { return e.What }

// A Remedy is what would have changed the result.
type Remedy uint8

// The remedies. Most are named after the option that they point to.
const (
	None Remedy = iota
	MaxAttempts
	MaxEventSize
	Limiter
	NoContent
	CheckRetry
	CheckRedirect
	RenewToken
	CloseEnd
	AllowGaps
	Cursor
	Resume
	Resend
	IdempotencyKey
	Relay
)

var advice = [...]string{
	MaxAttempts:    "see Policy.MaxAttempts",
	MaxEventSize:   "see Policy.MaxEventSize",
	Limiter:        "see Policy.Limiter",
	NoContent:      "see Policy.NoContent",
	CheckRetry:     "see Policy.CheckRetry",
	CheckRedirect:  "see Policy.CheckRedirect",
	RenewToken:     "Policy.Prepare can renew a token",
	CloseEnd:       "Policy.Prepare can renew a token; for a URL that works only once, set Rules.Close to CloseEnd",
	AllowGaps:      "Rules.AllowGaps accepts that",
	Cursor:         "Policy.Protocols or Rules.Cursor can supply one; Rules.AllowGaps does without",
	Resume:         "see Rules.Resume",
	Resend:         "a relay in front of the server can resume it; if the server itself can, see Rules.Resume and Rules.Resend",
	IdempotencyKey: "an Idempotency-Key header allows it",
	Relay:          "a relay in front of the server can resume it",
}

// String words the remedy for a user of the library.
func (r Remedy) String() string { return advice[r] }
