package protocol

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
)

// resumeFunc is the type of Rules.Resume.
type resumeFunc = func(next *http.Request, s State) error

// cannot is a refusal to resume. Its text says why, in the user's terms. It leaves
// the transport free to use the response's Content-Location, which a plain error does not.
type cannot string

func (why cannot) Error() string { return string(why) }

func (cannot) Unwrap() error { return failure.ErrNotResumable }

// refuse is the Resume of an API that must never be reconnected.
func refuse(why string) resumeFunc {
	err := errors.New(why)
	return func(*http.Request, State) error { return err }
}

// onceMoved uses resume once the stream has moved the cursor. Until then it sends
// the GET r again as it was, because the stream may be another service's.
//
// A State with no Header has a saved cursor, which is no use unless it is put in its place.
func onceMoved(r *http.Request, resume resumeFunc) resumeFunc {
	return func(next *http.Request, s State) error {
		if s.Header == nil || s.Cursor != request.Cursor(r) {
			return resume(next, s)
		}
		return restoreBody(next, r)
	}
}

// restoreBody gives next the body of r, which the transport has taken off.
func restoreBody(next, r *http.Request) error {
	if !request.HasBody(r) {
		return nil
	}
	next.Body = bodyAgain(r)
	if next.Body == nil {
		return cannot("the request's body cannot be sent again")
	}
	next.GetBody = r.GetBody
	next.ContentLength = r.ContentLength
	for _, name := range []string{"Content-Type", "Content-Encoding"} {
		if value := request.Get(r.Header, name); value != "" {
			next.Header.Set(name, value)
		}
	}
	return nil
}

// appendID adds an id from the stream to u's path, as exactly one segment.
func appendID(u *url.URL, id string) error {
	if id == "" || id == "." || id == ".." {
		return cannot("the server had not yet given the answer an id to ask for it by")
	}
	u.RawPath = strings.TrimSuffix(u.EscapedPath(), "/") + "/" + url.PathEscape(id)
	u.Path = strings.TrimSuffix(u.Path, "/") + "/" + id
	return nil
}

// setQuery sets a parameter, or removes it if value is empty. The others stay
// byte for byte, since url.Values would reorder them and lose those it cannot parse.
func setQuery(u *url.URL, name, value string) {
	var pairs []string
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if pair != "" && parameterName(pair) != name {
			pairs = append(pairs, pair)
		}
	}
	if value != "" {
		pairs = append(pairs, url.QueryEscape(name)+"="+url.QueryEscape(value))
	}
	u.RawQuery = strings.Join(pairs, "&")
}

// parameterName returns the name in a query's name=value, or "" if it is malformed.
func parameterName(pair string) string {
	escaped, _, _ := strings.Cut(pair, "=")
	name, _ := url.QueryUnescape(escaped)
	return name
}

// cursorInQuery moves a cursor that is no SSE id from the header to the query.
func cursorInQuery(next *http.Request, name string, s State) {
	next.Header.Del(request.CursorHeader)
	if s.Cursor != "" {
		setQuery(next.URL, name, s.Cursor)
	}
}

// expiredOn400 is Verify for an API that answers 400 once it has forgotten a stream.
func expiredOn400(resp *http.Response, _ State) error {
	if resp.StatusCode == http.StatusBadRequest {
		return fmt.Errorf("%w: it answered 400 Bad Request", failure.ErrExpired)
	}
	return nil
}
