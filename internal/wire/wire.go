// Package wire holds what a relay and its clients must spell alike. See docs/wire.md.
package wire

import (
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

const (
	// MarkHeader marks a response as a relay's event stream. Its value is the Place at
	// which the response starts.
	MarkHeader = "Stitch-Cursor"
	// OffsetHeader is the mark of an answer by byte.
	OffsetHeader = "Stitch-Offset"
	// LengthHeader has the size of all of such an answer, where that is known.
	LengthHeader = "Stitch-Length"
	// HeartbeatHeader gives the most seconds between a stream's heartbeats. A stream
	// without it has none, so its silence says nothing about the connection.
	HeartbeatHeader = "Stitch-Heartbeat"
	// StreamHeader has the id that a client has chosen for its request's stream.
	StreamHeader = "Stitch-Stream"
	// RunHeader has an id of the run that is safe to show, in the handler's request and in the response.
	RunHeader = "Stitch-Run"
	// OutcomeHeader is Stopped on the 410 of a run that its owner stopped.
	OutcomeHeader = "Stitch-Outcome"
	// Stopped is the one value of OutcomeHeader.
	Stopped = "stopped"
	// AISDKHeader marks the streams of Vercel's AI SDK, which a client that leaves must not stop.
	AISDKHeader = "X-Vercel-Ai-Ui-Message-Stream"
	// ContinuesHeader tells a follower that a turn continues a message whose beginning the
	// stream lacks. The page must take that from its history.
	ContinuesHeader = "Stitch-Continues"
	// EndLine opens the comment that ends a complete stream. Its last Place follows.
	EndLine = ":end "
	// StreamParam is the query parameter that names a stream in its location.
	StreamParam = "stitch_stream"
	// RunParam is the query parameter that binds a location to one run, by the value of its
	// RunHeader. An id alone does not: it can be chosen again once its stream has expired.
	RunParam = "stitch_run"
	// AfterParam is the query parameter that says how many events a client has.
	AfterParam = "stitch_after"

	// IDBytes is the number of random bytes in a stream's id, which is their hex.
	IDBytes = 16
	// countBits keeps a count within what a Redis script or a browser holds exactly.
	countBits = 53
)

// A Place is a stream, and how many of its events, or bytes, a client has. As an event's id
// or a mark it reads "<stream>.<after>".
type Place struct {
	Stream string
	After  int64
}

// ParsePlace reads an event's id or a mark.
func ParsePlace(text string) (Place, bool) {
	stream, number, _ := strings.Cut(text, ".")
	after, ok := ParseCount(number)
	if !ok || !IsStreamID(stream) {
		return Place{}, false
	}
	return Place{Stream: stream, After: after}, true
}

// ParseCount reads a number of events.
func ParseCount(text string) (int64, bool) {
	count, err := strconv.ParseInt(text, 10, countBits+1)
	return count, err == nil && count >= 0
}

// NewStreamID returns an id that nobody can guess.
func NewStreamID() string {
	var id [IDBytes]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// IsStreamID reports whether a relay could have made id.
func IsStreamID(id string) bool {
	return len(id) == 2*IDBytes && strings.Trim(id, "0123456789abcdef") == ""
}

// Append appends the place's text to dst.
func (p Place) Append(dst []byte) []byte {
	dst = append(dst, p.Stream...)
	dst = append(dst, '.')
	return strconv.AppendInt(dst, p.After, 10)
}

func (p Place) String() string { return string(p.Append(nil)) }

// CountIn returns the count in an event's id, if that is a place in the same stream. It does not allocate.
func (p Place) CountIn(id []byte) (int64, bool) {
	n := len(p.Stream)
	if len(id) <= n || id[n] != '.' || string(id[:n]) != p.Stream {
		return 0, false
	}
	return ParseCount(string(id[n+1:]))
}

// Location returns where the stream of a request for u is resumed and stopped.
func Location(u *url.URL, stream string) *url.URL {
	return withParam(u, StreamParam, stream)
}

// WithRun returns a stream's location for one run alone. If run is empty, that is location itself.
func WithRun(location *url.URL, run string) *url.URL {
	if run == "" {
		return location
	}
	return withParam(location, RunParam, url.QueryEscape(run))
}

// WithAfter returns a copy of a stream's location that asks for what follows its first count events, or bytes.
func WithAfter(location *url.URL, count int64) *url.URL {
	return withParam(location, AfterParam, strconv.FormatInt(count, 10))
}

// withParam leaves the rest of the query as it is spelled, which url.Values would not.
func withParam(from *url.URL, name, value string) *url.URL {
	u := *from
	u.RawQuery = ""
	for pair := range strings.SplitSeq(from.RawQuery, "&") {
		if key, _, _ := strings.Cut(pair, "="); pair != "" && key != name && key != AfterParam {
			u.RawQuery += pair + "&"
		}
	}
	u.RawQuery += name + "=" + value
	return &u
}

// Unmark takes off a response's header all that tells a client to resume it at a relay.
func Unmark(h http.Header) {
	if h.Get(MarkHeader) != "" {
		h.Del("Content-Location")
	}
	for _, name := range [...]string{MarkHeader, OffsetHeader, LengthHeader, HeartbeatHeader} {
		h.Del(name)
	}
}
