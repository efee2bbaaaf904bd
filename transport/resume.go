package transport

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

const (
	// longestCursor is far more than servers accept in a header or a URL.
	longestCursor = 64 << 10
)

// route is what the first exchange told us of the way back to a stream.
type route struct {
	header   http.Header // the first response's, for State
	location *url.URL    // its Content-Location, if in the origin
	located  bool        // reconnects have come to use location
	cookies  string      // the Cookie header without the jar's share
	moved    *move
}

func newRoute(c *call, resp *http.Response) route {
	var r route
	if c.rules.Resume != nil || c.rules.Verify != nil {
		r.header = resp.Header.Clone()
	}
	if ref := resp.Header.Get("Content-Location"); ref != "" {
		if u, err := c.req.URL.Parse(ref); err == nil && origin.Same(u, c.req.URL) {
			r.location = u
		}
	}
	if jar := c.policy.Jar; jar != nil {
		r.cookies = withoutCookies(strings.Join(request.Values(c.req.Header, "Cookie"), "; "), jar.Cookies(c.req.URL))
		storeCookies(jar, c.req.URL, resp)
	}
	return r
}

// A resumption is the request that continues a stream, for each attempt to copy.
type resumption struct {
	req   *http.Request
	state State
}

func (b *body) mayEverResume() bool {
	return b.policy.MaxAttempts > 0 && (b.rules.Resume != nil || b.route.location != nil || b.mayRepeat())
}

// mayRepeat reports whether the caller's own request may be sent again.
func (b *body) mayRepeat() bool {
	return request.CanRewind(b.req) && (b.rules.Resend || (request.IsGET(b.req) && b.rules.Resume == nil))
}

// plan returns the request that resumes the stream, or what stands in its way.
func (b *body) plan() (*resumption, *problem) {
	if b.policy.MaxAttempts < 0 {
		return nil, notResumable(errors.New("attempts are turned off"), failure.MaxAttempts)
	}
	req, obstacle := b.nextRequest()
	if obstacle != nil {
		return nil, obstacle
	}
	s := &b.stream
	switch {
	case len(s.cursor) == 0 && !s.cleared && s.news > 0 && !b.rules.AllowGaps:
		return nil, notResumable(errors.New("its events have no cursor"),
			failure.Cursor)
	case len(s.cursor) == 0 && !request.IsGET(req) && len(request.Values(req.Header, "Idempotency-Key")) == 0:
		return nil, notResumable(errors.New("with no cursor, sending the request again could repeat its work"),
			failure.IdempotencyKey)
	case len(s.cursor) > longestCursor || !request.FitsHeader(req.Header.Get(request.CursorHeader)):
		return nil, notResumable(errors.New("no header can carry its cursor"),
			failure.Resume)
	}
	return &resumption{req: req, state: b.state()}, nil
}

// nextRequest tries the ways to ask for the rest, in their order of preference.
func (b *body) nextRequest() (*http.Request, *problem) {
	obstacle := notResumable(errors.New("its request is not one that may be sent again"),
		failure.Resend)
	if b.rules.Resume != nil && !b.route.located {
		req := b.copyRequest()
		request.MakeGET(req)
		err := b.rules.Resume(req, b.state())
		switch {
		case err == nil && (req.URL == nil || !origin.Same(req.URL, b.req.URL)):
			return nil, notResumable(errors.New("the request for the rest leaves the origin"), failure.Resume)
		case err == nil:
			return req, nil
		}
		obstacle = &problem{orSentinel(err, ErrNotResumable), err, failure.None}
		if !errors.Is(err, ErrNotResumable) {
			return nil, obstacle
		}
	}
	// Before anything has come, the same GET would start the work again, and the location does not.
	begun := len(b.stream.cursor) > 0 || b.stream.news > 0
	sameGET := b.rules.Resume == nil && request.IsGET(b.req) && request.CanRewind(b.req) && begun && !b.route.located
	if b.route.location != nil && !sameGET {
		b.route.located = true
		b.stream.goByID()
		req := b.copyRequest()
		request.MakeGET(req)
		req.URL = b.route.location
		return req, nil
	}
	if b.mayRepeat() {
		return b.copyRequest(), nil
	}
	return nil, obstacle
}

func (b *body) state() State { return State{Cursor: string(b.stream.cursor), Header: b.route.header} }

func (b *body) copyRequest() *http.Request {
	req := b.req.Clone(b.req.Context())
	if req.Header == nil {
		req.Header = http.Header{}
	}
	request.Delete(req.Header, request.CursorHeader)
	if len(b.stream.cursor) > 0 {
		req.Header.Set(request.CursorHeader, string(b.stream.cursor))
	}
	if b.policy.Jar != nil {
		setCookies(req.Header, b.route.cookies)
	}
	return req
}

func notResumable(why error, remedy failure.Remedy) *problem {
	return &problem{ErrNotResumable, why, remedy}
}

// after adds what ended the connection to the reason why it cannot be replaced.
func (f *problem) after(cause error) *problem {
	return &problem{f.sentinel, fmt.Errorf("%w; %w", f.cause, cause), f.remedy}
}
