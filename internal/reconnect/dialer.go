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

// A dialer sends a stream's reconnects and follows their redirects. An inner
// http.Client will not do, as it passes keys, bodies and the query on to other hosts.
type dialer struct {
	caller
	settings *Settings
	base     http.RoundTripper
	moved    *permanentRedirect
}

// follow sends start. With a refused redirect it returns that response beside the error.
func (d *dialer) follow(ctx context.Context, start *http.Request, limit Limit) (*http.Response, error) {
	req := start
	var via []*http.Request
	if to := d.moved.target(start.URL); to != nil {
		via = append(via, start)
		var err error
		if req, err = d.redirect(via, to, d.moved.keepsBody); err != nil {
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
		keepsBody := resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect
		if req, err = d.redirect(via, to, keepsBody); err != nil {
			return resp, err
		}
		request.Discard(resp)
		if allPermanent = allPermanent && isPermanent(resp.StatusCode); allPermanent {
			d.moved = &permanentRedirect{from: start.URL, to: to, keepsBody: req.Method == start.Method}
		}
	}
}

// Send makes one request, from a copy of req. The jar's cookies are for the stream's own origin only.
// Its error is a *failure.Problem if Stitch, or the user, would not send it.
func (d *dialer) Send(ctx context.Context, req *http.Request, limit Limit) (*http.Response, error) {
	jar := d.settings.Jar
	usesJar := jar != nil && origin.Same(req.URL, d.req.URL)
	req, err := request.Rewind(ctx, req)
	if err != nil {
		cause := fmt.Errorf("the request's body could not be had again: %w", err)
		return nil, &failure.Problem{Sentinel: failure.ErrNotResumable, Cause: cause}
	}
	if usesJar {
		cookies := jar.Cookies(req.URL)
		dropCookies(req.Header, cookies)
		for _, c := range cookies {
			req.AddCookie(c)
		}
	}
	if err := d.prepare(req); err != nil {
		return nil, failure.FromUser(err, failure.ErrRejected)
	}
	resp, err := d.send(WithoutRetries(d.base), req, limit)
	if err != nil {
		return nil, err
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if usesJar {
		jar.SetCookies(req.URL, resp.Cookies())
	}
	return resp, nil
}

// prepare lets the user edit a request, if it goes to the origin that the caller asked.
func (d *dialer) prepare(req *http.Request) error {
	if d.settings.Prepare == nil || !origin.IsCallers(req.URL, d.req) {
		return nil
	}
	err := d.settings.Prepare(req)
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
func (d *dialer) Template(req *http.Request, first *http.Response) *http.Request {
	jar := d.settings.Jar
	if jar == nil {
		return req
	}
	req = request.Clone(req.Context(), req)
	if dropCookies(req.Header, jar.Cookies(d.req.URL)); first != nil {
		jar.SetCookies(d.req.URL, first.Cookies())
	}
	return req
}

// dropCookies takes the cookies that have these names out of h.
func dropCookies(h http.Header, cookies []*http.Cookie) {
	var kept []string
	for pair := range strings.SplitSeq(strings.Join(request.Values(h, "Cookie"), ";"), ";") {
		pair = strings.TrimSpace(pair)
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && !slices.ContainsFunc(cookies, func(c *http.Cookie) bool { return c.Name == name }) {
			kept = append(kept, pair)
		}
	}
	request.Set(h, "Cookie", strings.Join(kept, "; "))
}

// redirect returns the request that follows via, if it is allowed. The first of those is in the stream's origin.
func (d *dialer) redirect(via []*http.Request, to *url.URL, keepsBody bool) (*http.Request, error) {
	start, last := via[0], via[len(via)-1]
	next := request.Clone(start.Context(), start)
	next.URL = to
	if !keepsBody || last.Method != start.Method || request.HasBody(last) != request.HasBody(start) {
		request.MakeGET(next)
	}
	leaves := !origin.Same(to, start.URL)
	if leaves {
		next.Host, next.Header = "", origin.PublicHeader(start.Header)
	}
	var err error
	switch users := d.settings.CheckRedirect; {
	case leaves && request.HasBody(next):
		err = errors.New("it would take the request's body to another origin")
	case to.Scheme != "http" && to.Scheme != "https":
		err = errors.New("it does not lead to an HTTP URL")
	case to.Scheme == "http" && last.URL.Scheme == "https":
		err = errors.New("it leads from HTTPS to HTTP")
	case len(via) > mostRedirects || (users == nil && len(via) > origin.MaxRedirects):
		err = fmt.Errorf("it came after %d others", len(via)-1)
	case users != nil:
		err = users(next, via)
	case leaves:
		err = errors.New("it leads to another origin")
	}
	if check := d.settings.ClientRedirect; err == nil && check != nil {
		// What the client's check adds to the request is not sent.
		err = check(next.Clone(next.Context()), via)
	}
	if err != nil {
		return nil, refusedRedirect(err)
	}
	return next, nil
}

var errRedirect = errors.New("a redirect was not followed")

func refusedRedirect(why error) error {
	return &failure.Problem{Sentinel: failure.ErrRejected, Cause: fmt.Errorf("%w: %w", errRedirect, why), Remedy: failure.CheckRedirect}
}

// IsRedirect reports whether an http.Client would follow a response with this status.
func IsRedirect(status int) bool {
	return isPermanent(status) || status == http.StatusFound || status == http.StatusSeeOther || status == http.StatusTemporaryRedirect
}

func isPermanent(status int) bool {
	return status == http.StatusMovedPermanently || status == http.StatusPermanentRedirect
}

// A permanentRedirect is remembered for later attempts.
type permanentRedirect struct {
	from, to  *url.URL
	keepsBody bool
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
