package relay

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/stitch/stitch/internal/wire"
)

// keyParam is the query parameter by which a DELETE stops the run that has a key.
const keyParam = "stitch_key"

// errForeignID keeps a client that comes back with another server's id from being given a stream from its start.
var errForeignID = badRequest.because("the Last-Event-ID is not an event id of this relay")

// placeOf reads the place that a request asks for. Its Stream is "" if it asks for none.
// That request may still have a foreign id, which only a stream that passes through can use.
func placeOf(r *http.Request) (wire.Place, error) {
	var at wire.Place
	if id, ok := rawParam(r.URL, wire.StreamParam); ok {
		if !wire.IsStreamID(id) {
			return at, badRequest.because(wire.StreamParam + " is not a stream id of this relay")
		}
		at.Stream = id
	}
	switch last, ok := wire.ParsePlace(r.Header.Get("Last-Event-ID")); {
	case ok && at.Stream != "" && at.Stream != last.Stream:
		return at, badRequest.because("the Last-Event-ID belongs to another stream than " + wire.StreamParam)
	case ok:
		at = last
	case at.Stream != "" && hasLastID(r):
		return at, errForeignID
	}
	if text, ok := rawParam(r.URL, wire.AfterParam); ok {
		after, ok := wire.ParseCount(text)
		if !ok || at.Stream == "" {
			return at, badRequest.because(wire.AfterParam + " must be a number of events, in a stream's location")
		}
		// A client that sends both kept one from its first request, and advanced the other.
		at.After = max(at.After, after)
	}
	return at, nil
}

// isRelayURL reports whether a URL has one of the relay's own parameters.
func isRelayURL(u *url.URL) bool {
	_, hasStream := rawParam(u, wire.StreamParam)
	_, hasKey := rawParam(u, keyParam)
	return hasStream || hasKey
}

// rawParam returns a parameter's last value, still escaped. URL.Query would skip
// a malformed one, and the request would then reach the handler as new work.
func rawParam(u *url.URL, name string) (value string, found bool) {
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if pairName, pairValue, ok := strings.Cut(pair, "="); ok && pairName == name {
			value = pairValue
			found = true
		}
	}
	return value, found
}

// hasPlace reports whether a request says how much its client has, as one for a whole stream does not.
func hasPlace(r *http.Request) bool {
	_, hasCount := rawParam(r.URL, wire.AfterParam)
	return hasCount || hasLastID(r)
}

func hasLastID(r *http.Request) bool { return r.Header.Get("Last-Event-ID") != "" }
