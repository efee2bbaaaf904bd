// Package backlog serves a feed that is far behind, for benchmarks.
package backlog

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// Serve returns the URL of a stream of events of 120 bytes, each with an id and a JSON
// object, which is written 32 KiB at a time. A request with a cursor gets 204.
func Serve(t testing.TB, events int) string {
	return ServeData(t, events, func(id int) string {
		return fmt.Sprintf(`{"order":%07d,"state":"shipped","note":"%s"}`, id, strings.Repeat("x", 55))
	})
}

// ServeData is Serve for events with other data, to which their framing adds 20 bytes.
func ServeData(t testing.TB, events int, data func(id int) string) string {
	var stream []byte
	for id := 1_000_000; id < 1_000_000+events; id++ {
		stream = fmt.Appendf(stream, "id: %07d\ndata: %s\n\n", id, data(id))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Last-Event-ID") != "" {
			w.WriteHeader(http.StatusNoContent)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for piece := range slices.Chunk(stream, 32<<10) {
			if _, err := w.Write(piece); err != nil {
				return
			}
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}
