package transport

import (
	"cmp"
	"errors"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

// minBackoff makes the waits grow even after "retry: 0".
const minBackoff = 250 * time.Millisecond

// A backoff works out the waits of one outage.
type backoff struct {
	policy *Policy
	first  time.Duration // the wait before the first attempt
	least  time.Duration // what the server's retry field asks of every wait
}

// newBackoff starts from delay, unless the policy or the rules have their own.
func newBackoff(p *Policy, rules *Rules, delay time.Duration) backoff {
	return backoff{policy: p, first: max(cmp.Or(p.Delay, rules.Delay, delay), 0)}
}

// withRetry obeys a stream's retry field.
func (b backoff) withRetry(retry time.Duration) backoff {
	b.first = min(retry, b.policy.MaxWait)
	b.least = b.first
	return b
}

// wait returns the wait before an attempt, jitter included. refused is the
// response to the attempt before, if there was one.
func (b backoff) wait(attempt int, refused *http.Response) time.Duration {
	p := b.policy
	wait := b.first
	if attempt > 1 {
		wait = min(p.Backoff(max(wait, minBackoff), p.MaxBackoff, attempt-1, refused), p.MaxWait)
	}
	wait = max(wait, b.least, min(retryAfter(refused), p.MaxWait))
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
