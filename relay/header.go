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

// unstored are the headers that are a credential, or hold for one response only.
var unstored = []string{
	"Set-Cookie", "Authorization", "Authentication-Info", "Proxy-Authentication-Info",
	"Date", "Content-Length", "Content-Location", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer",
	wire.MarkHeader, wire.OffsetHeader, wire.RunHeader, wire.HeartbeatHeader, wire.OutcomeHeader,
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
func setMark(h http.Header, r *http.Request, at wire.Place, f format) {
	h.Set(wire.RunHeader, logID(at.Stream))
	if f.byByte {
		h.Del(wire.MarkHeader) // an upstream's own would make a client take the answer for events
		h.Set(wire.OffsetHeader, at.String())
		return
	}
	h.Del(wire.OffsetHeader)
	h.Set(wire.MarkHeader, at.String())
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
func setStreamHeader(h http.Header, at wire.Place, f format) {
	h.Del("Content-Length")
	h.Del("Trailer")
	h.Del("Transfer-Encoding") // "identity" would make a broken connection look like the end
	h.Del(wire.HeartbeatHeader)
	h.Set("Cache-Control", "private, no-store")
	// These ask nginx, and any intermediary that knows RFC 10036, not to buffer.
	h.Set("X-Accel-Buffering", "no")
	h.Set("Incremental", "?1")

	switch {
	case f.byByte && h.Get("Content-Type") == "":
		h["Content-Type"] = nil // or net/http would guess, and differently on each resume
	case h.Get("Content-Type") == "":
		h.Set("Content-Type", sse.MediaType)
	}
	if f.length >= 0 && f.byByte {
		h.Set(wire.LengthHeader, strconv.FormatInt(f.length, 10))
		h.Set("Content-Length", strconv.FormatInt(f.length-at.After, 10))
	}
	if f.hasOwnLines() {
		setHeartbeat(h)
	}
}

func setHeartbeat(h http.Header) {
	h.Set(wire.HeartbeatHeader, strconv.Itoa(int(maxHeartbeatGap/time.Second)))
}

// forClients are the headers that a client of the relay reads.
var forClients = []string{
	"Content-Location", wire.MarkHeader, wire.OffsetHeader, wire.LengthHeader,
	wire.RunHeader, wire.HeartbeatHeader, wire.OutcomeHeader, wire.AISDKHeader,
}

// exposeOwn exposes those of them that h has.
func exposeOwn(h http.Header) {
	if names := slices.DeleteFunc(slices.Clone(forClients), func(name string) bool { return h.Get(name) == "" }); len(names) > 0 {
		expose(h, names...)
	}
}

// expose lets a page of another origin read some more of a response's headers.
func expose(h http.Header, names ...string) {
	const field = "Access-Control-Expose-Headers"
	h.Set(field, strings.Join(slices.Concat(h.Values(field), names), ", "))
}
