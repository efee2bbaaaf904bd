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
	// Protocols are asked in order; the first that claims a request gives its rules.
	Protocols []Protocol
	// Rules apply to the streams that no protocol claims. Zero means standard SSE.
	Rules Rules

	// Delay is the wait before the first attempt of an outage. The server's
	// retry field replaces it. Zero means Rules.Delay, or else 3 s; negative, no wait.
	Delay time.Duration
	// MaxBackoff caps the wait, which doubles after each failed attempt. Zero means 30 s.
	MaxBackoff time.Duration
	// MaxWait caps what a server (retry, Retry-After) or Backoff may ask for.
	// Zero means 5 min.
	MaxWait time.Duration
	// MaxAttempts bounds the attempts in a row that make no progress. Zero means 8;
	// negative, none; math.MaxInt, no bound.
	MaxAttempts int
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
	// a drop. It also bounds the wait for a reconnect's response. Zero means never.
	IdleTimeout time.Duration
	// MaxEventSize bounds one event, in bytes as sent. Zero means 64 MiB.
	MaxEventSize int

	// CheckRedirect decides on the redirects of a reconnect, as http.Client's does.
	// Nil allows ten, within the origin. Another origin gets none of the caller's
	// headers but Accept, User-Agent and the cursor, unless this function puts them
	// back. A transport below Stitch that adds a token adds it to every hop.
	CheckRedirect func(req *http.Request, via []*http.Request) error
	// Jar gives reconnects their cookies. Under Wrap, nil means the client's.
	Jar http.CookieJar
	// Prepare edits each reconnect that stays in the origin, for example to give
	// it a fresh token. An error is final.
	Prepare func(*http.Request) error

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

// withDefaults fills in every zero field but Delay, whose default depends on the rules.
func (p Policy) withDefaults(limiter *rate.Limiter) *Policy {
	p.MaxBackoff = cmp.Or(max(p.MaxBackoff, 0), defaultMaxBackoff)
	p.MaxWait = cmp.Or(max(p.MaxWait, 0), defaultMaxWait)
	p.MaxAttempts = cmp.Or(p.MaxAttempts, defaultMaxAttempts)
	p.MaxEventSize = cmp.Or(max(p.MaxEventSize, 0), DefaultMaxEventSize)
	p.Limiter = cmp.Or(p.Limiter, limiter)
	if p.Backoff == nil {
		p.Backoff = doubling
	}
	return &p
}

// RulesFor returns the rules for req: those of the first protocol that claims it,
// or else &p.Rules. It calls the protocols anew, so what it returns shares no
// state with a stream.
func (p *Policy) RulesFor(req *http.Request) *Rules {
	rules, _ := p.rulesFor(req)
	return rules
}

// rulesFor returns the rules for req, and whether a protocol claimed it.
func (p *Policy) rulesFor(req *http.Request) (rules *Rules, claimed bool) {
	for _, protocol := range p.Protocols {
		if protocol == nil {
			continue
		}
		if rules := protocol(req); rules != nil {
			return rules, true
		}
	}
	return &p.Rules, false
}
