package redis

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
	"github.com/stitch/stitch/relay"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// checkPausedReaders stores streams on one instance, and bounds the memory that 20 readers
// take on another, who each stop reading in the first event of one.
func checkPausedReaders(t *testing.T, streams, events, size int, limit int64) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for range events {
			io.WriteString(w, "data: "+strings.Repeat("x", size)+"\n\n")
		}
	})
	redis := dbtest.StartRedis(t)
	instance := func() string {
		server := httptest.NewServer(relay.New(handler, relay.Options{Store: onServer(redis)(t)}))
		t.Cleanup(server.Close)
		return server.URL
	}
	here, there := instance(), instance()
	var locations []string
	for range streams {
		first := send(t, "POST", here, "")
		read, err := io.Copy(io.Discard, first.Body)
		require.NoError(t, err)
		require.Greater(t, read, int64(events*size))
		locations = append(locations, first.Header.Get("Content-Location"))
	}

	before := liveHeap()
	for i := range 20 {
		paused := send(t, "GET", there+locations[i%streams], "")
		_, err := io.CopyN(io.Discard, paused.Body, 50<<10)
		require.NoError(t, err)
	}
	// The relay goes on fetching until their sockets are full. It would cut them off only after 20 s.
	assert.EventuallyWithT(t, func(c *assert.CollectT) { assert.Less(c, liveHeap()-before, limit) }, 10*time.Second, 100*time.Millisecond)
}

func TestPausedReadersHoldAPageEach(t *testing.T) {
	checkPausedReaders(t, 1, 256, 96<<10, 50e6)
}

func TestPausedReadersShareALargeEvent(t *testing.T) {
	checkPausedReaders(t, 1, 1, 10e6, 19e6)
}

func TestPausedReadersOfManyLargeEventsStayNearTheLimit(t *testing.T) {
	checkPausedReaders(t, 6, 1, 30e6, 140e6) // 180 MB if each held its event
}

func TestAnAnswerOf100MBPassesInBoundedMemory(t *testing.T) {
	b, run := store.Unseal(onServer(dbtest.StartRedis(t))(t)), storetest.NewRun()
	p, _, err := b.Begin(t.Context(), run)
	require.NoError(t, err)
	require.NoError(t, p.OpenBytes(t.Context(), storetest.Header))
	reader := storetest.Watch(t, b, run.ID) // who takes nothing until the end
	const chunks = 1600
	before := liveHeap()
	for i := range chunks {
		require.NoError(t, p.Append([][]byte{bytes.Repeat([]byte{byte(i)}, store.MaxChunk)}))
		if i%200 == 0 {
			_, err := p.Renew(t.Context())
			require.NoError(t, err)
			require.Less(t, liveHeap()-before, int64(10e6))
		}
	}
	require.NoError(t, p.Finish(t.Context(), true))
	for i := 0; i < chunks; {
		page := reader.Page(t, int64(i)*store.MaxChunk)
		require.NotEmpty(t, page.Events)
		for _, chunk := range page.Events {
			require.Equal(t, store.MaxChunk, bytes.Count(chunk, []byte{byte(i)}))
			i++
		}
	}
	assert.Less(t, liveHeap()-before, int64(10e6))
}
