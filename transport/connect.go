package transport

import (
	"context"
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// connect makes the first connection, by the first of these rules that wants it retried, if any does.
func (c *call) connect(choices ...*Rules) (*http.Response, error) {
	for _, rules := range choices {
		if retriesConnect(c, rules) {
			return c.asCallers(connectWithRetries(*c, rules))
		}
	}
	if c.policy.Relayed && c.first().Method == http.MethodPost {
		if id := streamID(c.req); id != "" {
			return postRelayed(*c, id)
		}
	}
	if c.opening != nil {
		return c.asCallers(sender{base: c.transport.base()}.send(c.opening, false))
	}
	return c.transport.base().RoundTrip(c.req)
}

// asCallers makes the answer to a request of ours the answer to the caller's. The
// mark on ours must not reach requests that are made from its context.
func (c *call) asCallers(resp *http.Response, err error) (*http.Response, error) {
	if resp != nil {
		resp.Request = c.req
	}
	return resp, err
}

// retriesConnect reports whether Rules.RetryConnect covers a request.
func retriesConnect(c *call, rules *Rules) bool {
	return rules.RetryConnect && c.policy.MaxAttempts >= 0 && request.IsGET(c.first()) && request.CanRewind(c.first()) &&
		(c.policy.Endless || rules != &c.policy.Rules || sse.Accepts(c.req.Header))
}

// connectWithRetries makes the first connection under Rules.RetryConnect. The last
// answer is returned as it came, so that an SDK's own error mapping works.
func connectWithRetries(c call, rules *Rules) (*http.Response, error) {
	r := retrier{policy: c.policy, caller: &caller{req: c.req}, reporter: &reporter{call: &c, protocol: rules.Name}}
	o := outage{backoff: newBackoff(c.policy, rules, defaultDelay), cursor: request.Cursor(c.req)}
	resp, err := sender{c.transport.base(), c.policy.silenceLimit()}.send(c.first(), false)

	triesAgain := func(kind answerKind) bool {
		o.refused = resp
		o.cause = err
		if err == nil {
			o.cause = statusError(resp.StatusCode)
		}
		return canceled(c.req) == nil && r.weigh(kind, resp) == gotTransient
	}
	try := func(_ context.Context, cancel context.CancelFunc) bool {
		cancel() // it served the wait; the response must outlive it
		discard(resp)
		resp = nil
		var req *http.Request
		if req, err = request.Rewind(c.req.Context(), c.first()); err != nil {
			return false
		}
		if err = c.prepare(req); err != nil {
			return triesAgain(gotFatal)
		}
		resp, err = c.sender(c.policy.silenceLimit()).send(req, errors.Is(o.cause, errIdle))
		return triesAgain(classifyFirst(&c, resp, err))
	}

	if triesAgain(classifyFirst(&c, resp, err)) && errors.Is(r.run(&o, try), errLeft) {
		discard(resp)
		return nil, canceled(c.req)
	}
	return resp, err
}

// classifyFirst sorts an answer to the first request. All that the caller may have wanted counts as gotStream.
func classifyFirst(c *call, resp *http.Response, err error) answerKind {
	switch {
	case canceled(c.req) != nil:
		return gotFatal
	case err != nil, resp.StatusCode >= http.StatusBadRequest:
		if retry, _ := checkRetry(c, resp, err); retry { // the caller gets the answer itself, not a verdict on it
			return gotTransient
		}
		return gotFatal
	case resp.StatusCode == http.StatusNoContent && c.policy.NoContent == NoContentRetry:
		return gotTransient
	case resp.StatusCode == http.StatusOK && !isStream(resp) && isOnlyForStream(c.req):
		return gotDeclined
	}
	return gotStream
}

func isOnlyForStream(req *http.Request) bool {
	return sse.IsMediaType(request.Get(req.Header, "Accept"))
}
