//go:build linux && !race

package soak

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

const (
	streams       = 5000
	dropsEach     = 20
	perConnection = 3
	events        = (dropsEach + 1) * perConnection

	attemptRate, attemptBurst = 4000, 500
)

func event(stream, n int) string {
	if n == events {
		return fmt.Sprintf("id: %d\ndata: END\n\n", n)
	}
	return fmt.Sprintf("id: %d\ndata: stream %d, event %d\n\n", n, stream, n)
}

// serve gives each connection three new events and part of a fourth. A third of
// the streams resume exactly, a third inclusively, and a third from their start.
func serve(addr string) {
	server := &http.Server{Addr: addr, Protocols: new(http.Protocols), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		stream, _ := strconv.Atoi(r.URL.Path[1:])
		cursor, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
		last := min(cursor+perConnection, events)
		w.Header().Set("Content-Type", "text/event-stream")
		for n := []int{cursor + 1, max(cursor, 1), 1}[stream%3]; n <= last; n++ {
			io.WriteString(w, event(stream, n))
		}
		if last < events {
			next := event(stream, last+1)
			io.WriteString(w, next[:(stream+cursor)%len(next)])
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
	})}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	// While the server was down, a dial may have borrowed its port for a moment.
	for range 100 {
		fmt.Println(server.ListenAndServe())
		time.Sleep(10 * time.Millisecond)
	}
}

type usage struct{ heap, goroutines, sockets int }

func inUse() (u usage) {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	files, _ := os.ReadDir("/proc/self/fd")
	for _, f := range files {
		if target, _ := os.Readlink("/proc/self/fd/" + f.Name()); strings.HasPrefix(target, "socket:") {
			u.sockets++
		}
	}
	u.heap, u.goroutines = int(m.HeapAlloc), runtime.NumGoroutine()
	return u
}

// warmUp makes the goroutine records that the runtime keeps for ever, so that they do not pass for a leak.
func warmUp() {
	var parked sync.WaitGroup
	release := make(chan struct{})
	for range 8 * streams {
		parked.Go(func() { <-release })
	}
	close(release)
	parked.Wait()
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestSoak(t *testing.T) {
	for _, name := range []string{"HTTP1", "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			addr := program.FreeAddr(t)
			server := program.Serve(t, addr, as("server", addr))
			warmUp()
			before := inUse()

			base := &http.Transport{Protocols: new(http.Protocols)}
			base.Protocols.SetHTTP1(name == "HTTP1")
			base.Protocols.SetUnencryptedHTTP2(name == "HTTP2")
			var began time.Time
			var attempts, early, drops, replayed atomic.Int64
			client := &http.Client{Timeout: 4 * time.Minute, Transport: transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
				if !began.IsZero() && float64(attempts.Add(1)) > attemptBurst+attemptRate*time.Since(began).Seconds()+1 {
					early.Add(1)
				}
				return base.RoundTrip(r)
			}), transport.Policy{
				Delay: -1, Limiter: rate.NewLimiter(attemptRate, attemptBurst),
				Rules: transport.Rules{Terminal: protocol.TerminalData("END")},
				OnEnd: func(_ context.Context, s transport.Summary) {
					drops.Add(int64(s.Reconnects))
					replayed.Add(s.Replayed)
				},
			})}

			bodies := make(chan io.ReadCloser, streams)
			for stream := range streams {
				resp, err := client.Get(fmt.Sprintf("http://%s/%d", addr, stream))
				require.NoError(t, err)
				bodies <- resp.Body
			}
			began = time.Now()
			var reading sync.WaitGroup
			for stream := range streams {
				body := <-bodies
				reading.Go(func() {
					defer body.Close()
					got, err := io.ReadAll(body)
					var want strings.Builder
					for n := range events {
						want.WriteString(event(stream, n+1))
					}
					if !t.Failed() && assert.NoError(t, err) {
						assert.Equal(t, want.String(), string(got))
					}
				})
			}
			for _, after := range []int64{30_000, 60_000} {
				require.Eventually(t, func() bool { return attempts.Load() > after }, 2*time.Minute, 10*time.Millisecond)
				server.Stop(syscall.SIGKILL)
				down := attempts.Load()
				require.Eventually(t, func() bool { return attempts.Load() > down+streams }, time.Minute, 10*time.Millisecond)
				server = program.Serve(t, addr, as("server", addr))
			}
			reading.Wait()
			took := time.Since(began)

			assert.GreaterOrEqual(t, drops.Load(), int64(streams*dropsEach))
			assert.Zero(t, early.Load(), "attempts ahead of the limiter")
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				base.CloseIdleConnections()
				now := inUse()
				assert.LessOrEqual(c, now.goroutines-1, before.goroutines) // one runs this function
				assert.Equal(c, before.sockets, now.sockets)
			}, 30*time.Second, 100*time.Millisecond)

			// base keeps a queue of the requests that waited for a dial, which is longer on a busy
			// machine. So base is freed before the heap is measured, and Stitch's transport is kept.
			base = nil
			after := inUse()
			runtime.KeepAlive(client)
			assert.Less(t, after.heap, before.heap+1<<20)
			t.Logf("%d drops, %d attempts at %.0f a second, %d repeats dropped; before %+v, after %+v",
				drops.Load(), attempts.Load(), float64(attempts.Load())/took.Seconds(), replayed.Load(), before, after)
		})
	}
}
