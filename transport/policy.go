package transport

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"
)

// Policy holds what the user decides. The zero value is the safe default.
type Policy struct {
	// Protocols are asked in order; the first that claims a stream gives its rules.
	// Most programs want protocol.All(). Nil means that all streams go by Rules.
	Protocols []Protocol
	// Rules apply to the streams that no protocol claims. Zero means standard SSE.
	Rules Rules
	// Endless takes every GET for a feed, whichever rules it goes by: they get
	// RetryConnect, and CloseReconnect unless they say CloseEnd. [Feed] sets it.
	Endless bool

	// Relayed says that POSTs go to a relay. Each then carries an id for its run, by
	// which the answer is fetched if the connection fails, or a gateway gives up, before
	// the headers. A server that is no relay gets a HEAD after such a failure, and the
	// caller gets the failure as it was.
	Relayed bool
	// StopOnCancel stops a relay's run when the caller cancels, or closes the body,
	// before the end. Before the headers, that takes Relayed too. Close waits half a
	// second at most for the relay's answer. False lets the run go on, to be resumed later.
	StopOnCancel bool

	// Delay is the wait before the first attempt of an outage. The server's
	// retry field replaces it. Zero means Rules.Delay, or else 3 s, and for a relay's
	// stream no wait; negative, no wait.
	Delay time.Duration
	// MaxBackoff caps the wait, which doubles after each failed attempt. Zero means 30 s.
	MaxBackoff time.Duration
	// MaxWait caps what a server (retry, Retry-After) or Backoff may ask for.
	// Zero means 5 min.
	MaxWait time.Duration
	// MaxAttempts bounds the attempts in a row that make no progress. Zero means 8,
	// or for a relay's stream as many as five minutes take; negative, none;
	// math.MaxInt, no bound.
	MaxAttempts int
	// MaxRefusals is how many final answers in a row end a stream. Until then, such
	// an answer, or an error from Prepare or Rules.Verify, is tried again. A 410 is
	// always believed. Zero means 1.
	MaxRefusals int
	// Backoff replaces the doubling. It is given the number of failed attempts, from 1.
	Backoff retryablehttp.Backoff
	// CheckRetry replaces the choice of which failed attempts are tried again.
	CheckRetry retryablehttp.CheckRetry
	// Limiter gives a token to every attempt of every stream. Nil means 100 a
	// second, with a burst of 1,000, for each RoundTripper.
	Limiter *rate.Limiter

	// NoContent says what a 204 in answer to a reconnect means.
	NoContent NoContentAction
	// IdleTimeout is the silence, while the caller waits in Read, that counts as
	// a drop. It also bounds the wait for a reconnect's response, and under
	// Rules.RetryConnect for the first. Zero means never.
	IdleTimeout time.Duration
	// EventTimeout is like IdleTimeout, but only an event restarts it. Set it to
	// catch a server that sends heartbeats and nothing else. Zero means never.
	EventTimeout time.Duration
	// MaxEventSize bounds one event, in bytes as sent. Zero means 64 MiB.
	MaxEventSize int

	// CheckRedirect decides on the redirects of a reconnect, as http.Client's does.
	// Nil allows ten, within the origin. Another origin gets none of the caller's
	// headers but Accept, User-Agent and the cursor, unless this function puts them
	// back. A transport below Stitch that adds a token adds it to every hop.
	CheckRedirect func(req *http.Request, via []*http.Request) error
	// Jar gives reconnects their cookies. Under Wrap, nil means the client's.
	Jar http.CookieJar
	// Prepare edits each reconnect, for example to give it a fresh token. It runs
	// only for the origin of the caller's own request, never for one that a redirect
	// led to. An error is final; see MaxRefusals.
	Prepare func(*http.Request) error

	// OnConnect is called for each connection of a wrapped stream. For the first,
	// that is in the first Read or Close, so each OnEnd has one before it.
	OnConnect func(context.Context, Connection)
	// OnAttempt is called before each attempt's wait.
	OnAttempt func(context.Context, Attempt)
	// OnEnd is called once for each wrapped stream, however it ends, from the
	// Read or Close that ends it.
	OnEnd func(context.Context, Summary)
	// Logger is told of attempts and ends. Nil means silence.
	Logger *slog.Logger
}

