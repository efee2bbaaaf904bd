// Package transport provides an [http.RoundTripper] that keeps a Server-Sent
// Events stream going when its connection drops.
//
//	client := transport.Wrap(http.DefaultClient, transport.Policy{})
//
// The code that reads the response body does not change. It gets the same
// events with a drop as without one, or an [*Error] that says the stream is
// partial. A [Policy] holds what the user decides, and [Rules] what is true of
// an API; package protocol has the rules of well-known ones.
package transport

import (
	"net/http"
	"slices"

	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/sse"
)

// RoundTripper resumes event streams, and passes every other response on
// untouched. Make one with [New] or [Wrap]. It is safe for concurrent use.
type RoundTripper struct {
	next   http.RoundTripper
	given  Policy  // as the user wrote it, for WithPolicy to edit
	policy *Policy // with defaults
	// clientRedirect is the wrapped client's own CheckRedirect.
	clientRedirect func(*http.Request, []*http.Request) error
}

// New returns a RoundTripper that sends its requests through base, or through
// [http.DefaultTransport] if base is nil.
func New(base http.RoundTripper, p Policy) *RoundTripper {
	p.Protocols = slices.Clone(p.Protocols)
	return &RoundTripper{next: base, given: p, policy: p.withDefaults(rate.NewLimiter(defaultRate, defaultBurst))}
}

// Wrap returns a copy of c whose event streams resume. Reconnects use c's Jar,
// and c's CheckRedirect can refuse their redirects. A nil c is a zero client.
func Wrap(c *http.Client, p Policy) *http.Client {
	var wrapped http.Client
	if c != nil {
		wrapped = *c
	}
	if p.Jar == nil {
		p.Jar = wrapped.Jar
	}
	t := New(wrapped.Transport, p)
	t.clientRedirect = wrapped.CheckRedirect
	wrapped.Transport = t
	return &wrapped
}

// RoundTrip implements [http.RoundTripper]. It does not modify req.
func (t *RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	if sentByStitch(req) {
		return t.base().RoundTrip(req)
	}
	policy := t.policyFor(req)
	rules, claimed := policy.rulesFor(req)
	c := call{transport: t, policy: policy, rules: rules, claimed: claimed, req: req}

	resp, err := c.connect()
	if err != nil || req.Method == http.MethodHead || !isStream(resp) {
		return resp, err
	}
	if sse.Encoded(resp.Header) {
		warnOfCompression(c)
		return resp, nil
	}
	if !takeOver(&c, resp) {
		return resp, nil
	}

	// The response is changed in place, since net/http fills in its trailers later.
	b := newBody(c, resp)
	resp.Body = b
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
	markWrapped(resp, b)
	return resp, nil
}

// CloseIdleConnections passes the call on to the base transport.
func (t *RoundTripper) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *RoundTripper) base() http.RoundTripper {
	if t.next == nil {
		return http.DefaultTransport
	}
	return t.next
}

func (t *RoundTripper) policyFor(req *http.Request) *Policy {
	edits := policyEdits(req.Context())
	if edits == nil {
		return t.policy
	}
	p := t.given
	p.Protocols = slices.Clone(p.Protocols)
	for _, edit := range edits {
		edit(&p)
	}
	return p.withDefaults(t.policy.Limiter)
}

// A call is one request of the caller's, with all that was settled for it.
type call struct {
	transport *RoundTripper
	policy    *Policy
	rules     *Rules
	req       *http.Request
	claimed   bool // a protocol gave the rules
}

// connect makes the first connection.
func (c *call) connect() (*http.Response, error) {
	if retriesConnect(c) {
		return connectWithRetries(*c)
	}
	return c.transport.base().RoundTrip(c.req)
}

// prepare lets the user edit a request, if it goes to the origin that the caller asked.
func (c *call) prepare(req *http.Request) error {
	if c.policy.Prepare == nil || !origin.IsCallers(req.URL, c.req) {
		return nil
	}
	err := c.policy.Prepare(req)
	if err != nil && req.Body != nil {
		_ = req.Body.Close() // no transport will
	}
	return err
}

func isStream(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && sse.IsStream(resp.StatusCode, resp.Header)
}
