package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

// A finalError is a reconnect that Stitch itself would not send, or send on.
type finalError struct {
	problem
	redirect bool
}

func (e *finalError) Error() string { return e.cause.Error() }

// A move is a permanent redirect, remembered for later attempts.
type move struct {
	from, to *url.URL
	status   int
}

// target returns where u has moved to, or nil if that is not known. A cursor in
// the query differs from one attempt to the next, and must not be replaced by an old one.
func (m *move) target(u *url.URL) *url.URL {
	if m == nil || u.EscapedPath() != m.from.EscapedPath() {
		return nil
	}
	to := *m.to
	switch m.from.RawQuery {
	case u.RawQuery:
	case to.RawQuery:
		to.RawQuery = u.RawQuery
	default:
		return nil
	}
	return &to
}

// follow sends a reconnect and follows its redirects. An inner http.Client will
// not do, as it passes keys, bodies and the query on to other hosts. With a
// refused redirect it returns that response beside the error.
func (b *body) follow(ctx context.Context, start *http.Request, suspect bool) (*http.Response, error) {
	req, via, permanent := start, []*http.Request(nil), true
	if to := b.route.moved.target(start.URL); to != nil {
		via = append(via, start)
		var err error
		if req, err = b.redirect(via, to, b.route.moved.status); err != nil {
			return nil, err
		}
	}
	for {
		resp, err := b.hop(ctx, req, suspect)
		if err != nil || !isRedirect(resp.StatusCode) {
			return resp, err
		}
		via = append(via, req)
		location := resp.Header.Get("Location")
		to, err := req.URL.Parse(location)
		if err != nil || location == "" {
			return resp, refusedRedirect(errors.New("its Location is missing or malformed"))
		}
		if req, err = b.redirect(via, to, resp.StatusCode); err != nil {
			return resp, err
		}
		discard(resp)

		permanent = permanent &&
			(resp.StatusCode == http.StatusMovedPermanently || resp.StatusCode == http.StatusPermanentRedirect)
		if permanent {
			b.route.moved = &move{from: start.URL, to: to, status: http.StatusPermanentRedirect}
			if req.Method != start.Method {
				b.route.moved.status = http.StatusMovedPermanently
			}
		}
	}
}

// hop sends one request. Cookies and Prepare are for the stream's own origin only.
func (b *body) hop(ctx context.Context, req *http.Request, suspect bool) (*http.Response, error) {
	home, jar := origin.Same(req.URL, b.req.URL), b.policy.Jar
	req, err := request.Rewind(ctx, req)
	if err != nil {
		return nil, &finalError{problem: *notResumable(fmt.Errorf("the request's body could not be had again: %w", err), failure.None)}
	}
	if home {
		if jar != nil {
			addCookies(jar, req)
		}
		if err := b.prepare(req); err != nil {
			return nil, &finalError{problem: problem{orSentinel(err, ErrRejected), err, failure.None}}
		}
	}
	resp, err := b.send(req, suspect)
	if err != nil {
		return nil, err
	}
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	if home && jar != nil {
		storeCookies(jar, req.URL, resp)
	}
	return resp, nil
}

// redirect returns the request for the hop after via, if it is allowed.
func (b *body) redirect(via []*http.Request, to *url.URL, status int) (*http.Request, error) {
	start, last := via[0], via[len(via)-1]
	next := start.Clone(start.Context())
	next.URL = to
	keepsBody := status == http.StatusTemporaryRedirect || status == http.StatusPermanentRedirect
	if !keepsBody || last.Method != start.Method || request.HasBody(last) != request.HasBody(start) {
		request.MakeGET(next)
	}
	if !origin.Same(to, start.URL) {
		if request.HasBody(next) {
			return nil, refusedRedirect(errors.New("it would take the request's body to another origin"))
		}
		next.Host, next.Header = "", origin.PublicHeader(start.Header)
	}

	err := b.policy.allowRedirect(next, via)
	if check := b.transport.clientRedirect; err == nil && check != nil {
		// The client's check may refuse, but what it adds to the request is not sent.
		err = check(next.Clone(next.Context()), via)
	}
	if err != nil {
		return nil, refusedRedirect(err)
	}
	return next, nil
}

func refusedRedirect(why error) error {
	cause := fmt.Errorf("a redirect was not followed: %w", why)
	return &finalError{problem{ErrRejected, cause, failure.CheckRedirect}, true}
}

func isRedirect(status int) bool {
	switch status {
	case http.StatusMovedPermanently, http.StatusFound, http.StatusSeeOther,
		http.StatusTemporaryRedirect, http.StatusPermanentRedirect:
		return true
	}
	return false
}
