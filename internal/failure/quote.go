package failure

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

const quoteSize = 300

// Quote returns a colon and the start of a refusal's body, which usually says what
// to mend, less the values in secrets. It returns nothing for an empty body.
func Quote(body []byte, secrets http.Header) string {
	// It is scrubbed before it is shortened, which could leave half a secret unrecognised.
	text := strings.TrimSpace(sse.Scrub(string(body), secrets))
	if len(text) > quoteSize {
		text = text[:quoteSize] + "…"
	}
	if text == "" {
		return ""
	}
	return ": " + text
}
