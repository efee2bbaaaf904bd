package redis

import (
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/relay"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestPausedReadersHoldAPageEach(t *testing.T) {
	event := "data: " + strings.Repeat("x", 96<<10) + "\n\n"
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for range 256 {
			io.WriteString(w, event)
		}
	})
	server := httptest.NewServer(relay.New(handler, relay.Options{Store: onServer(program.StartRedis(t))(t)}))
	t.Cleanup(server.Close)
	first := send(t, "POST", server.URL, "")
	size, err := io.Copy(io.Discard, first.Body)
	require.NoError(t, err)
	require.Greater(t, size, int64(24<<20))

	before := liveHeap()
	for range 20 {
		paused := send(t, "GET", server.URL+first.Header.Get("Content-Location"), "")
		_, err := io.CopyN(io.Discard, paused.Body, int64(len(event)))
		require.NoError(t, err)
	}
	held := liveHeap() - before
	t.Logf("20 readers hold %d MB", held/1e6)
	assert.Less(t, held, int64(50e6))
}
