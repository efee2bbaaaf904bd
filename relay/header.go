package relay

import (
	"maps"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/aisdk"
)

// unstored are the headers that are a credential, hold for one response only, or are the relay's to set.
var unstored = []string{
	"Set-Cookie", "Authorization", "Authentication-Info", "Proxy-Authentication-Info",
	"Date", "Content-Length", "Content-Location", "Connection", "Keep-Alive", "Transfer-Encoding", "Trailer",
	wire.MarkHeader, wire.OffsetHeader, wire.RunHeader, wire.HeartbeatHeader, wire.OutcomeHeader, aisdk.EarlierHeader,
}

// storedHeader returns what the handler added to the header, to be sent again
// with a resume. Middleware outside the relay adds its own each time.
func storedHeader(all, outer http.Header) http.Header {
	stored := make(http.Header, len(all))
	for name, values := range all {
		if !slices.Equal(values, outer[name]) && !slices.Contains(unstored, http.CanonicalHeaderKey(name)) {
			stored[name] = slices.Clone(values)
		}
	}
	return stored
}

// handlersCodings returns the codings of what the handler writes. Compression outside
// the relay may have named its own already, which it applies later.
func handlersCodings(all, outer http.Header) decode.Codings {
	codings, later := decode.Of(all), decode.Of(outer)
	if len(later) <= len(codings) && slices.Equal(codings[:len(later)], later) {
		return codings[len(later):]
	}
	return codings
}

// addStoredHeader gives a client's header a copy of the stream's.
func addStoredHeader(dst http.Header, info store.Info) {
	maps.Copy(dst, info.Header.Clone())
	dst.Del(aisdk.EarlierHeader)
}

// addMissing gives dst a copy of each field of src that it lacks.
func addMissing(dst, src http.Header) {
	for name, values := range src {
		if dst.Get(name) == "" {
			dst[name] = slices.Clone(values)
		}
	}
}

func replaceHeader(dst, src http.Header) {
	clear(dst)
	maps.Copy(dst, src)
}

// lacksType reports whether net/http would guess the type of a response with this header.
func lacksType(h http.Header) bool {
	_, isSet := h["Content-Type"]
	return !isSet
}
