package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

type workload struct {
	name         string
	size, events int // of each event as sent; how many
	lineEnd      string
	noIDs, flush bool
}

var workloads = []workload{
	{name: "120B-flushed", size: 120, events: 50_000, flush: true},
	{name: "120B", size: 120, events: 500_000},
	{name: "120B-CRLF", size: 120, events: 500_000, lineEnd: "\r\n"},
	{name: "120B-no-ids", size: 120, events: 500_000, noIDs: true},
	{name: "1KB", size: 1 << 10, events: 64 << 10},
	{name: "1MB", size: 1 << 20, events: 64},
}

// build returns the stream, and the bytes of data in it.
func (w workload) build() (stream []byte, data int) {
	end := w.lineEnd
	if end == "" {
		end = "\n"
	}
	filler := strings.Repeat("lorem ipsum ", w.size/12+1)
	for i := range w.events {
		head := fmt.Sprintf("id: %d%sdata: ", i, end)
		if w.noIDs {
			head = "data: "
		}
		text := fmt.Sprint(i, " ")
		text += filler[:w.size-len(head)-len(text)-2*len(end)]
		stream, data = append(stream, head+text+end+end...), data+len(text)
	}
	return stream, data
}

func (w workload) serve(b *testing.B) (server *httptest.Server, data int) {
	stream, data := w.build()
	server = httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "text/event-stream")
		piece := 64 << 10
		if w.flush {
			piece = w.size
		}
		for p := range slices.Chunk(stream, piece) {
			if out.Write(p); w.flush {
				out.(http.Flusher).Flush()
			}
		}
	}))
	b.Cleanup(server.Close)
	return server, data
}

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func measure(run func()) (seconds, allocations float64) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began := time.Now()
	run()
	seconds = time.Since(began).Seconds()
	runtime.ReadMemStats(&after)
	return seconds, float64(after.Mallocs - before.Mallocs)
}

// BenchmarkThroughput runs plain net/http and a reader in pairs, and reports the
// median ratio of their speeds, and the allocations that the reader adds to an event.
func BenchmarkThroughput(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			server, data := w.serve(b)
			timed := func(r reader) (float64, float64) {
				return measure(func() {
					got, err := r.read(server.Client(), server.URL)
					require.NoError(b, err)
					require.Contains(b, []int{-1, data}, got)
				})
			}
			for _, r := range readers {
				b.Run(r.name, func(b *testing.B) {
					var ratios, speeds, allocations []float64
					for b.Loop() {
						runtime.GC() // the last reader's garbage is not the baseline's to collect
						base, baseAllocations := timed(plain)
						own, ownAllocations := timed(r)
						ratios, speeds = append(ratios, base/own), append(speeds, float64(w.size*w.events)/base/1e6)
						allocations = append(allocations, (ownAllocations-baseAllocations)/float64(w.events))
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(median(ratios), "ratio")
					b.ReportMetric(median(speeds), "plain-MB/s")
					b.ReportMetric(median(allocations), "allocs/event")
				})
			}
		})
	}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// inMemory answers every request with a stream, with no network.
func inMemory(stream []byte, through func(io.Reader) io.Reader) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		return &http.Response{
			StatusCode: 200, Header: http.Header{"Content-Type": {"text/event-stream"}}, Request: r,
			Body: io.NopCloser(through(bytes.NewReader(stream))),
		}, nil
	})
}

func whole(r io.Reader) io.Reader { return r }

// BenchmarkLinear shows that the time for a byte does not grow with the size of an event or a stream.
func BenchmarkLinear(b *testing.B) {
	for _, w := range []workload{
		{name: "stream-6MB", size: 120, events: 50_000}, {name: "stream-60MB", size: 120, events: 500_000},
		{name: "event-1MB", size: 1 << 20, events: 1}, {name: "event-10MB", size: 10 << 20, events: 1},
		{name: "event-40MB", size: 40 << 20, events: 1},
	} {
		stream, _ := w.build()
		for _, reads := range []struct {
			name           string
			network, calls func(io.Reader) io.Reader
		}{{"bulk", whole, whole}, {"one-byte-network", iotest.OneByteReader, whole}, {"one-byte-caller", whole, iotest.OneByteReader}} {
			b.Run(reads.name+"/"+w.name, func(b *testing.B) {
				client := &http.Client{Transport: transport.New(inMemory(stream, reads.network), policy)}
				for b.Loop() {
					resp, err := client.Get("http://stream.invalid/")
					require.NoError(b, err)
					n, err := io.Copy(struct{ io.Writer }{io.Discard}, reads.calls(resp.Body))
					require.NoError(b, err)
					require.EqualValues(b, len(stream), n)
					resp.Body.Close()
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(stream)), "ns/byte")
			})
		}
	}
}

func BenchmarkNoStream(b *testing.B) {
	resp := &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"application/json"}}, Body: http.NoBody}
	rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), policy)
	req := httptest.NewRequest("POST", "/v1/embeddings", nil)
	req.Header.Set("Authorization", "Bearer key")
	b.ReportAllocs()
	for b.Loop() {
		rt.RoundTrip(req)
	}
}
