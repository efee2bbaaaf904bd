package resume

import (
	"errors"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/protocol"
)

// longestCursor is far more than servers accept in a header or a URL.
const longestCursor = 64 << 10

var (
	noCursor = failure.NotResumable("its events have no cursor", failure.Cursor)
	// errOtherGreeting ends a connection that shows a feed's first events to have been news.
	errOtherGreeting = noCursor.After(failure.ErrCut)
	leavesOrigin     = failure.NotResumable("the request for the rest leaves the origin", failure.Resume)
)

// A route knows the ways back to a stream, and builds the request for the rest.
type route struct {
	req      *http.Request // the caller's, as a template
	opening  *http.Request // what was sent in its place, or nil
	header   http.Header   // the first response's, for State
	location *url.URL      // its Content-Location, if that is in the origin

	attempts     bool // they are not turned off
	onlyWatched  bool // the stream is lines or frames whose rules have no way to ask for the rest
	noRerun      bool
	usesLocation bool // reconnects have gone to location, and stay there
}

// A place is where a stream stands.
type place struct {
	rules       *protocol.Rules
	cursor      string
	lastID      string // the cursor for a Content-Location
	cleared     bool   // the server has emptied the cursor
	delivered   int64
	onlyGreeted bool // all that was delivered may be a feed's greeting
}

// A resumption is the request that continues a stream, for each attempt to copy.
type resumption struct {
	req        *http.Request
	cursor     string
	byLocation bool // it goes to the Content-Location, whose cursor is the id field
}

// isIdempotent reports whether r is a GET from a cursor, which may be made just to look.
func (r *resumption) isIdempotent() bool { return request.IsGET(r.req) && r.cursor != "" }

// exists reports whether a stream with these rules could ever be resumed.
func (r *route) exists(rules *protocol.Rules) bool {
	return r.attempts && !r.onlyWatched && (rules.Resume != nil || r.location != nil || r.mayRepeat(rules))
}

// mayRepeat reports whether the caller's own request may be sent again.
func (r *route) mayRepeat(rules *protocol.Rules) bool {
	return request.CanRewind(r.req) && (rules.Resend || (request.IsGET(r.req) && rules.Resume == nil))
}

// needsCursor reports whether asking with none could start the server's work again.
func (r *route) needsCursor(rules *protocol.Rules) bool {
	return r.noRerun && !rules.AllowGaps && !rules.RetryConnect && rules.Close != protocol.CloseReconnect
}

// plan returns the request that resumes the stream, or what stands in its way.
func (r *route) plan(at place) (*resumption, *failure.Problem) {
	switch {
	case r.onlyWatched:
		return nil, sentOnce(at.rules)
	case !r.attempts:
		return nil, failure.NoAttempts
	}
	next, obstacle := r.choose(at)
	if obstacle != nil {
		return nil, obstacle
	}
	switch {
	case len(next.cursor) > longestCursor || !request.FitsHeader(next.req.Header.Get(request.CursorHeader)):
		return nil, failure.NotResumable("no header can carry its cursor", failure.Resume)
	case next.cursor != "":
	case !at.cleared && at.delivered > 0 && !at.onlyGreeted && !at.rules.AllowGaps:
		return nil, noCursor
	case r.needsCursor(at.rules):
		return nil, failure.NotResumable("it has no cursor, and asking again could run it again", failure.AllowGaps)
	case !request.IsIdempotent(next.req):
		return nil, failure.NotResumable("with no cursor, sending the request again could repeat its work", failure.IdempotencyKey)
	}
	return next, nil
}

// choose tries the ways to ask for the rest, in their order of preference.
func (r *route) choose(at place) (*resumption, *failure.Problem) {
	if r.usesLocation {
		return r.atLocation(at), nil
	}
	if r.opening != nil && at.cursor == request.Cursor(r.req) && request.IsGET(r.opening) && request.CanRewind(r.opening) {
		// The saved cursor still holds, and rules that wait for evidence would not move it again.
		return &resumption{req: r.opening, cursor: at.cursor}, nil
	}
	obstacle := sentOnce(at.rules)
	if at.rules.Resume != nil {
		next := r.sameRequest(at.cursor)
		request.MakeGET(next.req)
		err := at.rules.Resume(next.req, protocol.State{Cursor: at.cursor, Header: r.header})
		if err == nil {
			return r.checked(next)
		}
		obstacle = failure.FromUser(err, failure.ErrNotResumable)
		if !errors.Is(err, failure.ErrNotResumable) {
			return nil, obstacle
		}
		if !request.IsGET(r.req) {
			obstacle.Remedy = failure.Relay
		}
	}
	// Before anything has come, the same GET would start the work again, and the location does not.
	begun := at.cursor != "" || at.delivered > 0
	sameGET := at.rules.Resume == nil && request.IsGET(r.req) && request.CanRewind(r.req) && begun
	switch {
	case r.location != nil && !sameGET:
		return r.atLocation(at), nil
	case r.mayRepeat(at.rules):
		return r.sameRequest(at.cursor), nil
	}
	return nil, obstacle
}

// sentOnce is the obstacle for a request that may not be sent again.
func sentOnce(rules *protocol.Rules) *failure.Problem {
	if rules.Name != "" {
		return failure.NotResumable(rules.Name+" has no way to ask for the rest", failure.Relay)
	}
	return failure.NotResumable("sending its request again could repeat the work", failure.Resend)
}

// checked makes a request from Rules.Resume fit to be sent any number of times.
func (r *route) checked(next *resumption) (*resumption, *failure.Problem) {
	if next.req.URL == nil || !origin.Same(next.req.URL, r.req.URL) {
		return nil, leavesOrigin
	}
	if err := request.MakeRewindable(next.req); err != nil {
		return nil, failure.FromUser(err, failure.ErrNotResumable)
	}
	return next, nil
}

func (r *route) atLocation(at place) *resumption {
	next := r.sameRequest(at.lastID)
	request.MakeGET(next.req)
	next.req.URL = r.location
	next.byLocation = true
	return next
}

// sameRequest copies the caller's request, with the cursor in its header.
func (r *route) sameRequest(cursor string) *resumption {
	return &resumption{req: withCursor(r.req, cursor), cursor: cursor}
}

func withCursor(req *http.Request, cursor string) *http.Request {
	req = req.Clone(req.Context())
	request.Delete(req.Header, request.CursorHeader)
	if cursor != "" {
		req.Header.Set(request.CursorHeader, cursor)
	}
	return req
}
