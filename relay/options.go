package relay

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay/internal/send"
)

// Options configure a Relay. The zero value works.
//
// A function that is given a new request may read its body. The handler still gets all of it.
type Options struct {
	// Store keeps the streams. Nil means NewMemoryStore(256 MiB).
	Store Store

	// Owner says who is asking, such as the signed-in user. Only a stream's owner
	// may read or stop it. A request for which it returns "" is not relayed: it
	// passes through to the handler, so that a mistake in Owner opens no stream.
	//
	// Nil means the zero [Credentials]: a stream belongs to the token or API key that
	// started it. A request with neither is then relayed as with Anonymous. Set Owner
	// if your users sign in by cookie, or if a token can be renewed in mid-answer.
	Owner func(*http.Request) string
	// Authenticate takes the place of Owner where the check can fail, as when it asks
	// another service. After a [*DeniedError] the request has no owner. After any other
	// error it gets 503, and the handler is not called. That error is logged.
	Authenticate func(*http.Request) (owner string, err error)
	// Anonymous relays the requests for which Owner or Authenticate names nobody.
	// Whoever has such a stream's URL can read and stop it, and it has no key or name.
	Anonymous bool
	// Key returns the client's own id for a run, of at most 256 bytes. A request
	// that repeats it joins that run. Nil means the Idempotency-Key header.
	Key func(*http.Request) string
	// Name returns the id of the conversation that a request belongs to, as at
	// most 256 bytes of text, or "" for none. Each request is still a run of its
	// own. [Relay.Follow] and [Relay.Stop] find the newest by its name.
	Name func(*http.Request) string
	// Overlap says what a run does if another still has its name. Zero lets both run.
	Overlap Overlap
	// AISDK serves the chat routes of Vercel's AI SDK. The zero value serves none.
	AISDK AISDK

	// Protocols say how the streams of more APIs end, so that an answer that ends early is
	// partial. A stream is offered to these, then to Terminal, and then to the built-in
	// protocols. Of a request's body over 16 KiB, protocols get only JSON, without its
	// long strings and deeply nested values.
	Protocols []protocol.Protocol
	// Terminal, if set, reports whether an event is the last of a stream that none
	// of Protocols claims. A handler that returns before it has left a partial stream.
	//
	// At a terminal event, of either kind, the stream is complete. It ends when the
	// handler returns, or a second later at most. The handler may go on to save its
	// answer: no stop cancels it any more, and what it still writes is ignored.
	Terminal func(protocol.Event) bool
	// NoBuiltinProtocols leaves only Protocols and Terminal to judge how streams end.
	NoBuiltinProtocols bool
	// Bare reports whether a new request's stream is to hold the handler's events
	// and nothing else: no id, retry field or heartbeat. Use it for SDKs that fail
	// on those; Google's get it anyway. Stitch's clients still resume such a
	// stream, but EventSource cannot.
	Bare func(*http.Request) bool
	// Answers reports whether a new request's answer is to be stored, and resumed by
	// byte, if it is a 200 but no event stream: JSON lines, audio, or one slow JSON
	// body. So is a body of raw tokens that is labelled an event stream, for whose first
	// byte the header waits up to 5 s. Whatever it says, the answer to a POST with
	// an id of its client's choosing is stored at a known API's path.
	Answers func(*http.Request) bool
	// ExpectStream reports whether a request is for a stream, so that the relay can
	// refuse it, if it must, before the handler runs. A request is taken to be one
	// anyway if it has a key, a name or an id of its client's choosing, is picked by
	// Answers, accepts text/event-stream, or has "stream": true or alt=sse.
	// Any other is refused once the handler's headers show a stream, and
	// the handler is then cancelled.
	ExpectStream func(*http.Request) bool
	// AllowOrigins lists the origins, such as "https://app.example", whose pages
	// may use the relay with credentials. The relay adds CORS headers to streams,
	// stops and refusals, and answers the preflights for its own URLs. Other
	// preflights and responses are the handler's.
	AllowOrigins []string

	// StopGrace is how long the handler of a stopped run may still write, to say
	// that it was stopped. If it reaches its Terminal event, the stream is complete.
	// Zero makes a stopped stream partial at once.
	StopGrace time.Duration
	// OnEnd is called once for each run, after its handler has returned and before
	// its name is released. It is not called for a response that passed through.
	// The context has the request's values, and is never cancelled.
	OnEnd func(context.Context, Result)
	// OnLost is called for a run whose instance has died, within a minute, on one of the
	// instances that share its database. The Result has [ErrInstanceLost] and what the
	// store knows, which is no owner, name or path. The context has only the run's ids.
	// If OnEnd was told "complete" of the same run, that is the truth.
	OnLost func(context.Context, Result)

	// Keep is how long a finished stream can be read. Zero means 10 min.
	Keep time.Duration
	// Abandon is how long a handler runs on with no reader. Zero means 2 min.
	Abandon time.Duration
	// MaxSilence is how long a handler may write nothing, not even a comment, before
	// it is cancelled with [ErrSilent]. Zero means 30 min, and a negative value no limit.
	MaxSilence time.Duration
	// MaxStreamSize bounds one stream's events, or one answer, in bytes. Zero means 64 MiB.
	MaxStreamSize int64
	// MaxRequestSize bounds a request's body, which is read before the handler
	// runs, since the handler may outlive its connection. Zero means 32 MiB.
	MaxRequestSize int64
	// MaxRequestMemory bounds all the bodies that are being received or that their
	// handlers have yet to read. One owner can take about half. Past it, a request
	// gets 503. Zero means 128 MiB, or four times MaxRequestSize if that is more.
	MaxRequestMemory int64
	// MaxPerOwner bounds one owner's running streams. Requests with no owner
	// count as one owner. Zero means 1,000.
	MaxPerOwner int

	// Logger is told of refusals, of streams that end badly, and of a handler's 429 or 5xx.
	// Nil means silence, except that a panic, and a warning of requests with no owner,
	// go to slog.Default.
	Logger *slog.Logger
	// LogRuns gives every run one last line in the log, "stream ended", with its
	// outcome, its request's path and how often it was resumed. At debug level, each
	// start, resume and refusal has a line too. Leave it off if paths hold secrets.
	LogRuns bool
	// LogHeaders names the request headers that those lines quote, such as X-Request-Id.
	LogHeaders []string
	// LogOwner names the owner in the line about a handler's 429 or 5xx. Set it only
	// if owners are users' ids. An owner that comes from [Credentials] is never named.
	LogOwner bool
}

