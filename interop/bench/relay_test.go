package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/pgstore"
	"github.com/stitch/stitch/relay/redisstore"
)

// A site serves a handler, bare or through a relay. A stream begins at start, and is read at url.
type site struct {
	start, url string
	client     *http.Client
}

func siteAt(url string) site {
	return site{url, url, &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

func newSite(b *testing.B, setup string, handler http.Handler, o relay.Options) site {
	serve := func(h http.Handler) string {
		server := httptest.NewServer(h)
		b.Cleanup(server.Close)
		return server.URL
	}
	if setup == "bare" {
		return siteAt(serve(handler))
	}
	kind, away := strings.CutSuffix(setup, "+away")
	newStore := storesOf(b, kind)
	instance := func() string {
		o.Store = newStore()
		return serve(relay.New(handler, o))
	}
	s := siteAt(instance())
	if away {
		s.url = instance()
	}
	return s
}

// storesOf starts a database, and returns what makes the store of each instance.
func storesOf(b *testing.B, kind string) func() relay.Store {
	switch kind {
	case "redis":
		server := dbtest.StartRedis(b)
		return func() relay.Store {
			streams := redisstore.New(server.Client(b), redisstore.Options{})
			b.Cleanup(func() { streams.Close() })
			return streams
		}
	case "postgres":
		server := dbtest.StartPostgres(b)
		return func() relay.Store {
			streams := pgstore.New(dbtest.PostgresPool(b, server.URL()), pgstore.Options{})
			b.Cleanup(func() { streams.Close() })
			return streams
		}
	}
	return func() relay.Store { return relay.NewMemoryStore(0) }
}

func (s site) open() (*http.Response, error) {
	resp, err := s.client.Post(s.start, "", nil)
	if err != nil || s.url == s.start {
		return resp, err
	}
	resp.Body.Close()
	return s.client.Get(s.url + resp.Header.Get("Content-Location"))
}

var (
	epoch   = time.Now()
	padding = strings.Repeat("x", 100)
)

// ticking sends events on a schedule. Each holds the time when it was written.
func ticking(events int, every time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.(http.Flusher).Flush()
		at := time.Since(epoch) + time.Second // by when the readers are all there
		for range events {
			at += every
			time.Sleep(at - time.Since(epoch))
			fmt.Fprintf(w, "data: %d %s\n\n", time.Since(epoch), padding)
			w.(http.Flusher).Flush()
		}
	})
}

func reportDelays(b *testing.B, delays []float64) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(delays), "median-ms")
	b.ReportMetric(delays[len(delays)*99/100], "p99-ms")
}

// BenchmarkRelayDelay times an event from the handler's write to the client's read.
func BenchmarkRelayDelay(b *testing.B) {
	for _, setup := range []string{"bare", "memory", "redis", "redis+away", "postgres", "postgres+away"} {
		b.Run(setup, func(b *testing.B) {
			s := newSite(b, setup, ticking(1000, 2*time.Millisecond), relay.Options{})
			var delays []float64
			for b.Loop() {
				resp, err := s.open()
				require.NoError(b, err)
				late, err := lateness(resp, new(atomic.Int64))
				require.NoError(b, err)
				delays = append(delays, late...)
			}
			reportDelays(b, delays)
		})
	}
}

func sending(events int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for range events / 100 {
			io.WriteString(w, strings.Repeat("data: "+padding+"\n\n", 100))
		}
	})
}

func (s site) readAll(b *testing.B) (stream string) {
	resp, err := s.open()
	require.NoError(b, err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	require.NoError(b, err)
	query, err := url.ParseQuery(strings.TrimPrefix(resp.Header.Get("Content-Location"), "?"))
	require.NoError(b, err)
	return query.Get("stitch_stream")
}

// BenchmarkRelayResume shows that a resume costs by what is left, not by the stream's length.
func BenchmarkRelayResume(b *testing.B) {
	for _, setup := range []string{"memory", "redis", "postgres"} {
		for _, tc := range []struct{ length, left int }{{1000, 100}, {100_000, 100}, {100_000, 10_000}} {
			b.Run(fmt.Sprintf("%s/%d-of-%d", setup, tc.left, tc.length), func(b *testing.B) {
				s := newSite(b, setup, sending(tc.length), relay.Options{})
				req, _ := http.NewRequest("GET", s.url, nil)
				req.Header.Set("Last-Event-ID", fmt.Sprint(s.readAll(b), ".", tc.length-tc.left))
				for b.Loop() {
					resp, err := s.client.Do(req)
					require.NoError(b, err)
					body, err := io.ReadAll(resp.Body)
					resp.Body.Close()
					require.NoError(b, err)
					require.Equal(b, tc.left, bytes.Count(body, []byte("data: ")))
				}
			})
		}
	}
}

// BenchmarkRelayMemory reports the heap that 500 finished streams hold, before and after they expire.
func BenchmarkRelayMemory(b *testing.B) {
	const keep = 5 * time.Second
	s := newSite(b, "memory", sending(1000), relay.Options{Keep: keep})
	for b.Loop() {
		before := liveHeap()
		for range 500 {
			s.readAll(b)
		}
		b.ReportMetric((liveHeap()-before)/1e6, "kept-MB")
		time.Sleep(keep + time.Second)
		b.ReportMetric((liveHeap()-before)/1e6, "expired-MB")
	}
	b.ReportMetric(0, "ns/op")
}
