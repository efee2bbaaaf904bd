package protocol

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/transport"
)

const cursorHeader = "Last-Event-ID"

// Matching must not allocate: every request of a program passes through it.

func isGET(r *http.Request) bool { return r.Method == http.MethodGet || r.Method == "" }

func pathOf(r *http.Request) string {
	if r.URL == nil {
		return ""
	}
	return strings.TrimSuffix(r.URL.Path, "/")
}

func posts(r *http.Request, suffix string) bool {
	return r.Method == http.MethodPost && strings.HasSuffix(pathOf(r), suffix)
}

// gets reports whether r is a GET of …collection/{id}suffix.
func gets(r *http.Request, collection, suffix string) bool {
	path, ok := strings.CutSuffix(pathOf(r), suffix)
	slash := strings.LastIndexByte(path, '/')
	return ok && isGET(r) && slash >= 0 && strings.HasSuffix(path[:slash], collection)
}

// header is Header.Get for a map that may have been filled by hand, in any letter case.
func header(r *http.Request, name string) string {
	for key, values := range r.Header {
		if len(values) > 0 && strings.EqualFold(key, name) {
			return values[0]
		}
	}
	return ""
}

// appendID adds an id from the stream to u's path, as exactly one segment.
func appendID(u *url.URL, id string) error {
	if id == "" || id == "." || id == ".." {
		return cannot("the stream gave no id to ask for it by")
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
		key, _, _ := strings.Cut(pair, "=")
		if key, _ = url.QueryUnescape(key); pair != "" && key != name {
			pairs = append(pairs, pair)
		}
	}
	if value != "" {
		pairs = append(pairs, url.QueryEscape(name)+"="+url.QueryEscape(value))
	}
	u.RawQuery = strings.Join(pairs, "&")
}

// cursorInQuery moves a cursor that is no SSE id from the header to the query.
func cursorInQuery(next *http.Request, name string, s transport.State) {
	next.Header.Del(cursorHeader)
	if s.Cursor != "" {
		setQuery(next.URL, name, s.Cursor)
	}
}

func cannot(why string) error { return fmt.Errorf("%w: %s", transport.ErrNotResumable, why) }

// expiredOn400 is Verify for an API that answers 400 once it has forgotten a stream.
func expiredOn400(resp *http.Response, _ transport.State) error {
	if resp.StatusCode == http.StatusBadRequest {
		return fmt.Errorf("%w: it answered 400 Bad Request", transport.ErrExpired)
	}
	return nil
}
