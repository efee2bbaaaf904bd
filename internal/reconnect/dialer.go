package reconnect

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

// mostRedirects ends a loop that a CheckRedirect lets through.
const mostRedirects = 100

// Routing says where reconnects may go, and what they carry.
type Routing struct {
	Jar           http.CookieJar
	Prepare       func(*http.Request) error
	CheckRedirect func(*http.Request, []*http.Request) error
	// ClientRedirect is the wrapped client's own CheckRedirect, which can only refuse.
	ClientRedirect func(*http.Request, []*http.Request) error
}

// A Dialer sends a stream's reconnects and follows their redirects. An inner
// http.Client will not do, as it passes keys, bodies and the query on to other hosts.
type Dialer struct {
	routing *Routing
	base    http.RoundTripper
	origin  *http.Request // the caller's
	moved   *permanentRedirect
}

// An unsentError is a request that Stitch itself would not send.
type unsentError struct {
	*failure.Problem
	kind Kind
}

// IsUnsent reports whether an error from Send is Stitch's own refusal, or the user's.
func IsUnsent(err error) bool { return errors.As(err, new(*unsentError)) }

// follow sends start. With a refused redirect it returns that response beside the error.
func (d *Dialer) follow(ctx context.Context, start *http.Request, limit Limit) (*http.Response, error) {
	req := start
	var via []*http.Request
	if to := d.moved.target(start.URL); to != nil {
		via = append(via, start)
		var err error
		if req, err = d.redirect(via, to, d.moved.status); err != nil {
			return nil, err
		}
	}
	for allPermanent := true; ; {
		resp, err := d.Send(ctx, req, limit)
		if err != nil || !IsRedirect(resp.StatusCode) {
			return resp, err
		}
		via = append(via, req)
		location := resp.Header.Get("Location")
		to, err := req.URL.Parse(location)
		if err != nil || location == "" {
			return resp, refusedRedirect(errors.New("its Location is missing or malformed"))
		}
		if req, err = d.redirect(via, to, resp.StatusCode); err != nil {
			return resp, err
		}
		Discard(resp)
		allPermanent = allPermanent && isPermanent(resp.StatusCode)
		if allPermanent {
			d.moved = newPermanentRedirect(start, req.Method, to)
		}
	}
}

