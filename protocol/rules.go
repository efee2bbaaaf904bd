package protocol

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
	// Name stands for the API in errors, logs and the transport's Summary.
	Name string
	// MediaType is for an API whose streams are JSON lines: the rules then apply to
	// the responses of this type, such as "application/x-ndjson", and to no others.
	// Several types are separated by commas. Each line that is not blank is an Event's
	// Data. With Cursor, Resume, Expired or AllowGaps such a stream resumes; without
	// them, only its end is watched.
	//
	// "application/vnd.amazon.eventstream" is read as AWS's frames, which never resume.
	// An Event has a frame's payload, and its event type or else its message type.
	// Empty means an event stream.
	MediaType string

	// Recognize reports whether an event has this API's shape. Set it in a protocol
	// that goes by a path which other services may use too. The rules then wait for
	// such an event, which is the first that their other functions see. Until it
	// comes, the stream goes by a later protocol or by Policy.Rules; but if it ends
	// with no event at all, it is partial. Nil means that the request is evidence enough.
	// Of JSON lines that do not resume, only the first is shown to it, and must be an object.
	Recognize func(Event) bool
	// RecognizeHeader is like Recognize, for the response's header. Either is enough.
	RecognizeHeader func(http.Header) bool
	// AnyPath is for an API that no request shows, so that its protocol offers these
	// rules for nearly all. Only the header or the opening event can then be
	// recognised, and an empty stream is not this API's. Such rules give way to any
	// protocol that needs no evidence, and to a Policy.Rules that describes an API.
	AnyPath bool

	// Cursor returns the place that the stream has reached with an event. A nil
	// result leaves the cursor where it is, and an empty one clears it. It also
	// sees replayed events, to recognise them. Nil means the id field.
	Cursor func(Event) []byte
	// Expired reports whether an event says that the server no longer has the cursor's
	// place. The caller gets ErrExpired in its place. It sees every event, replayed ones
	// too, before the other rules do. Since asking such a server again may lose the place,
	// its silence is a drop only by Policy.IdleTimeout, or once heartbeats have stopped.
	Expired func(Event) bool
	// Terminal reports whether the stream is complete once this event has come.
	// A stream that has the rule and ends before such an event is partial.
	Terminal func(Event) bool
	// MayEnd reports whether the server may stop after this event. A clean close then
	// gives io.EOF; a broken connection is still resumed or reported.
	MayEnd func(Event) bool
	// Reopens reports whether an event that comes after a MayEnd event shows that more
	// must follow. MayEnd then has to be met again. Nil means that it holds for good.
	Reopens func(Event) bool
	// ConfirmEnd has the last word when a stream stops after a MayEnd event: if it
	// returns false, the stream is partial. It is for a check that costs too much to
	// make at each event, such as one that reads the request's body.
	ConfirmEnd func() bool
	// Failed reports whether an event is the API's own report of an error. The caller
	// gets it like any other, and if the stream ends with it, its Summary says that it
	// failed. It is asked from the event that meets Terminal or MayEnd on, and of events
	// that come before Recognize is met, so it must keep no state.
	Failed func(Event) bool
	// FalseEnd reports whether an event would make a failed answer pass for a whole
	// one, as [DONE] does after a server has said that it gave up. The caller gets
	// ErrNotResumable in its place. It is asked before Terminal, and not after that is met.
	FalseEnd func(Event) bool
	// EndAtTerminal closes a resumed connection as soon as the terminal event has
	// come. Set it for a server that would hold that connection open.
	EndAtTerminal bool
	// Heartbeat reports whether an event only keeps the connection alive, as a
	// comment does. Such events do not hold off Policy.EventTimeout.
	Heartbeat func(Event) bool
	// Content reports whether an event holds some of the answer, and does not just
	// announce it. Policy.HoldUntilContent waits for the first that does. Nil means
	// that the API's streams are never held.
	Content func(Event) bool

	// Resume turns next, a bodiless GET copy of the original request with
	// Last-Event-ID set, into the request that continues the stream. It must stay
	// within the origin, and returns ErrNotResumable if there is no such request.
	// Nil means that a GET is sent again as it was. Under Recognize it can be called while
	// the stream may still be another service's: leave next alone until the cursor has moved.
	//
	// It also puts a saved cursor in its place. That is the Last-Event-ID of the
	// caller's own GET, or of another request under Resend. next then keeps its
	// method and body, s has no Header, and ErrNotResumable sends the request as it is.
	Resume func(next *http.Request, s State) error
	// Verify sees each answer to a reconnect or to a saved cursor, after redirects and
	// before anything else does. It may read the body of a refusal, but not that of a
	// stream. An error is final, and counts as ErrRejected unless it wraps another sentinel.
	Verify func(resp *http.Response, s State) error

	// Close says what a clean end between events means.
	Close CloseAction
	// AllowGaps reconnects even without a cursor, and accepts a stream that starts
	// afresh. Events sent in the meantime may be lost. Use it for live feeds.
	AllowGaps bool
	// Resend allows a request other than GET to be sent again. Set it only if the
	// server continues from Last-Event-ID, and does not do the work twice.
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
	// Header is the first response's; nil until that has come.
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
