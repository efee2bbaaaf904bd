package transport

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"

	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/reconnect"
)

// RoundTripper resumes event streams, and any answer that a relay has stored. It passes
// every other response on untouched. Make one with [New] or [Wrap]. It is safe for concurrent use.
type RoundTripper struct {
	next   http.RoundTripper // nil for http.DefaultTransport
	given  Policy            // as the user wrote it, for WithPolicy to edit
	config *config

	// oldDefault is what http.DefaultTransport was when this was made, and isDefault is set
	// once a request has shown that this is now a part of it.
	oldDefault http.RoundTripper
	isDefault  atomic.Bool
}

// New returns a RoundTripper that sends its requests through base, or through
// [http.DefaultTransport] if base is nil; it may itself be made the default. If base is
// retryablehttp's, that retries the caller's requests, and not Stitch's attempts.
func New(base http.RoundTripper, p Policy) *RoundTripper {
	p.Protocols = slices.Clone(p.Protocols)
	return &RoundTripper{next: base, oldDefault: http.DefaultTransport, given: p, config: newConfig(p, rate.NewLimiter(defaultRate, defaultBurst))}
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
	t.config.settings.ClientRedirect = wrapped.CheckRedirect
	wrapped.Transport = t
	return &wrapped
}

// RoundTrip implements [http.RoundTripper]. It does not modify req.
func (t *RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) {
	switch {
	case t.next == nil && req.Context().Value(t) != nil:
		t.isDefault.Store(true)
		return t.oldDefault.RoundTrip(req)
	case reconnect.SentByStitch(req):
		return reconnect.WithoutRetries(t.base()).RoundTrip(req)
	}
	c := call{config: t.configFor(req), base: t.base(), req: req}
	return c.do()
}

// CloseIdleConnections passes the call on to the base transport.
func (t *RoundTripper) CloseIdleConnections() {
	base := t.base()
	if _, unsure := base.(viaDefault); unsure {
		base = t.oldDefault // the present one could pass the call back here
	}
	if closer, ok := base.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}

// base looks http.DefaultTransport up for each request, as an http.Client does.
func (t *RoundTripper) base() http.RoundTripper {
	if t.next != nil {
		return t.next
	}
	if plain, ok := http.DefaultTransport.(*http.Transport); ok {
		return plain
	}
	if own, _ := http.DefaultTransport.(*RoundTripper); own == t || t.isDefault.Load() {
		return t.oldDefault
	}
	return viaDefault{t}
}

// viaDefault sends through an http.DefaultTransport that may be middleware around t, so
// it marks each request for t to know it again.
type viaDefault struct{ t *RoundTripper }

func (v viaDefault) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := http.DefaultTransport.RoundTrip(req.WithContext(context.WithValue(req.Context(), v.t, true)))
	if resp != nil && resp.Request != nil {
		// Requests may be made from the response's context.
		resp.Request = resp.Request.WithContext(context.WithValue(resp.Request.Context(), v.t, nil))
	}
	return resp, err
}

func (t *RoundTripper) configFor(req *http.Request) *config {
	edits := policyEdits(req.Context())
	if edits == nil {
		return t.config
	}
	p := t.given
	p.Protocols = slices.Clone(p.Protocols)
	for _, edit := range edits {
		edit(&p)
	}
	c := newConfig(p, t.config.settings.Limiter)
	c.settings.ClientRedirect = t.config.settings.ClientRedirect
	return c
}
