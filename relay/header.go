package relay

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

func replaceHeader(dst, src http.Header) {
	clear(dst)
	maps.Copy(dst, src)
}

// unstored are the headers that are a credential, or hold for one response only.
var unstored = []string{
	"Set-Cookie", "Authorization", "Authentication-Info", "Proxy-Authentication-Info",
	"Date", "Content-Length", "Content-Location", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer",
}

// storedHeader returns what the handler added to the header, to be sent again
// with a resume. Middleware outside the relay adds its own each time.
func storedHeader(all, outer http.Header) http.Header {
	stored := http.Header{}
	for name, values := range all {
		if !slices.Equal(values, outer[name]) && !slices.Contains(unstored, http.CanonicalHeaderKey(name)) {
			stored[name] = slices.Clone(values)
		}
	}
	return stored
}

// setStreamHeader adds the relay's own fields to a stream's header.
func setStreamHeader(h http.Header, location string) {
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", sse.MediaType)
	}
	h.Del("Content-Length")
	h.Del("Trailer")
	h.Set("Content-Location", location)
	h.Set("Cache-Control", "private, no-store")
	h.Set("X-Accel-Buffering", "no")
	const expose = "Access-Control-Expose-Headers"
	h.Set(expose, strings.Join(append(slices.Clip(h.Values(expose)), "Content-Location"), ", "))
}
