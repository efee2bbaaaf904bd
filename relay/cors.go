package relay

import (
	"net/http"
	"slices"
	"strings"
)

// allowedOrigins is Options.AllowOrigins, spelled as browsers spell an Origin header.
type allowedOrigins []string

func newAllowedOrigins(typed []string) allowedOrigins {
	var origins allowedOrigins
	for _, origin := range typed {
		origin = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(origin)), "/")
		switch scheme, _, _ := strings.Cut(origin, "://"); scheme {
		case "":
			continue
		case "http":
			origin = strings.TrimSuffix(origin, ":80")
		case "https":
			origin = strings.TrimSuffix(origin, ":443")
		}
		origins = append(origins, origin)
	}
	return origins
}

func (a allowedOrigins) allows(r *http.Request) bool {
	return slices.Contains(a, r.Header.Get("Origin"))
}

// setHeader lets r's page read the response, if its origin is allowed.
func (a allowedOrigins) setHeader(h http.Header, r *http.Request) {
	if !a.allows(r) {
		return
	}
	h.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Add("Vary", "Origin")
	expose(h, "Retry-After")
}

func (a allowedOrigins) answerPreflight(w http.ResponseWriter, r *http.Request) {
	defer w.WriteHeader(http.StatusNoContent)
	if !a.allows(r) {
		return
	}
	h := w.Header()
	a.setHeader(h, r)
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	// A resume repeats the first request's headers, whatever they were.
	if names := r.Header.Values("Access-Control-Request-Headers"); names != nil {
		h.Set("Access-Control-Allow-Headers", strings.Join(names, ", "))
	}
	h.Set("Access-Control-Max-Age", "600")
}
