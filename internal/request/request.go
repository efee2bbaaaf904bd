// Package request reads and copies requests as callers really make them: with an
// empty method, or a header that was filled by hand, in any letter case.
package request

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

// CursorHeader is where standard SSE takes its cursor.
const CursorHeader = "Last-Event-ID"

// IsGET reports whether net/http would send req as a GET.
func IsGET(req *http.Request) bool { return req.Method == http.MethodGet || req.Method == "" }

// IsIdempotent reports whether a server would do req's work once, however often it came.
func IsIdempotent(req *http.Request) bool {
	return IsGET(req) || req.Method == "QUERY" || len(Values(req.Header, "Idempotency-Key")) > 0
}

// IsForwarded reports whether a reverse proxy is passing req on, for a client of its own.
func IsForwarded(req *http.Request) bool { return req.RequestURI != "" }

// HasBody reports whether req has a body to send.
func HasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// CanRewind reports whether req's body, if any, can be had again.
func CanRewind(req *http.Request) bool { return !HasBody(req) || req.GetBody != nil }

// MakeRewindable reads req's body into memory, unless it can be had again already.
func MakeRewindable(req *http.Request) error {
	if CanRewind(req) {
		return nil
	}
	defer req.Body.Close()
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return err
	}
	req.ContentLength = int64(len(body))
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	return nil
}

// Clone is Request.Clone, with a Header that is not nil.
func Clone(ctx context.Context, req *http.Request) *http.Request {
	if req = req.Clone(ctx); req.Header == nil {
		req.Header = http.Header{}
	}
	return req
}

// Rewind returns a copy of req, under ctx, whose body starts afresh.
func Rewind(ctx context.Context, req *http.Request) (*http.Request, error) {
	req = Clone(ctx, req)
	req.RequestURI = "" // httputil.ReverseProxy leaves it set, and an http.Client below would refuse that
	if !HasBody(req) || req.GetBody == nil {
		return req, nil
	}
	var err error
	req.Body, err = req.GetBody()
	return req, err
}

// MakeGET takes the body off req, and all that describes it.
func MakeGET(req *http.Request) {
	req.Method = http.MethodGet
	req.Body = nil
	req.GetBody = nil
	req.ContentLength = 0
	req.TransferEncoding = nil
	req.Trailer = nil
	for _, name := range [...]string{"Content-Type", "Content-Length", "Content-Encoding", "Content-Language", "Expect"} {
		Delete(req.Header, name)
	}
}

// Get is Header.Get for keys in any letter case. It skips empty values, and does not allocate.
// Given several names, it returns a value of any of them.
func Get(h http.Header, names ...string) string {
	for key, values := range h {
		if !slices.ContainsFunc(names, func(name string) bool { return len(key) == len(name) && strings.EqualFold(key, name) }) {
			continue
		}
		for _, value := range values {
			if value != "" {
				return value
			}
		}
	}
	return ""
}

// Values is Header.Values for keys in any letter case.
func Values(h http.Header, name string) []string {
	var values []string
	for key, v := range h {
		if strings.EqualFold(key, name) {
			values = append(values, v...)
		}
	}
	return values
}

// Delete is Header.Del for keys in any letter case.
func Delete(h http.Header, name string) {
	maps.DeleteFunc(h, func(key string, _ []string) bool { return strings.EqualFold(key, name) })
}

// Set is Header.Set for keys in any letter case. An empty value leaves the key out.
func Set(h http.Header, name, value string) {
	if Delete(h, name); value != "" {
		h.Set(name, value)
	}
}

// Cursor returns the Last-Event-ID as a server would read it.
func Cursor(req *http.Request) string { return strings.Trim(Get(req.Header, CursorHeader), " \t") }

// FitsHeader reports whether a server would receive value unchanged. HTTP has no
// room for control characters, and strips white space at either end.
func FitsHeader(value string) bool {
	return strings.Trim(value, " \t") == value &&
		!strings.ContainsFunc(value, func(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7F })
}
