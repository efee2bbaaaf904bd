package reconnect

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/failure"
)

const (
	// If nobody names a delay, the waits that count are those of an EventSource: they
	// start at 3 s. Before them come quickAttempts, after 0, 0.375, 0.75 and 1.5 s.
	defaultDelay  = 3 * time.Second
	quickAttempts = 4
	// quickRate is the most connections that such a stream makes in any second.
	quickRate = 4
	// A probe then waits a tenth of the stream's age, up to longestProbeWait.
	longestProbeWait = time.Second

	defaultAttempts = 8
	// minBackoff makes the waits grow even after "retry: 0", and is where a relay's start.
	minBackoff = 250 * time.Millisecond
	// relayPatience is how long an outage of a relay is waited out by default. The work
	// goes on without us, and its events are kept.
	relayPatience = 5 * time.Minute

	// The wait for an answer doubles each time that none comes, since a server may send no
	// headers before its next event. mostUnanswered such waits take a quarter of an hour.
	firstAnswerTime = 30 * time.Second
	mostUnanswered  = 5
)

// A Pace is what a stream itself says of its waits.
type Pace struct {
	Delay    time.Duration // its rules'
	Retry    time.Duration // its retry field, if HasRetry
	HasRetry bool
	Relay    bool // the wire's numbers apply
	// Polling says that a relay has just answered that the run has no headers yet.
	Polling bool
}

// A budget counts the attempts since a stream last made progress, and spaces them.
type budget struct {
	settings *Settings
	born     instant
	// recent has the times at which the latest connections were asked for, oldest first.
	recent [quickRate]instant

	attempts   int
	firstAt    instant
	refusals   int      // the final answers in a row among them
	refusal    *Refusal // the last answer among them that was no stream
	unanswered int      // those that ran into a limit of our own
	waited     time.Duration
	// failed is why the latest attempt of the present outage failed, if one has.
	failed error
}

func (b *budget) reset() { b.attempts, b.unanswered, b.refusal = 0, 0, nil }

// isQuick reports whether nobody has named a delay.
func (b *budget) isQuick(p Pace) bool {
	return b.settings.Delay == 0 && p.Delay == 0 && !p.HasRetry && !p.Relay
}

// extra returns the number of quick attempts, which count against no bound. A user's own
// MaxAttempts or Backoff leaves no room for them.
func (b *budget) extra(p Pace) int {
	if w := b.settings; b.isQuick(p) && w.Backoff == nil && (w.MaxAttempts == 0 || w.MaxAttempts >= math.MaxInt32) {
		return quickAttempts
	}
	return 0
}

func (b *budget) allows(p Pace) bool {
	switch {
	case b.settings.MaxAttempts != 0:
		return b.attempts < b.settings.MaxAttempts
	case p.Relay:
		return b.attempts < 2 || b.firstAt.age() <= relayPatience
	}
	return b.attempts < defaultAttempts+b.extra(p) && b.unanswered < mostUnanswered
}

// wait returns the wait before the next attempt, jitter included. refused is the
// response to the attempt before, if there was one.
func (b *budget) wait(p Pace, why Reason, refused *http.Response) time.Duration {
	w, n := b.settings, b.attempts+1
	var wait, least time.Duration
	switch {
	case why == Confirm:
	case p.Polling && n == 1:
		wait = minBackoff - b.recent[quickRate-1].age()
	case p.Relay && n == 1 && (why == Probe || p.HasRetry || w.Delay <= 0):
		// The work goes on without us, so only a user's own Delay holds the first attempt up.
	case p.HasRetry:
		least = min(p.Retry, w.MaxWait)
		wait = b.backoff(least, n, refused)
	case p.Relay:
		wait = b.backoff(max(cmp.Or(w.Delay, p.Delay, minBackoff), 0), n, refused)
	case b.isQuick(p):
		wait = b.quickWait(p, n, refused)
	default:
		wait = b.backoff(max(cmp.Or(w.Delay, p.Delay), 0), n, refused)
	}
	wait = max(wait, least, min(retryAfter(refused), w.MaxWait))
	wait += rand.N(min(wait/4, math.MaxInt64-wait) + 1) //nolint:gosec // jitter is no secret
	if b.isQuick(p) && why == Probe && n == 1 {
		wait = max(wait, min(b.born.age()/10, longestProbeWait))
	}
	if b.isQuick(p) && why != Confirm && b.recent[0] != 0 {
		wait = max(wait, time.Second-b.recent[0].age())
	}
	// An attempt that was never answered has served as the wait, and a pause could miss an event.
	return max(wait-b.waited, 0)
}

