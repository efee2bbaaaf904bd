package relay

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"net/http"
	"strconv"
	"strings"
)

const (
	// streamParam is the query parameter that names a stream in its location.
	streamParam = "stitch_stream"
	idBytes     = 16
)

// A place is a stream, and how many of its events a client has. As an event's
// id it reads "<stream>.<after>".
type place struct {
	stream string
	after  int64
}

func newStreamID() string {
	var id [idBytes]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func validStreamID(id string) bool {
	return len(id) == 2*idBytes && strings.Trim(id, "0123456789abcdef") == ""
}

func (p place) appendIDLine(dst []byte) []byte {
	dst = append(append(append(dst, "id: "...), p.stream...), '.')
	return append(strconv.AppendInt(dst, p.after, 10), '\n')
}

// placeOf reads the place that a request names, by its location or its Last-Event-ID.
func placeOf(r *http.Request) (at place, named bool, err error) {
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if id, ok := strings.CutPrefix(pair, streamParam+"="); ok {
			if at.stream, named = id, true; !validStreamID(id) {
				return at, named, errors.New(streamParam + " is not a stream id of this relay")
			}
		}
	}
	cursor := r.Header.Get("Last-Event-ID")
	if cursor == "" {
		return at, named, nil
	}
	stream, number, _ := strings.Cut(cursor, ".")
	after, err := strconv.ParseInt(number, 10, 54) // any larger would lose digits in a Redis script
	switch {
	case err != nil || after < 0 || !validStreamID(stream):
		return at, true, errors.New("the Last-Event-ID is not an event id of this relay")
	case named && stream != at.stream:
		return at, true, errors.New("the Last-Event-ID belongs to another stream than " + streamParam)
	}
	return place{stream, after}, true, nil
}

// location names a stream relative to r. It has no path, so it works under any
// prefix and behind any proxy.
func location(r *http.Request, stream string) string {
	query := "?"
	for pair := range strings.SplitSeq(r.URL.RawQuery, "&") {
		if pair != "" && !strings.HasPrefix(pair, streamParam+"=") {
			query += pair + "&"
		}
	}
	return query + streamParam + "=" + stream
}
