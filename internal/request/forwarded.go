package request

import "net/http"

// NoteOrigin says in h, the header of a request that is sent on r's behalf, which
// address r's client used. What a proxy further out has said of that stays.
func NoteOrigin(h http.Header, r *http.Request) {
	if h.Get("X-Forwarded-Host") == "" && r.Host != "" {
		h.Set("X-Forwarded-Host", r.Host)
	}
	if h.Get("X-Forwarded-Proto") == "" {
		h.Set("X-Forwarded-Proto", "http") // the command has no TLS of its own
	}
}
