package auth

import (
	"net/http"
	"slices"
	"strings"
	"time"
)

// RenewCookies gives r the cookies that its client will hold once it has seen these
// Set-Cookie lines. A login whose cookie is good once has used up the one that r came with.
//
// Cookies are kept as text, since net/http would drop a value with a quote or UTF-8 in it.
func RenewCookies(r *http.Request, setCookies []string) {
	if len(setCookies) == 0 {
		return
	}
	var pairs []string
	for pair := range strings.SplitSeq(strings.Join(r.Header.Values("Cookie"), ";"), ";") {
		if pair = strings.TrimSpace(pair); pair != "" {
			pairs = append(pairs, pair)
		}
	}
	for _, line := range setCookies {
		renewed, attributes, _ := strings.Cut(line, ";")
		name := cookieName(renewed)
		cookie, err := http.ParseSetCookie(name + "=;" + attributes)
		if err != nil || !strings.HasPrefix(r.URL.Path+"/", strings.TrimSuffix(cookie.Path, "/")+"/") {
			continue
		}
		pairs = slices.DeleteFunc(pairs, func(pair string) bool { return cookieName(pair) == name })
		if !isExpired(cookie) {
			pairs = append(pairs, strings.TrimSpace(renewed))
		}
	}
	r.Header.Del("Cookie")
	if len(pairs) > 0 {
		r.Header.Set("Cookie", strings.Join(pairs, "; "))
	}
}

func cookieName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return strings.TrimSpace(name)
}

func isExpired(c *http.Cookie) bool {
	return c.MaxAge < 0 || (c.MaxAge == 0 && !c.Expires.IsZero() && c.Expires.Before(time.Now()))
}
