package send

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// Mark tells a client in h that the response to r starts after that many of the
// stream's events or bytes, and where to ask for the rest.
func (s Source) Mark(h http.Header, r *http.Request, after int64) {
	at := wire.Place{Stream: s.ID, After: after}.String()
	h.Set(wire.RunHeader, s.Run)
	if s.Format.ByByte {
		h.Del(wire.MarkHeader) // an upstream's own would make a client take the answer for events
		h.Set(wire.OffsetHeader, at)
		return
	}
	h.Del(wire.OffsetHeader)
	h.Set(wire.MarkHeader, at)
	h.Set("Content-Location", s.location(r, headerRoom-headerSize(h)))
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

// shortLocation is never shortened, however large the rest of the header is.
const shortLocation = 2 << 10

// location is the stream's URL, relative to r. It has no path, so it works under any
// prefix and behind any proxy. It repeats r's query, which may hold the credential;
// but while it is longer than room, the longest parameter is left out.
func (s Source) location(r *http.Request, room int) string {
	var pairs []string
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		name, _, _ := strings.Cut(pair, "=")
		if pair != "" && name != wire.StreamParam && name != wire.RunParam && name != wire.AfterParam {
			pairs = append(pairs, pair)
		}
	}
	own := wire.StreamParam + "=" + s.ID + "&" + wire.RunParam + "=" + s.Run
	excess := len(r.URL.RawQuery) + len(own) - max(room, shortLocation)
	if excess > 0 {
		pairs = withoutLongest(pairs, excess)
	}
	return "?" + strings.Join(append(pairs, own), "&")
}

// withoutLongest leaves out at least excess bytes, and keeps the order of the rest.
func withoutLongest(pairs []string, excess int) []string {
	dropped := map[string]bool{}
	longestFirst := func(a, b string) int { return len(b) - len(a) }
	for _, pair := range slices.SortedStableFunc(slices.Values(pairs), longestFirst) {
		if excess <= 0 {
			break
		}
		dropped[pair] = true
		excess -= len(pair) + len("&")
	}
	return slices.DeleteFunc(pairs, func(pair string) bool { return dropped[pair] })
}

// setStreamHeader adds the relay's own fields to a stream's header.
func setStreamHeader(h http.Header, after int64, f Format) {
	delete(h, "Content-Length")
	delete(h, "Trailer")
	delete(h, "Transfer-Encoding") // "identity" would make a broken connection look like the end
	delete(h, wire.HeartbeatHeader)
	h.Set("Cache-Control", "private, no-store")
	// These ask nginx, and any intermediary that knows RFC 10036, not to buffer.
	h.Set("X-Accel-Buffering", "no")
	h.Set("Incremental", "?1")

	switch {
	case f.ByByte && h.Get("Content-Type") == "":
		h["Content-Type"] = nil // or net/http would guess, and differently on each resume
	case h.Get("Content-Type") == "":
		h.Set("Content-Type", sse.MediaType)
	}
	if f.Length >= 0 && f.ByByte {
		h.Set(wire.LengthHeader, strconv.FormatInt(f.Length, 10))
		if decode.Of(h).None() { // or else middleware is about to compress it
			h.Set("Content-Length", strconv.FormatInt(f.Length-after, 10))
		}
	}
	if f.hasOwnLines() {
		setHeartbeat(h)
	}
}

func setHeartbeat(h http.Header) {
	h.Set(wire.HeartbeatHeader, strconv.Itoa(int(MaxHeartbeatGap/time.Second)))
}

// forClients are the headers that a client of the relay reads.
var forClients = [...]string{
	"Content-Location", wire.MarkHeader, wire.OffsetHeader, wire.LengthHeader,
	wire.RunHeader, wire.HeartbeatHeader, wire.OutcomeHeader, wire.AISDKHeader, wire.ContinuesHeader,
}

// ExposeOwn exposes those of the relay's own headers that h has.
func ExposeOwn(h http.Header) {
	names := forClients
	if present := slices.DeleteFunc(names[:], func(name string) bool { return len(h[name]) == 0 }); len(present) > 0 {
		Expose(h, present...)
	}
}

// Expose lets a page of another origin read some more of a response's headers.
func Expose(h http.Header, names ...string) {
	const field = "Access-Control-Expose-Headers"
	h.Set(field, strings.Join(slices.Concat(h[field], names), ", "))
}
