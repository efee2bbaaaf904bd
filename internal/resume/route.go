package resume

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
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
	usesLocation bool // reconnects have gone to location, and stay there

	// These are as in Options, for this request.
	noRerun, endless bool
	on204            reconnect.Kind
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

// A resumption is the request that continues a stream from a place, or else what stands in its way.
type resumption struct {
	at         place
	req        *http.Request // for each attempt to copy
	cursor     string
	byLocation bool // it goes to the Content-Location, whose cursor is the id field
	obstacle   *failure.Problem
}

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

// plan finds the way back from a place.
func (r *route) plan(at place) *resumption {
	next := &resumption{at: at, cursor: at.cursor}
	switch r.choose(next); {
	case next.obstacle != nil:
	case len(next.cursor) > longestCursor || !request.FitsHeader(next.req.Header.Get(request.CursorHeader)):
		next.obstacle = failure.NotResumable("no header can carry its cursor", failure.Resume)
	case next.cursor != "":
	case !at.cleared && at.delivered > 0 && !at.onlyGreeted && !at.rules.AllowGaps:
		next.obstacle = noCursor
	case r.needsCursor(at.rules):
		next.obstacle = failure.NotResumable("it has no cursor, and asking again could run it again", failure.AllowGaps)
	case !request.IsIdempotent(next.req):
		next.obstacle = failure.NotResumable("with no cursor, sending the request again could repeat its work", failure.IdempotencyKey)
	}
	return next
}

// choose gives next the first way to ask for the rest that exists, or an obstacle.
func (r *route) choose(next *resumption) {
	at, obstacle := next.at, sentOnce(next.at.rules)
	switch {
	case r.onlyWatched:
		next.obstacle = obstacle
		return
	case !r.attempts:
		next.obstacle = failure.NoAttempts
		return
	case r.usesLocation:
	case r.opening != nil && at.cursor == request.Cursor(r.req) && request.IsGET(r.opening) && request.CanRewind(r.opening):
		next.req = r.opening // the saved cursor still holds, and rules that wait for evidence would not move it again
		return
	case at.rules.Resume != nil:
		next.req = withCursor(r.req, at.cursor)
		request.MakeGET(next.req)
		err := at.rules.Resume(next.req, protocol.State{Cursor: at.cursor, Header: r.header})
		if !errors.Is(err, failure.ErrNotResumable) {
			next.obstacle = r.check(next.req, err)
			return
		}
		if obstacle = failure.FromUser(err, failure.ErrNotResumable); !request.IsGET(r.req) {
			obstacle.Remedy = failure.Relay
		}
	}
	// Before anything has come, the same GET would start the work again, and the location does not.
	begun := at.cursor != "" || at.delivered > 0
	sameGET := at.rules.Resume == nil && request.IsGET(r.req) && request.CanRewind(r.req) && begun
	switch {
	case r.usesLocation, r.location != nil && !sameGET:
		next.req, next.cursor, next.byLocation = withCursor(r.req, at.lastID), at.lastID, true
		request.MakeGET(next.req)
		next.req.URL = r.location
	case r.mayRepeat(at.rules):
		next.req = withCursor(r.req, at.cursor)
	default:
		next.obstacle = obstacle
	}
}

// sentOnce is the obstacle for a request that may not be sent again.
func sentOnce(rules *protocol.Rules) *failure.Problem {
	if rules.Name != "" {
		return failure.NotResumable(rules.Name+" has no way to ask for the rest", failure.Relay)
	}
	return failure.NotResumable("sending its request again could repeat the work", failure.Resend)
}

// check takes what Rules.Resume has made and returned, and makes req fit to be sent any number of times.
func (r *route) check(req *http.Request, err error) *failure.Problem {
	if err == nil && (req.URL == nil || !origin.Same(req.URL, r.req.URL)) {
		return leavesOrigin
	}
	if err == nil {
		err = request.MakeRewindable(req)
	}
	if err != nil {
		return failure.FromUser(err, failure.ErrNotResumable)
	}
	return nil
}

// withCursor copies req, with the cursor in its header.
func withCursor(req *http.Request, cursor string) *http.Request {
	req = request.Clone(req.Context(), req)
	request.Set(req.Header, request.CursorHeader, cursor)
	return req
}

// SavedCursor returns the Last-Event-ID of the caller's own request, if under these rules
// that asks to go on from it. Otherwise it returns "".
func SavedCursor(req *http.Request, rules *protocol.Rules) string {
	if !request.IsGET(req) && !rules.Resend {
		return "" // it starts work, whatever its header says
	}
	cursor := request.Cursor(req)
	if _, isRelays := wire.ParsePlace(cursor); isRelays || strings.Contains(req.URL.RawQuery, wire.StreamParam+"=") {
		return "" // a relay takes the header, whichever API is behind it
	}
	return cursor
}

// OpeningRequest returns req with its saved cursor where the rules want it, or nil if req is to go as it is.
func OpeningRequest(req *http.Request, cursor string, rules *protocol.Rules) (*http.Request, *failure.Problem) {
	if rules.Resume == nil {
		return nil, nil
	}
	mayBeAnothers := completion.NeedsEvidence(rules) || request.IsForwarded(req)
	next := withCursor(req, cursor)
	switch err := rules.Resume(next, protocol.State{Cursor: cursor}); {
	case err != nil && (mayBeAnothers || errors.Is(err, failure.ErrNotResumable)):
		return nil, nil // the rules have no better request than the caller's own
	case err != nil:
		return nil, failure.FromUser(err, failure.ErrNotResumable)
	case next.URL == nil || !origin.Same(next.URL, req.URL):
		return nil, leavesOrigin
	case !request.IsGET(req) && (next.Method != req.Method || next.URL.Path != req.URL.Path):
		return nil, nil // Resend has allowed this request, not another
	}
	if mayBeAnothers {
		next.Header.Set(request.CursorHeader, cursor)
	}
	return next, nil
}

// VerifyFirst shows the answer to a saved cursor to Rules.Verify, and leaves its body unread. With
// an error it closes that, and returns the answer if it is no stream; limit is as for ReadRefusal.
func VerifyFirst(resp *http.Response, cursor string, rules *protocol.Rules, limit time.Duration) (_ *reconnect.Refusal, err error) {
	state := protocol.State{Cursor: cursor, Header: resp.Header}
	switch {
	case resp.Body != nil && sse.IsStream(resp.StatusCode, resp.Header):
		if err = rules.Verify(resp, state); err != nil {
			request.Discard(resp)
		}
		return nil, err
	case completion.NeedsEvidence(rules), reconnect.IsRedirect(resp.StatusCode):
		return nil, nil // it may be another service's refusal, or the client comes back with the next hop
	}
	var read bytes.Buffer
	shown, body := *resp, &buffer.Lookahead{ReadCloser: cmp.Or[io.ReadCloser](resp.Body, http.NoBody)}
	shown.Body = io.NopCloser(io.TeeReader(io.LimitReader(body, reconnect.RefusalSize), &read))
	err = rules.Verify(&shown, state)
	body.Unread(read.Bytes())
	if resp.Body = body; err != nil {
		return reconnect.ReadRefusal(resp, limit), err
	}
	return nil, nil
}
