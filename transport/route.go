package transport

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
)

// longestCursor is far more than servers accept in a header or a URL.
const longestCursor = 64 << 10

// A route knows the ways back to a stream, and builds the request for the rest.
type route struct {
	call         *call
	header       http.Header // the first response's, for State
	location     *url.URL    // its Content-Location, if that is in the origin
	usesLocation bool        // a reconnect has gone there, and so will all later ones
	ownCookies   string      // the Cookie header without the jar's share
}

// A resumption is the request that continues a stream, for each attempt to copy.
type resumption struct {
	req        *http.Request
	state      State
	byLocation bool // it goes to the Content-Location, whose cursor is the id field
}

func newRoute(c *call, resp *http.Response) route {
	r := route{call: c}
	if c.rules.Resume != nil || c.rules.Verify != nil {
		r.header = resp.Header.Clone()
	}
	if ref := resp.Header.Get("Content-Location"); ref != "" {
		if u, err := c.req.URL.Parse(ref); err == nil && origin.Same(u, c.req.URL) {
			r.location = u
		}
	}
	if jar := c.policy.Jar; jar != nil {
		r.ownCookies = withoutCookies(strings.Join(request.Values(c.req.Header, "Cookie"), "; "), jar.Cookies(c.req.URL))
		storeCookies(jar, c.req.URL, resp)
	}
	return r
}

// exists reports whether a stream with these rules could ever be resumed.
func (r *route) exists(rules *Rules) bool {
	return r.call.policy.MaxAttempts > 0 && (rules.Resume != nil || r.location != nil || r.mayRepeat(rules))
}

// mayRepeat reports whether the caller's own request may be sent again.
func (r *route) mayRepeat(rules *Rules) bool {
	req := r.call.req
	return request.CanRewind(req) && (rules.Resend || (request.IsGET(req) && rules.Resume == nil))
}

// plan returns the request that resumes the stream, or what stands in its way.
func (r *route) plan(s *snapshot) (*resumption, *problem) {
	if r.call.policy.MaxAttempts < 0 {
		return nil, notResumable("attempts are turned off", failure.MaxAttempts)
	}
	next, obstacle := r.choose(s)
	if obstacle != nil {
		return nil, obstacle
	}
	switch cursor := next.state.Cursor; {
	case cursor == "" && !s.cursorCleared && s.delivered() > 0 && !s.rules.AllowGaps:
		return nil, notResumable("its events have no cursor", failure.Cursor)
	case cursor == "" && !request.IsGET(next.req) && len(request.Values(next.req.Header, "Idempotency-Key")) == 0:
		return nil, notResumable("with no cursor, sending the request again could repeat its work", failure.IdempotencyKey)
	case len(cursor) > longestCursor || !request.FitsHeader(next.req.Header.Get(request.CursorHeader)):
		return nil, notResumable("no header can carry its cursor", failure.Resume)
	}
	return next, nil
}

// commit notes that a planned request is being sent.
func (r *route) commit(next *resumption) { r.usesLocation = next.byLocation }

// choose tries the ways to ask for the rest, in their order of preference.
func (r *route) choose(s *snapshot) (*resumption, *problem) {
	if r.usesLocation {
		return r.atLocation(s), nil
	}
	obstacle := notResumable("its request is not one that may be sent again", failure.Resend)
	if s.rules.Resume != nil {
		next := r.sameRequest(s.cursor)
		request.MakeGET(next.req)
		err := s.rules.Resume(next.req, next.state)
		switch {
		case err == nil && (next.req.URL == nil || !origin.Same(next.req.URL, r.call.req.URL)):
			return nil, notResumable("the request for the rest leaves the origin", failure.Resume)
		case err == nil:
			return next, nil
		}
		obstacle = userProblem(err, ErrNotResumable)
		if !errors.Is(err, ErrNotResumable) {
			return nil, obstacle
		}
	}

	// Before anything has come, the same GET would start the work again, and the location does not.
	begun := s.cursor != "" || s.delivered() > 0
	sameGET := s.rules.Resume == nil && request.IsGET(r.call.req) && request.CanRewind(r.call.req) && begun
	switch {
	case r.location != nil && !sameGET:
		return r.atLocation(s), nil
	case r.mayRepeat(s.rules):
		return r.sameRequest(s.cursor), nil
	}
	return nil, obstacle
}

func (r *route) atLocation(s *snapshot) *resumption {
	next := r.sameRequest(s.lastID)
	request.MakeGET(next.req)
	next.req.URL = r.location
	next.byLocation = true
	return next
}

// sameRequest copies the caller's request, with the cursor in its header.
func (r *route) sameRequest(cursor string) *resumption {
	req := r.call.req.Clone(r.call.req.Context())
	if req.Header == nil {
		req.Header = http.Header{}
	}
	request.Delete(req.Header, request.CursorHeader)
	if cursor != "" {
		req.Header.Set(request.CursorHeader, cursor)
	}
	if r.call.policy.Jar != nil {
		setCookies(req.Header, r.ownCookies)
	}
	return &resumption{req: req, state: State{Cursor: cursor, Header: r.header}}
}
