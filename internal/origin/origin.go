// Package origin holds the rules that keep a request's credentials at the server
// that they were meant for.
package origin

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// MaxRedirects is how many redirects in a row are followed by default.
const MaxRedirects = 10

// Same reports whether two URLs have the same scheme, host and port.
func Same(a, b *url.URL) bool {
	return strings.EqualFold(a.Scheme, b.Scheme) && strings.EqualFold(a.Hostname(), b.Hostname()) && port(a) == port(b)
}

func port(u *url.URL) string {
	if strings.EqualFold(u.Scheme, "https") {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

// IsCallers reports whether u is in the origin that req's caller asked. That is
// not req's own if an http.Client made req to follow a redirect.
func IsCallers(u *url.URL, req *http.Request) bool {
	for req.Response != nil {
		req = req.Response.Request
		if req == nil {
			return false // a transport lost the trail
		}
	}
	return Same(u, req.URL)
}

// ContentLocation returns that of the response to req, or nil if it has none in req's origin.
func ContentLocation(req *http.Request, resp *http.Response) *url.URL {
	if ref := resp.Header.Get("Content-Location"); ref != "" {
		if u, err := req.URL.Parse(ref); err == nil && Same(u, req.URL) {
			return u
		}
	}
	return nil
}

var publicHeaders = []string{"Accept", "User-Agent", "Last-Event-Id"}

// PublicHeader returns the part of a request's header that another origin may see.
func PublicHeader(h http.Header) http.Header {
	public := http.Header{}
	for key, values := range h {
		if name := http.CanonicalHeaderKey(key); slices.Contains(publicHeaders, name) {
			public[name] = append(public[name], values...)
		}
	}
	return public
}