// Send makes one request, from a copy of req. The jar's cookies are for the stream's own origin only.
func (d *Dialer) Send(ctx context.Context, req *http.Request, limit Limit) (*http.Response, error) {
	jar := d.routing.Jar
	usesJar := jar != nil && origin.Same(req.URL, d.origin.URL)
	req, err := request.Rewind(ctx, req)
	if err != nil {
		cause := fmt.Errorf("the request's body could not be had again: %w", err)
		return nil, &unsentError{&failure.Problem{Sentinel: failure.ErrNotResumable, Cause: cause}, Fatal}
	}
	if usesJar {
		cookies := jar.Cookies(req.URL)
		setCookies(req.Header, withoutCookies(req.Header.Get("Cookie"), cookies))
		for _, c := range cookies {
			req.AddCookie(c)
		}
	}
	if err := d.prepare(req); err != nil {
		return nil, &unsentError{failure.FromUser(err, failure.ErrRejected), Fatal}
	}
	resp, err := send(WithoutRetries(d.base), req, limit)
	if err != nil {
		return nil, err
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if usesJar {
		storeCookies(jar, req.URL, resp)
	}
	return resp, nil
}

// prepare lets the user edit a request, if it goes to the origin that the caller asked.
func (d *Dialer) prepare(req *http.Request) error {
	if d.routing.Prepare == nil || !origin.IsCallers(req.URL, d.origin) {
		return nil
	}
	err := d.routing.Prepare(req)
	if err != nil && req.Body != nil {
		_ = req.Body.Close() // no transport will
	}
	return err
}

// Template returns req, the caller's or the first that was sent, fit for reconnects to
// be copied from. It gives the jar the cookies of first, its response, which may be nil.
//
// The client has merged the jar's cookies with the caller's own. A reconnect needs the
// caller's as they were and the jar's as they are then, each name once.
func (d *Dialer) Template(req *http.Request, first *http.Response) *http.Request {
	jar := d.routing.Jar
	if jar == nil && req.Header != nil {
		return req
	}
	req = req.Clone(req.Context())
	if req.Header == nil {
		req.Header = http.Header{}
	}
	if jar != nil {
		setCookies(req.Header, withoutCookies(strings.Join(request.Values(req.Header, "Cookie"), "; "), jar.Cookies(d.origin.URL)))
		if first != nil {
			storeCookies(jar, d.origin.URL, first)
		}
	}
	return req
}

// withoutCookies returns a Cookie header less the cookies that have these names.
func withoutCookies(header string, cookies []*http.Cookie) string {
	var kept []string
	for pair := range strings.SplitSeq(header, ";") {
		pair = strings.TrimSpace(pair)
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && !slices.ContainsFunc(cookies, func(c *http.Cookie) bool { return c.Name == name }) {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, "; ")
}

func setCookies(h http.Header, cookies string) {
	request.Delete(h, "Cookie")
	if cookies != "" {
		h.Set("Cookie", cookies)
	}
}

func storeCookies(jar http.CookieJar, u *url.URL, resp *http.Response) {
	if cookies := resp.Cookies(); len(cookies) > 0 {
		jar.SetCookies(u, cookies)
	}
}

// redirect returns the request that follows via, if it is allowed.
func (d *Dialer) redirect(via []*http.Request, to *url.URL, status int) (*http.Request, error) {
	next, err := redirected(via, to, status)
	if err == nil {
		err = checkRedirect(d.routing.CheckRedirect, next, via)
	}
	if check := d.routing.ClientRedirect; err == nil && check != nil {
		// What the client's check adds to the request is not sent.
		err = check(next.Clone(next.Context()), via)
	}
	if err != nil {
		return nil, refusedRedirect(err)
	}
	return next, nil
}

func refusedRedirect(why error) error {
	cause := fmt.Errorf("a redirect was not followed: %w", why)
	return &unsentError{&failure.Problem{Sentinel: failure.ErrRejected, Cause: cause, Remedy: failure.CheckRedirect}, Rejected}
}

// IsRedirect reports whether an http.Client would follow a response with this status.
func IsRedirect(status int) bool {
	switch status {
	case http.StatusFound, http.StatusSeeOther, http.StatusTemporaryRedirect:
		return true
	}
	return isPermanent(status)
}

func isPermanent(status int) bool {
	return status == http.StatusMovedPermanently || status == http.StatusPermanentRedirect
}

// redirected builds the request that follows via, whose first is in the stream's origin.
func redirected(via []*http.Request, to *url.URL, status int) (*http.Request, error) {
	start := via[0]
	last := via[len(via)-1]
	next := start.Clone(start.Context())
	next.URL = to
	keepsBody := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	if !keepsBody || last.Method != start.Method || request.HasBody(last) != request.HasBody(start) {
		request.MakeGET(next)
	}
	if origin.Same(to, start.URL) {
		return next, nil
	}
	if request.HasBody(next) {
		return nil, errors.New("it would take the request's body to another origin")
	}
	next.Host = ""
	next.Header = origin.PublicHeader(start.Header)
	return next, nil
}

// checkRedirect says why next must not follow via, or returns nil.
func checkRedirect(users func(*http.Request, []*http.Request) error, next *http.Request, via []*http.Request) error {
	switch {
	case next.URL.Scheme != "http" && next.URL.Scheme != "https":
		return errors.New("it does not lead to an HTTP URL")
	case next.URL.Scheme == "http" && via[len(via)-1].URL.Scheme == "https":
		return errors.New("it leads from HTTPS to HTTP")
	case len(via) > mostRedirects || (users == nil && len(via) > origin.MaxRedirects):
		return fmt.Errorf("it came after %d others", len(via)-1)
	case users != nil:
		return users(next, via)
	case !origin.Same(next.URL, via[0].URL):
		return errors.New("it leads to another origin")
	}
	return nil
}

// A permanentRedirect is remembered for later attempts.
type permanentRedirect struct {
	from, to *url.URL
	status   int
}

// newPermanentRedirect sums up the redirects that took start to a URL, by a method.
func newPermanentRedirect(start *http.Request, method string, to *url.URL) *permanentRedirect {
	status := http.StatusPermanentRedirect
	if method != start.Method {
		status = http.StatusMovedPermanently
	}
	return &permanentRedirect{from: start.URL, to: to, status: status}
}

// target returns where u has moved to, or nil if that is not known. A cursor in
// the query differs from one attempt to the next, and must not be replaced by an old one.
func (r *permanentRedirect) target(u *url.URL) *url.URL {
	if r == nil || u.EscapedPath() != r.from.EscapedPath() {
		return nil
	}
	to := *r.to
	switch r.from.RawQuery {
	case u.RawQuery:
	case to.RawQuery:
		to.RawQuery = u.RawQuery
	default:
		return nil
	}
	return &to
}