// quickWait makes the first attempt at once, and the last no sooner than the waits that count would.
func (b *budget) quickWait(p Pace, n int, refused *http.Response) time.Duration {
	counted := func(n int) time.Duration { return b.backoff(defaultDelay, n, refused) }
	last, extra := cmp.Or(b.settings.MaxAttempts, defaultAttempts), b.extra(p)
	switch {
	case n == 1 && last > 1:
		return 0
	case n <= extra:
		return min(defaultDelay>>(extra+1-n), b.settings.MaxBackoff)
	case extra > 0, n == 1:
		return counted(n - extra)
	case b.settings.Backoff != nil && n == last:
		return min(counted(1)+counted(n), b.settings.MaxWait)
	case b.settings.Backoff != nil, n > 3:
		return counted(n)
	case n == 2 && last > 2:
		return counted(1)
	}
	return counted(n-1) + counted(n) // the immediate attempt has taken the place of one
}

// backoff returns the wait before the nth attempt.
func (b *budget) backoff(first time.Duration, n int, refused *http.Response) time.Duration {
	w := b.settings
	switch {
	case n == 1:
		return first
	case w.Backoff != nil:
		return min(w.Backoff(max(first, minBackoff), w.MaxBackoff, n-1, refused), w.MaxWait)
	}
	// It is not shown the response, whose Retry-After could shorten the wait, or overflow it.
	return min(retryablehttp.DefaultBackoff(max(first, minBackoff), w.MaxBackoff, n-1, nil), w.MaxWait)
}

// begin notes that an attempt is being made.
func (b *budget) begin() {
	if b.attempts == 0 {
		b.firstAt = now()
	}
	b.attempts, b.waited = b.attempts+1, 0
	copy(b.recent[:], b.recent[1:])
	b.recent[quickRate-1] = now()
}

// count takes an attempt's result, and returns what to take it for. A final one is
// transient until MaxRefusals have come in a row.
func (b *budget) count(r Result, o *Outage, limit Limit) Result {
	if limit.isGuess && r.Problem != nil && errors.Is(r.Problem.Cause, failure.ErrIdle) {
		b.unanswered++
		b.waited = limit.Time
	}
	b.refusal = cmp.Or(r.Refusal, b.refusal)
	if r.Kind < Rejected {
		b.refusals = 0
		return r
	}
	extra := b.extra(o.Pace)
	if b.attempts == 0 || b.attempts > extra {
		b.refusals++
	}
	// An ingress may answer 404 for the moment that a restart takes, which a wait of 3 s would have missed.
	tooSoon := r.Kind == Rejected && o.Reason == Drop && b.isQuick(o.Pace) && b.settings.MaxAttempts != 1 &&
		b.attempts > 0 && b.attempts <= max(extra, 1)
	if tooSoon || (b.settings.MaxRefusals > 1 && b.refusals < b.settings.MaxRefusals && r.Refusal.status() != http.StatusGone) {
		r.Kind = Transient
	}
	return r
}

// patienceLeft returns how long a relay that promises no heartbeats is given to answer.
func (b *budget) patienceLeft() time.Duration {
	if b.settings.MaxAttempts != 0 {
		return relayPatience
	}
	return max(relayPatience-b.firstAt.age(), longUptime)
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

// takeToken reports false if none will ever come, or if sleep does. Limiter.Wait will
// not do: it fails at once, with an untyped error, when the token would come after the
// context's deadline.
func takeToken(limiter *rate.Limiter, sleep func(time.Duration) bool) bool {
	limiterTurn.Lock()
	token := limiter.Reserve()
	limiterTurn.Unlock()
	if delay := token.Delay(); delay != rate.InfDuration && sleep(delay) {
		return true
	}
	limiterTurn.Lock()
	defer limiterTurn.Unlock()
	token.Cancel()
	return false
}
