package bench

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/peers"
	"github.com/stitch/stitch/transport"
)

// connectionAge is how long a connection has worked when it drops.
const connectionAge = 300 * time.Millisecond

func followWithStitch(client *http.Client, req *http.Request, handle func(string)) error {
	resp, err := transport.Wrap(client, transport.Policy{}).Do(req)
	if err != nil {
		return err
	}
	for m, err := range transport.Events(resp) {
		if err != nil {
			return err
		}
		handle(m.Data)
	}
	return nil
}

// timeDrop returns the milliseconds from a drop to the event that was waiting behind it.
func timeDrop(b *testing.B, follow peers.Follower) float64 {
	dropped, resumed := make(chan time.Time, 1), make(chan time.Time, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		if r.Header.Get("Last-Event-ID") == "1" {
			io.WriteString(w, "id: 2\ndata: after\n\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
			return
		}
		io.WriteString(w, "id: 1\ndata: before\n\n")
		w.(http.Flusher).Flush()
		time.Sleep(connectionAge)
		dropped <- time.Now()
		panic(http.ErrAbortHandler)
	}))
	defer server.Close()
	ctx, cancel := context.WithTimeout(b.Context(), time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, "GET", server.URL, nil)
	go follow(server.Client(), req, func(data string) {
		if data == "after" {
			resumed <- time.Now()
		}
	})
	select {
	case at := <-resumed:
		return float64(at.Sub(<-dropped)) / 1e6
	case <-ctx.Done():
		require.FailNow(b, "the client did not resume")
		return 0
	}
}

// BenchmarkDrop times each client, with its default settings, from a drop to the next event.
func BenchmarkDrop(b *testing.B) {
	for _, client := range []struct {
		name   string
		follow peers.Follower
	}{{"stitch", followWithStitch}, {"go-sse", peers.GoSSE}, {"r3labs", peers.R3labs}, {"launchdarkly", peers.LaunchDarkly}} {
		b.Run(client.name, func(b *testing.B) {
			var waits []float64
			for b.Loop() {
				waits = append(waits, timeDrop(b, client.follow))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(waits), "median-ms")
			b.ReportMetric(waits[len(waits)-1], "longest-ms")
		})
	}
}
