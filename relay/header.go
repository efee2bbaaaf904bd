package relay

import (
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// heartbeatHeader gives the most seconds between a stream's heartbeats. A stream
// without it has none, so its silence says nothing about the connection.
const heartbeatHeader = "Stitch-Heartbeat"

// unstored are the headers that are a credential, or hold for one response only.
var unstored = []string{
	"Set-Cookie", "Authorization", "Authentication-Info", "Proxy-Authentication-Info",
	"Date", "Content-Length", "Content-Location", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer",
	wire.MarkHeader, wire.RunHeader, heartbeatHeader,
}

func replaceHeader(dst, src http.Header) {
	clear(dst)
	maps.Copy(dst, src)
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

// setMark tells a client where a response starts, and where to ask for the rest.
func setMark(h http.Header, r *http.Request, at wire.Place) {
	h.Set(wire.MarkHeader, at.String())
	h.Set(wire.RunHeader, logID(at.Stream))
	expose(h, "Content-Location", wire.MarkHeader, wire.RunHeader)
	h.Set("Content-Location", location(r, at.Stream, headerRoom-headerSize(h)))
}

// headerRoom is nginx's default buffer for a response's header, less the lines that
// are added later. A larger header makes nginx take the relay for dead.
const headerRoom = 4096 - 512

func headerSize(h http.Header) (size int) {
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
		}
	}
	return size
}

// setStreamHeader adds the relay's own fields to a stream's header.
func setStreamHeader(h http.Header, bare bool) {
	if h.Get("Content-Type") == "" {
		h.Set("Content-Type", sse.MediaType)
	}
	h.Del("Content-Length")
	h.Del("Trailer")
	h.Del("Transfer-Encoding") // "identity" would make a broken connection look like the end
	h.Set("Cache-Control", "private, no-store")
	h.Set("X-Accel-Buffering", "no")
	if h.Get(aiSDKHeader) != "" {
		expose(h, aiSDKHeader)
	}
	if bare {
		h.Del(heartbeatHeader)
		return
	}
	h.Set(heartbeatHeader, strconv.Itoa(int(maxHeartbeatGap/time.Second)))
	expose(h, heartbeatHeader)
}

// expose lets a page of another origin read some more of a response's headers.
func expose(h http.Header, names ...string) {
	const field = "Access-Control-Expose-Headers"
	h.Set(field, strings.Join(slices.Concat(h.Values(field), names), ", "))
}
