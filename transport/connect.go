package transport

import (
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// connect makes the first connection, and retries it under Rules.RetryConnect.
// The last answer is returned as it came, so that an SDK's own error mapping works.
func (c *call) connect() (*http.Response, error) {
	base := c.transport.base()
	if !c.rules.RetryConnect || !request.IsGET(c.req) || !request.CanRewind(c.req) || (!c.claimed && !sse.Accepts(c.req.Header)) {
		return base.RoundTrip(c.req)
	}

	ctx := markSent(c.req.Context())
	resp, err := base.RoundTrip(c.req.WithContext(ctx))
	for attempt := 1; attempt <= c.policy.MaxAttempts && c.retriesConnect(resp, err); attempt++ {
		cause := err
		if cause == nil {
			cause = statusError(resp.StatusCode)
		}
		wait := c.policy.wait(c.rules, pace{attempt: attempt, refusal: resp})
		c.reportAttempt(Attempt{Number: attempt, Cause: cause, Wait: wait, Cursor: request.Cursor(c.req)})
		paused := c.policy.pause(wait, func(d time.Duration) bool { return sleep(ctx, c.req, d) })
		if errors.Is(paused, errNoToken) {
			break
		}
		discard(resp)
		if paused != nil {
			return nil, canceled(c.req)
		}

		var req *http.Request
		if req, err = request.Rewind(ctx, c.req); err != nil {
			return nil, err
		}
		if err = c.prepare(req); err != nil {
			return nil, err
		}
		resp, err = base.RoundTrip(req)
	}
	if resp != nil {
		resp.Request = c.req // the mark on ours must not reach requests made from its context
	}
	return resp, err
}

func (c *call) retriesConnect(resp *http.Response, err error) bool {
	switch {
	case canceled(c.req) != nil:
		return false
	case err == nil && resp.StatusCode == http.StatusNoContent:
		return c.policy.NoContent == NoContentRetry
	case err == nil && resp.StatusCode < http.StatusBadRequest:
		return false
	}
	retry, _ := c.checkRetry(resp, err) // the caller gets the answer itself, not a verdict on it
	return retry
}