// An Overlap says what a run does if another, on any instance, still has its name.
// A request that joins a run, by its key or its id, is no second run.
type Overlap int

const (
	// OverlapAllow lets both run. The name points to the newer.
	OverlapAllow Overlap = iota
	// OverlapReplace stops the first. The second's handler is called once the first's
	// handler and [Options.OnEnd] have returned, so that answers are saved in order;
	// or after 15 s and [Options.StopGrace], if they take longer.
	OverlapReplace
	// OverlapRefuse answers the second with 409, and calls no handler. If the first's
	// stream has ended, and it is only saving its answer, it is waited for, up to 15 s.
	OverlapRefuse
)

// A Store keeps a relay's streams. Get one from [NewMemoryStore] or from
// package redisstore or pgstore. It is opaque, so that it can still change.
type Store interface{ store.Opaque }

// NewMemoryStore returns a store in this process's memory that holds at most
// limit bytes; zero means 256 MiB.
//
// Once three quarters are used it refuses new streams, which leaves the running
// ones room to finish. What the largest owner holds counts against that owner
// alone. When all is used, that owner's streams go early, finished ones first.
func NewMemoryStore(limit int64) Store {
	return store.Seal(store.NewMemory(positiveOr(limit, 256<<20)))
}

func (o Options) withDefaults() *Options {
	if o.Store == nil {
		o.Store = NewMemoryStore(0)
	}
	if o.Owner == nil && o.Authenticate == nil {
		o.Owner, o.Anonymous = Credentials{}.Owner, true
	}
	if o.Key == nil {
		o.Key = func(r *http.Request) string { return r.Header.Get("Idempotency-Key") }
	}
	o.Keep = positiveOr(o.Keep, 10*time.Minute)
	o.Abandon = positiveOr(o.Abandon, 2*time.Minute)
	o.MaxSilence = cmp.Or(o.MaxSilence, 30*time.Minute)
	o.MaxStreamSize = positiveOr(o.MaxStreamSize, 64<<20)
	o.MaxPerOwner = positiveOr(o.MaxPerOwner, 1000)

	o.MaxRequestSize = positiveOr(o.MaxRequestSize, 32<<20)
	fourRequests := 4 * min(o.MaxRequestSize, math.MaxInt64/4)
	o.MaxRequestMemory = positiveOr(o.MaxRequestMemory, max(128<<20, fourRequests))
	// A body that can never fit is too large, and not worth a retry.
	o.MaxRequestSize = min(o.MaxRequestSize, o.MaxRequestMemory)
	return &o
}

func positiveOr[T ~int | ~int64](value, fallback T) T { return cmp.Or(max(value, 0), fallback) }

// pulse is how often a reader shows itself to the store, and looks whether the
// stream's producer has died.
func (o *Options) pulse() time.Duration {
	return min(send.MaxHeartbeatGap, max(o.Abandon/4, time.Millisecond))
}
