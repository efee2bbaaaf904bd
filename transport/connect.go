package transport

import (
	"context"
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// retriesConnect reports whether Rules.RetryConnect covers a request.
func retriesConnect(c *call, rules *Rules) bool {
	return rules.RetryConnect && request.IsGET(c.req) && request.CanRewind(c.req) &&
		(rules != &c.policy.Rules || sse.Accepts(c.req.Header))
}

// connectWithRetries makes the first connection under Rules.RetryConnect. The last
// answer is returned as it came, so that an SDK's own error mapping works.
func connectWithRetries(c call, rules *Rules) (*http.Response, error) {
	base := c.transport.base()
	ctx := markSent(c.req.Context())
	resp, err := base.RoundTrip(c.req.WithContext(ctx))

	o := outage{backoff: newBackoff(c.policy, rules), cursor: request.Cursor(c.req)}
	failed := func() bool {
		o.refused = resp
		o.cause = err
		if err == nil {
			o.cause = statusError(resp.StatusCode)
		}
		return c.policy.MaxAttempts >= 0 && isWorthRetrying(&c, resp, err)
	}
	try := func(_ context.Context, cancel context.CancelFunc) bool {
		cancel() // it served the wait; the response must outlive it
		discard(resp)
		resp = nil
		var req *http.Request
		if req, err = request.Rewind(ctx, c.req); err != nil {
			return false
		}
		if err = c.prepare(req); err != nil {
			return false
		}
		resp, err = base.RoundTrip(req)
		return failed()
	}

	r := retrier{policy: c.policy, caller: &caller{req: c.req}, reporter: &reporter{call: &c, protocol: rules.Name}}
	if failed() && errors.Is(r.run(&o, try), errStopped) {
		discard(resp)
		return nil, canceled(c.req)
	}
	if resp != nil {
		resp.Request = c.req // the mark on ours must not reach requests made from its context
	}
	return resp, err
}

func isWorthRetrying(c *call, resp *http.Response, err error) bool {
	switch {
	case canceled(c.req) != nil:
		return false
	case err == nil && resp.StatusCode == http.StatusNoContent:
		return c.policy.NoContent == NoContentRetry
	case err == nil && resp.StatusCode < http.StatusBadRequest:
		return false
	}
	retry, _ := checkRetry(c, resp, err) // the caller gets the answer itself, not a verdict on it
	return retry
}
