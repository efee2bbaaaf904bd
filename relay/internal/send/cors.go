package send

import (
	"net/http"
	"slices"
	"strings"
)

// Origins is Options.AllowOrigins, spelled as browsers spell an Origin header.
type Origins []string

// NewOrigins takes origins as people type them.
func NewOrigins(typed []string) Origins {
	var origins Origins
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

// Allows reports whether r comes from a page of one of the origins.
func (a Origins) Allows(r *http.Request) bool {
	return slices.Contains(a, r.Header.Get("Origin"))
}

// SetHeader lets r's page read the response, if its origin is allowed.
func (a Origins) SetHeader(h http.Header, r *http.Request) {
	if !a.Allows(r) {
		return
	}
	h.Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	h.Set("Access-Control-Allow-Credentials", "true")
	h.Add("Vary", "Origin")
	Expose(h, "Retry-After")
}

// AnswerPreflight answers an OPTIONS request for one of the relay's own URLs.
func (a Origins) AnswerPreflight(w http.ResponseWriter, r *http.Request) {
	defer w.WriteHeader(http.StatusNoContent)
	if !a.Allows(r) {
		return
	}
	h := w.Header()
	a.SetHeader(h, r)
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	// A resume repeats the first request's headers, whatever they were.
	if names := r.Header.Values("Access-Control-Request-Headers"); names != nil {
		h.Set("Access-Control-Allow-Headers", strings.Join(names, ", "))
	}
	h.Set("Access-Control-Max-Age", "600")
}
