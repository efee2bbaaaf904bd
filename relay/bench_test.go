package relay_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stitch/stitch/relay"
)

// A lockstepClient lets the handler go on only when it has been sent the last event.
type lockstepClient struct {
	*httptest.ResponseRecorder
	written bool
	flushed chan struct{}
}

func (c *lockstepClient) Write(p []byte) (int, error) {
	c.written = true
	return len(p), nil
}

func (c *lockstepClient) SetWriteDeadline(time.Time) error { return nil }

func (c *lockstepClient) Flush() {
	if c.written {
		c.written = false
		c.flushed <- struct{}{}
	}
}

// BenchmarkAnEvent measures the way from a handler's Write to a reader's Flush, with no socket.
func BenchmarkAnEvent(b *testing.B) {
	const perStream = 1000
	event := []byte("data: " + strings.Repeat("x", 112) + "\n\n")
	flushed := make(chan struct{}, 1)
	rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for n := 1; n <= perStream; n++ {
			w.Write(event)
			w.(http.Flusher).Flush()
			<-flushed
		}
	}), relay.Options{Keep: time.Second, Store: relay.NewMemoryStore(1 << 30)})
	b.ReportAllocs()
	for b.Loop() {
		rl.ServeHTTP(&lockstepClient{ResponseRecorder: httptest.NewRecorder(), flushed: flushed}, httptest.NewRequest("POST", "/", nil))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*perStream), "ns/event")
}
