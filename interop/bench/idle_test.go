package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc)
}

// fullHistory fills all that a stream remembers: a greeting, more ids than the
// window, a large event, a long id, and id-less events after the cursor.
func fullHistory() []byte {
	var out bytes.Buffer
	for i := range 1000 {
		if i >= 100 && i < 900 {
			fmt.Fprintf(&out, "id: %036d\n", i)
		}
		if i == 500 {
			fmt.Fprintf(&out, "id: %s\ndata: %s\n", strings.Repeat("9", 10_000), strings.Repeat("x", 300_000))
		}
		fmt.Fprintf(&out, "data: %d\n\n", i)
	}
	return out.Bytes()
}

// idleCost returns the heap and the goroutines of a stream whose caller has read
// text, and waits in Read. With resumed, the text comes over two connections.
func idleCost(b *testing.B, stitched, resumed bool, text []byte) (heap, goroutines float64) {
	const streams = 1000
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Write(text)
		w.(http.Flusher).Flush()
		if resumed && r.Header.Get("Last-Event-ID") == "" {
			panic(http.ErrAbortHandler)
		}
		io.WriteString(w, ":\n")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	client := server.Client()
	if stitched {
		p := policy
		p.Delay = -1
		client = transport.Wrap(client, p)
	}
	ctx, cancel := context.WithCancel(b.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer cancel()

	var waiting atomic.Int32
	heap, goroutines = -liveHeap(), -float64(runtime.NumGoroutine())
	for range streams {
		req, _ := http.NewRequestWithContext(ctx, "GET", server.URL, nil)
		resp, err := client.Do(req)
		require.NoError(b, err)
		_, err = io.CopyN(io.Discard, resp.Body, int64(len(text)+2))
		require.NoError(b, err)
		reading.Go(func() {
			defer resp.Body.Close()
			waiting.Add(1)
			resp.Body.Read(make([]byte, 4096))
		})
	}
	require.Eventually(b, func() bool { return waiting.Load() == streams }, time.Minute, 50*time.Millisecond)
	return (heap + liveHeap()) / streams, (goroutines + float64(runtime.NumGoroutine())) / streams
}

// BenchmarkIdle reports what Stitch adds to an idle stream of net/http's.
func BenchmarkIdle(b *testing.B) {
	for _, tc := range []struct {
		name    string
		text    []byte
		resumed bool
	}{{"new", []byte("id: 1\ndata: a\n\n"), false}, {"history", fullHistory(), false}, {"history-resumed", fullHistory(), true}} {
		b.Run(tc.name, func(b *testing.B) {
			var heaps, goroutines []float64
			for b.Loop() {
				baseHeap, baseGoroutines := idleCost(b, false, false, tc.text)
				ownHeap, ownGoroutines := idleCost(b, true, tc.resumed, tc.text)
				heaps, goroutines = append(heaps, ownHeap-baseHeap), append(goroutines, ownGoroutines-baseGoroutines)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(heaps), "B/stream")
			b.ReportMetric(median(goroutines), "goroutines/stream")
		})
	}
}
