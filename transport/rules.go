package transport

import (
	"net/http"
	"time"
)

// A Protocol returns the rules of one API, or nil for a request that is not
// that API's. It is called once for each request, so the functions that it
// returns can share that stream's state. They are never called concurrently.
type Protocol func(*http.Request) *Rules

// Rules say what is true of an API. Every field is optional, and the zero
// value is standard SSE.
type Rules struct {
	// Name stands for the API in logs.
	Name string

	// Cursor returns the place that the stream has reached with an event. A nil
	// result leaves the cursor where it is, and an empty one clears it. It also
	// sees replayed events, to recognise them. Nil means the id field.
	Cursor func(Event) []byte
	// Terminal reports whether the stream is complete once this event has come.
	// A stream that has the rule and ends before such an event is partial.
	Terminal func(Event) bool
	// MayEnd reports whether, from this event on, a close is the end of the
	// stream. A drop is still a drop.
	MayEnd func(Event) bool

	// Resume turns next, a bodiless GET copy of the original request with
	// Last-Event-ID set, into the request that continues the stream. It must stay
	// within the origin, and returns ErrNotResumable if there is no such request.
	// Nil means that a GET is sent again as it was.
	Resume func(next *http.Request, s State) error
	// Verify sees each answer to a reconnect, after redirects, before anything else
	// does. It may read the body of a refusal, but not that of a stream. An error
	// is final, and counts as ErrRejected unless it wraps another sentinel.
	Verify func(resp *http.Response, s State) error

	// Close says what a clean end between events means.
	Close CloseAction
	// AllowGaps marks a feed of what happens now: it is reconnected even with no
	// cursor, and may start afresh.
	AllowGaps bool
	// Resend allows a request other than GET to be sent again.
	Resend bool
	// RetryConnect retries the first connection of a GET too, inside RoundTrip.
	RetryConnect bool
	// Delay is used where Policy.Delay is zero.
	Delay time.Duration
}

// An Event is one block of fields. ID is the block's own id, not an inherited
// one. A field that the block lacks is nil. The slices are valid during the
// call only, and must not be changed.
type Event struct{ ID, Type, Data []byte }

// State is what a stream knows when it reconnects.
type State struct {
	// Cursor is the place to resume from; empty if there is none.
	Cursor string
	// Header is the first response's.
	Header http.Header
}

// A CloseAction says what a close, a clean end between events, means for a
// stream that has no Terminal rule.
type CloseAction int

const (
	// CloseProbe asks once more if there is a cursor, and takes the stream to be
	// over if that brings nothing new.
	CloseProbe CloseAction = iota
	// CloseEnd takes a close for the end of the stream.
	CloseEnd
	// CloseReconnect reconnects until the server answers 204.
	CloseReconnect
)
