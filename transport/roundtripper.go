package transport

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/sse"
)

// RoundTripper resumes event streams, and any answer that a relay has stored. It passes
// every other response on untouched. Make one with [New] or [Wrap]. It is safe for concurrent use.
type RoundTripper struct {
	judges
	next   http.RoundTripper
	given  Policy  // as the user wrote it, for WithPolicy to edit
	policy *Policy // with defaults
	// clientRedirect is the wrapped client's own CheckRedirect.
	clientRedirect func(*http.Request, []*http.Request) error
}

// New returns a RoundTripper that sends its requests through base, or through
// [http.DefaultTransport] if base is nil. If base is retryablehttp's, it retries
// the caller's requests, and not Stitch's attempts.
func New(base http.RoundTripper, p Policy) *RoundTripper {
	p.Protocols = slices.Clone(p.Protocols)
	policy := p.withDefaults(rate.NewLimiter(defaultRate, defaultBurst))
	return &RoundTripper{judges: policy.judges, next: base, given: p, policy: policy}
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
		return withoutRetries(t.base()).RoundTrip(req)
	}
	c := call{transport: t, policy: t.policyFor(req), req: req}
	c.stops = c.policy.StopOnCancel
	var room [8]*Rules
	rules, candidates := askProtocols(c.policy, req, room[:0])
	hinted := hintedRules(c.policy, rules, candidates)
	c.claimed = hinted != &c.policy.Rules && !isForRecords(hinted)

	resp, err := c.open(hinted, rules)
	if err != nil || req.Method == http.MethodHead {
		return resp, err
	}
	if !isStream(resp) {
		if !isWatched(req, resp) {
			resumeBytes(c, resp)
			watch(c, candidates, resp)
		}
		return resp, nil
	}
	if sse.Encoded(resp.Header) {
		warnOfCompression(c, hinted)
		return resp, nil
	}
	m := newMatcher(rules, candidates, resp.Header)
	if takeOver(&c, &m, resp) && !resumeMarked(c, m, resp) {
		resumeStream(c, m, resp)
	}
	return resp, nil
}

// Cursor returns the place that a stream has reached with the bytes that have been
// read from resp.Body, or "" if it has none or Stitch did not wrap it. Save it once
// you have dealt with all of those bytes, and send it as Last-Event-ID to go on
// after a restart. A buffered reader is ahead of the events that it has given you;
// [Events] gives each with its own cursor.
func Cursor(resp *http.Response) string {
	if s := sessionOf(resp); s != nil {
		cursor, _ := s.reporter.handedOver()
		return cursor
	}
	return ""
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
	req       *http.Request
	claimed   bool // the request points to a protocol
	stops     bool // leaving stops a relay's run
	// opening is sent in place of req, if the rules have moved its saved cursor.
	opening *http.Request
}

// open makes the first connection. hinted are the rules that the request points
// to, and others those that hold without evidence.
func (c *call) open(hinted, others *Rules) (*http.Response, error) {
	if hinted.Resume != nil || hinted.Verify != nil {
		if cursor := savedCursor(c.req, hinted); cursor != "" {
			return c.connectFrom(cursor, hinted, others)
		}
	}
	return c.connect(hinted, others)
}

// first returns the first request as it is sent.
func (c *call) first() *http.Request { return cmp.Or(c.opening, c.req) }

// sender returns what sends Stitch's own attempts.
func (c *call) sender(silence time.Duration) sender {
	return sender{withoutRetries(c.transport.base()), silence}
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
