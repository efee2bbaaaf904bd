package transport

import (
	"errors"
	"net/http"
	"net/url"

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
	usesLocation bool        // reconnects go to location
	ownCookies   string      // the Cookie header without the jar's share
}

// A resumption is the request that continues a stream, for each attempt to copy.
type resumption struct {
	req        *http.Request
	state      State
	byLocation bool // it goes to the Content-Location, whose cursor is the id field
}

// newRoute takes the rules that the request points to.
func newRoute(c *call, rules *Rules, resp *http.Response) route {
	r := route{call: c, header: resp.Header, location: c.contentLocation(resp), ownCookies: c.ownCookies()}
	if rules.Resume != nil || rules.Verify != nil {
		r.header = resp.Header.Clone() // the caller may change its own
	}
	c.keepCookies(resp)
	return r
}

// contentLocation returns that of the first response, or nil if it has none in the origin.
func (c *call) contentLocation(resp *http.Response) *url.URL {
	if ref := resp.Header.Get("Content-Location"); ref != "" {
		if u, err := c.first().URL.Parse(ref); err == nil && origin.Same(u, c.req.URL) {
			return u
		}
	}
	return nil
}

// exists reports whether a stream with these rules could ever be resumed.
func (r *route) exists(rules *Rules) bool {
	return r.call.policy.MaxAttempts >= 0 && (rules.Resume != nil || r.location != nil || r.mayRepeat(rules))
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
	case cursor == "" && !request.IsIdempotent(next.req):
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
	if opening := r.call.opening; opening != nil && s.cursor == request.Cursor(r.call.req) && request.IsGET(opening) && request.CanRewind(opening) {
		// The saved cursor still holds, and rules that wait for evidence would not move it again.
		return r.resend(opening.Clone(opening.Context()), s.cursor), nil
	}
	obstacle := sentOnce(s.rules)
	if s.rules.Resume != nil {
		next := r.sameRequest(s.cursor)
		request.MakeGET(next.req)
		err := s.rules.Resume(next.req, next.state)
		if err == nil {
			return r.checked(next)
		}
		obstacle = userProblem(err, ErrNotResumable)
		if !errors.Is(err, ErrNotResumable) {
			return nil, obstacle
		}
		if !request.IsGET(r.call.req) {
			obstacle.remedy = failure.Relay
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

// sentOnce is the obstacle for a request that may not be sent again.
func sentOnce(rules *Rules) *problem {
	if rules.Name != "" {
		return notResumable(rules.Name+" has no way to ask for the rest", failure.Relay)
	}
	return notResumable("sending its request again could repeat the work", failure.Resend)
}

func leavesOrigin() *problem {
	return notResumable("the request for the rest leaves the origin", failure.Resume)
}

// checked makes a request from Rules.Resume fit to be sent any number of times.
func (r *route) checked(next *resumption) (*resumption, *problem) {
	if next.req.URL == nil || !origin.Same(next.req.URL, r.call.req.URL) {
		return nil, leavesOrigin()
	}
	if err := request.MakeRewindable(next.req); err != nil {
		return nil, userProblem(err, ErrNotResumable)
	}
	return next, nil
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
	return r.resend(req, cursor)
}

// resend takes a copy of a request that has been sent before.
func (r *route) resend(req *http.Request, cursor string) *resumption {
	if r.call.policy.Jar != nil {
		setCookies(req.Header, r.ownCookies)
	}
	return &resumption{req: req, state: State{Cursor: cursor, Header: r.header}}
}
