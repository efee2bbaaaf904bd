package bench

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

const (
	peakClients = 20
	peakSize    = 30_000_000 // of each one's upload or event
	// peakHold keeps each unfinished, so that all of them are at once.
	peakHold = 3 * time.Second
)

// writeAndHold writes peakSize bytes with no line end, and waits.
func writeAndHold(w io.Writer) {
	piece := bytes.Repeat([]byte("x"), 50_000)
	for range peakSize / len(piece) {
		if _, err := w.Write(piece); err != nil {
			return
		}
	}
	time.Sleep(peakHold)
}

// peakResident returns the most memory that a process has had, in MB.
func peakResident(t testing.TB, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		t.Skip("it needs Linux's /proc")
	}
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	require.NoError(t, err)
	return kib * 1024 / 1e6
}

// A load is what peakClients, each an owner of its own, do to a relay at once.
type load struct {
	flags    []string
	upstream http.HandlerFunc
	request  func(url string) (*http.Request, error)
}

// A peak has a relay's most resident memory in MB, and how many clients got a whole answer.
type peak struct{ resident, served float64 }

func (l load) measure(r *round, s setup) peak {
	upstream := httptest.NewServer(l.upstream)
	r.Cleanup(upstream.Close)
	addr := program.FreeAddr(r)
	relay := program.Serve(r, addr, s.command.Relay(addr, upstream.URL, l.flags...))
	var clients sync.WaitGroup
	var served atomic.Int64
	for n := range peakClients {
		req, err := l.request("http://" + addr)
		require.NoError(r, err)
		req.Header.Set("Authorization", fmt.Sprint("Bearer ", n))
		clients.Go(func() {
			resp, err := http.DefaultClient.Do(req)
			if err != nil {
				return // a refusal can break an upload
			}
			defer resp.Body.Close()
			if _, err := io.Copy(io.Discard, resp.Body); err == nil && resp.StatusCode == http.StatusOK {
				served.Add(1)
			}
		})
	}
	clients.Wait()
	return peak{peakResident(r, relay.PID()), float64(served.Load())}
}

func chunkedUploads() load {
	return load{
		flags:    []string{"--max-request-memory", "128M"},
		upstream: func(_ http.ResponseWriter, r *http.Request) { io.Copy(io.Discard, r.Body) },
		request: func(url string) (*http.Request, error) {
			body, upload := io.Pipe()
			go func() {
				writeAndHold(upload)
				upload.Close()
			}()
			return http.NewRequest(http.MethodPost, url+"/upload", body)
		},
	}
}

// largeEvents has an upstream that breaks off inside its event, unless it is to finish.
func largeEvents(method, path, body string, finish bool) load {
	return load{
		flags: []string{"--memory", "64M"},
		upstream: func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, `data: {"choices":[{"index":0,"finish_reason":"stop","delta":{"content":"`)
			writeAndHold(w)
			if !finish {
				panic(http.ErrAbortHandler)
			}
			io.WriteString(w, "\"}}]}\n\ndata: [DONE]\n\n")
		},
		request: func(url string) (*http.Request, error) {
			return http.NewRequest(method, url+path, strings.NewReader(body))
		},
	}
}

// BenchmarkRelayPeak gives `stitch relay` far more than its limits allow. It reports the
// highest resident memory of any round, and the fewest clients that were served in one.
func BenchmarkRelayPeak(b *testing.B) {
	setups := chooseSetups(b, "memory")
	run := func(name string, l load) {
		for _, s := range setups {
			b.Run(name+"/"+s.name, func(b *testing.B) {
				rounds := takeTurns(b, []setup{s}, l.measure)[0]
				b.ReportMetric(slices.Max(each(rounds, func(p peak) float64 { return p.resident })), "peak-MB")
				b.ReportMetric(slices.Min(each(rounds, func(p peak) float64 { return p.served })), "served")
			})
		}
	}
	run("uploads", chunkedUploads())
	for _, events := range []string{"unfinished", "finished"} {
		finish := events == "finished"
		run(events+"/POST", largeEvents(http.MethodPost, "/generate", "{}", finish))
		run(events+"/chat", largeEvents(http.MethodPost, "/v1/chat/completions", `{"stream":true}`, finish))
		run(events+"/GET", largeEvents(http.MethodGet, "/job", "", finish))
	}
}