// A NoContentAction says what a 204 in answer to a reconnect means.
type NoContentAction int

const (
	// NoContentStop ends the stream, as the SSE standard says: with io.EOF, or
	// with ErrRejected while a Terminal rule is unmet.
	NoContentStop NoContentAction = iota
	// NoContentRetry counts it as a failed attempt.
	NoContentRetry
	// NoContentFail ends the stream with ErrRejected.
	NoContentFail
)

// DefaultMaxEventSize is what a zero Policy.MaxEventSize stands for.
const DefaultMaxEventSize = 64 << 20

const (
	defaultDelay       = 3 * time.Second
	defaultMaxBackoff  = 30 * time.Second
	defaultMaxWait     = 5 * time.Minute
	defaultMaxAttempts = 8
	defaultRate        = 100
	defaultBurst       = 1000
)

type policyKey struct{}

// WithPolicy returns a context under which a request uses a copy of the
// transport's policy, changed by edit. Edits nest, the innermost last.
func WithPolicy(ctx context.Context, edit func(*Policy)) context.Context {
	if edit == nil {
		return ctx
	}
	return context.WithValue(ctx, policyKey{}, append(slices.Clip(policyEdits(ctx)), edit))
}

func policyEdits(ctx context.Context) []func(*Policy) {
	edits, _ := ctx.Value(policyKey{}).([]func(*Policy))
	return edits
}

// withDefaults fills in the zero fields whose default does not depend on the stream.
func (p Policy) withDefaults(limiter *rate.Limiter) *Policy {
	p.MaxBackoff = cmp.Or(max(p.MaxBackoff, 0), defaultMaxBackoff)
	p.MaxWait = cmp.Or(max(p.MaxWait, 0), defaultMaxWait)
	p.MaxEventSize = cmp.Or(max(p.MaxEventSize, 0), DefaultMaxEventSize)
	p.Limiter = cmp.Or(p.Limiter, limiter)
	if p.Backoff == nil {
		p.Backoff = doubling
	}
	if own := p.Rules; isForRecords(&own) { // event streams must not go by them
		p.Protocols = append(slices.Clip(p.Protocols), func(*http.Request) *Rules { return &own })
		p.Rules = Rules{}
	}
	if p.Endless {
		p.Rules = *endless(p.Rules)
	}
	return &p
}

// attemptLimit is MaxAttempts with its default. The field stays zero, since a
// relay's stream has another default.
func (p *Policy) attemptLimit() int { return cmp.Or(p.MaxAttempts, defaultMaxAttempts) }

// silenceLimit is the longest that an attempt waits for a response, or zero.
func (p *Policy) silenceLimit() time.Duration { return shortest(p.IdleTimeout, p.EventTimeout) }

// RulesFor returns the rules that req points to: those of the first protocol that
// claims it, or else &p.Rules. The stream itself may turn out to be another API's;
// see [Policy.RulesForStream]. It calls the protocols anew, so what it returns shares
// no state with a stream.
func (p *Policy) RulesFor(req *http.Request) *Rules {
	rules, candidates := askProtocols(p, req, nil)
	return hintedRules(p, rules, candidates)
}

// RulesForStream returns the rules that a stream goes by once its response's header
// and these events have come. Like [Policy.RulesFor], it calls the protocols anew.
func (p *Policy) RulesForStream(req *http.Request, header http.Header, events ...Event) *Rules {
	rules, candidates := askProtocols(p, req, nil)
	m := newMatcher(rules, candidates, header)
	for _, e := range events {
		m.seeEvent(e)
	}
	return m.rules
}
