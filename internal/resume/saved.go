package resume

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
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
			reconnect.Discard(resp)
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
