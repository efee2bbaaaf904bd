package transport

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/stitch/stitch/internal/request"
)

// By the time a request reaches a transport, its client has merged the jar's
// cookies with the caller's own. A reconnect needs the caller's as they were and
// the jar's as they are now, each name once.

// ownCookies returns the caller's Cookie header without the jar's share. It comes before keepCookies.
func (c *call) ownCookies() string {
	if c.policy.Jar == nil {
		return ""
	}
	return withoutCookies(strings.Join(request.Values(c.req.Header, "Cookie"), "; "), c.policy.Jar.Cookies(c.req.URL))
}

// keepCookies gives the jar those of the first response.
func (c *call) keepCookies(resp *http.Response) {
	if c.policy.Jar != nil {
		storeCookies(c.policy.Jar, c.req.URL, resp)
	}
}

// withoutCookies returns a Cookie header less the cookies that have these names.
func withoutCookies(header string, cookies []*http.Cookie) string {
	var kept []string
	for pair := range strings.SplitSeq(header, ";") {
		pair = strings.TrimSpace(pair)
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && !slices.ContainsFunc(cookies, func(c *http.Cookie) bool { return c.Name == name }) {
			kept = append(kept, pair)
		}
	}
	return strings.Join(kept, "; ")
}

func setCookies(h http.Header, cookies string) {
	request.Delete(h, "Cookie")
	if cookies != "" {
		h.Set("Cookie", cookies)
	}
}

func addCookies(jar http.CookieJar, req *http.Request) {
	cookies := jar.Cookies(req.URL)
	setCookies(req.Header, withoutCookies(req.Header.Get("Cookie"), cookies))
	for _, c := range cookies {
		req.AddCookie(c)
	}
}

func storeCookies(jar http.CookieJar, u *url.URL, resp *http.Response) {
	if cookies := resp.Cookies(); len(cookies) > 0 {
		jar.SetCookies(u, cookies)
	}
}
