package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/failure"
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

	// minBackoff makes the waits grow even after "retry: 0".
	minBackoff = 250 * time.Millisecond
	// longUptime is how long a connection must last to count as progress by itself.
	longUptime = 10 * time.Second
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

// pace is what, besides the policy, the wait before an attempt depends on.
type pace struct {
	attempt  int
	retry    time.Duration // the stream's latest retry field, if hasRetry
	hasRetry bool
	refusal  *http.Response // the answer to the attempt before, if there was one
}

// wait returns how long to wait before an attempt, jitter included.
func (p *Policy) wait(rules *Rules, at pace) time.Duration {
	asked := retryAfter(at.refusal)
	wait := max(cmp.Or(p.Delay, rules.Delay, defaultDelay), 0)
	if at.hasRetry {
		wait = min(at.retry, p.MaxWait)
		asked = max(asked, wait)
	}
	if at.attempt > 1 {
		wait = min(p.Backoff(max(wait, minBackoff), p.MaxBackoff, at.attempt-1, at.refusal), p.MaxWait)
	}
	wait = max(wait, min(asked, p.MaxWait))
	return wait + rand.N(min(wait/4, math.MaxInt64-wait)+1) //nolint:gosec // jitter is no secret
}

// doubling hides the response from DefaultBackoff, which would let Retry-After
// shorten the wait, or overflow it.
func doubling(first, most time.Duration, failed int, _ *http.Response) time.Duration {
	return retryablehttp.DefaultBackoff(first, most, failed, nil)
}

func retryAfter(resp *http.Response) time.Duration {
	if resp == nil {
		return 0
	}
	value := strings.TrimSpace(resp.Header.Get("Retry-After"))
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, math.MaxUint32)) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

// limiterTurn makes streams take turns at a limiter. A rate.Limiter reads the
// clock before it takes its own lock, and credits the time twice when callers
// then overtake one another, so that a crowd gets more than its rate.
var limiterTurn sync.Mutex

// pause sleeps for wait and then until the limiter has a token. It returns early
// when sleep reports false. Limiter.Wait will not do: it fails at once, with an
// untyped error, when the token would come after the context's deadline.
func (p *Policy) pause(wait time.Duration, sleep func(time.Duration) bool) error {
	if !sleep(wait) {
		return errStopped
	}
	limiterTurn.Lock()
	token := p.Limiter.Reserve()
	limiterTurn.Unlock()

	err := errNoToken
	if delay := token.Delay(); delay != rate.InfDuration {
		if sleep(delay) {
			return nil
		}
		err = errStopped
	}
	limiterTurn.Lock()
	defer limiterTurn.Unlock()
	token.Cancel()
	return err
}

// noContent judges a 204. unfinished says that a Terminal rule is unmet.
func (p *Policy) noContent(unfinished bool) judgement {
	switch {
	case p.NoContent == NoContentRetry:
		return judgement{outcome: tryAgain, err: statusError(http.StatusNoContent)}
	case p.NoContent == NoContentFail:
		return giveUp(ErrRejected, statusError(http.StatusNoContent), failure.NoContent)
	case unfinished:
		return giveUp(ErrRejected, fmt.Errorf("%w before the terminal event", statusError(http.StatusNoContent)), failure.NoContent)
	}
	return judgement{outcome: over}
}
