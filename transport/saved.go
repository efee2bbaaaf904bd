package transport

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/origin"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/wire"
)

// A saved cursor is the Last-Event-ID of the caller's own request. This file is
// "Starting from a saved cursor" in docs/behaviour.md.

// savedCursor returns the cursor that req asks to go on from under these rules, or "".
func savedCursor(req *http.Request, rules *Rules) string {
	if !request.IsGET(req) && !rules.Resend {
		return "" // it starts work, whatever its header says
	}
	cursor := request.Cursor(req)
	if cursor == "" {
		return ""
	}
	if _, isRelays := wire.ParsePlace(cursor); isRelays || strings.Contains(req.URL.RawQuery, wire.StreamParam+"=") {
		return "" // a relay takes the header, whichever API is behind it
	}
	return cursor
}

// isForwarded reports whether a reverse proxy is passing req on. Its cursor is then
// some client's, which gets the server's answer and must be left to judge it.
func isForwarded(req *http.Request) bool { return req.RequestURI != "" }

// connectFrom makes the first connection from a saved cursor, by the rules that the
// request points to. others are those that apply if the stream is another service's.
func (c *call) connectFrom(cursor string, rules, others *Rules) (*http.Response, error) {
	var obstacle *problem
	if c.opening, obstacle = openingRequest(c.req, cursor, rules); obstacle != nil {
		if c.req.Body != nil {
			_ = c.req.Body.Close() // no transport will
		}
		return nil, &Error{Cursor: cursor, Err: obstacle.explain(c.req)}
	}
	resp, err := c.connect(rules, others)
	if err != nil || rules.Verify == nil || isForwarded(c.req) {
		return resp, err
	}
	if err := verifyFirst(resp, cursor, rules); err != nil {
		partial := &Error{Cursor: cursor, Err: userProblem(err, ErrRejected).explain(c.req)}
		if !isStream(resp) {
			partial.Response = readRefusal(newConnection(resp, nil, c.policy)).response()
		}
		discard(resp)
		return nil, partial
	}
	return resp, nil
}

// openingRequest returns req with the cursor where the rules want it, or nil if req is to go as it is.
func openingRequest(req *http.Request, cursor string, rules *Rules) (*http.Request, *problem) {
	if rules.Resume == nil {
		return nil, nil
	}
	mayBeAnothers := needsEvidence(rules) || isForwarded(req)
	next := req.Clone(req.Context())
	request.Delete(next.Header, request.CursorHeader)
	next.Header.Set(request.CursorHeader, cursor)

	switch err := rules.Resume(next, State{Cursor: cursor}); {
	case err != nil && (mayBeAnothers || errors.Is(err, ErrNotResumable)):
		return nil, nil // the rules have no better request than the caller's own
	case err != nil:
		return nil, userProblem(err, ErrNotResumable)
	case next.URL == nil || !origin.Same(next.URL, req.URL):
		return nil, leavesOrigin()
	case !request.IsGET(req) && (next.Method != req.Method || next.URL.Path != req.URL.Path):
		return nil, nil // Resend has allowed this request, not another
	}
	if mayBeAnothers {
		next.Header.Set(request.CursorHeader, cursor)
	}
	return next, nil
}

// verifyFirst shows the first answer to Rules.Verify, and leaves its body unread.
func verifyFirst(resp *http.Response, cursor string, rules *Rules) error {
	state := State{Cursor: cursor, Header: resp.Header}
	switch {
	case isStream(resp):
		return rules.Verify(resp, state)
	case needsEvidence(rules), isRedirect(resp.StatusCode):
		return nil // it may be another service's refusal, or the client comes back with the next hop
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	var read bytes.Buffer
	shown := *resp
	shown.Body = io.NopCloser(io.TeeReader(io.LimitReader(resp.Body, refusalSize), &read))
	err := rules.Verify(&shown, state)
	if read.Len() > 0 {
		resp.Body = readCloser{io.MultiReader(&read, resp.Body), resp.Body}
	}
	return err
}

type readCloser struct {
	io.Reader
	io.Closer
}

// A savedEvent recognises the event that a saved cursor came from, when a server
// opens with it. Only its cursor is known, so nothing older can be told from news.
type savedEvent struct{ cursor string } // empty once that chance has passed

func newSavedEvent(cursor string) savedEvent {
	if cursor == "0" {
		return savedEvent{} // programs send it to ask for everything, event 0 included
	}
	return savedEvent{cursor}
}

func (s *savedEvent) expected() bool { return s.cursor != "" }

// take is given each block's cursor in turn, and reports whether the block is that event.
func (s *savedEvent) take(cursor []byte, isEvent bool) bool {
	same := string(cursor) == s.cursor
	if cursor == nil || (same && !isEvent) {
		return false
	}
	s.cursor = ""
	return same
}
