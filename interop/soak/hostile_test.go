//go:build linux && !race

package soak

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

const (
	memoryCap = 384 << 20
	// enough is where an endless stream is left, at several times the cap.
	enough = 1 << 30
)

// readUnderCap reads a stream with the default limits, in a process that dies if it passes memoryCap.
func readUnderCap(method, url string) {
	if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: memoryCap, Max: memoryCap}); err != nil {
		panic(err)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, method, url, nil)
	resp, err := transport.Wrap(nil, transport.Policy{Delay: -1, MaxBackoff: time.Millisecond}).Do(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	if _, err = io.CopyN(io.Discard, resp.Body, enough); err == nil {
		fmt.Print("read on")
	} else {
		fmt.Print(err)
	}
	status, _ := os.ReadFile("/proc/self/status")
	fmt.Printf("; at most %s kB resident", regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1])
}

// repeat writes text until the client leaves, or has had twice enough.
func repeat(w io.Writer, text string) {
	piece := bytes.Repeat([]byte(text), 1+(64<<10)/len(text))
	for sent := 0; sent < 2*enough; sent += len(piece) {
		if _, err := w.Write(piece); err != nil {
			return
		}
	}
}

func TestHostileServers(t *testing.T) {
	const one = "id: 1\ndata: a\n\n"
	// afterADrop is a server that behaves until the reconnect.
	afterADrop := func(then http.HandlerFunc) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Last-Event-ID") != "" {
				then(w, r)
				return
			}
			io.WriteString(w, one)
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}
	}
	endless := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { repeat(w, text) }
	}
	bomb := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(status)
			zip, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
			repeat(zip, "x")
		}
	}
	hugeID := func(digit string) string { return "id: " + strings.Repeat(digit, 8<<20) + "\ndata: a\n\n" }
	for name, tc := range map[string]struct {
		method  string
		handler http.HandlerFunc
		want    string
	}{
		"endless line":            {"GET", endless("x"), "event too large"},
		"endless event":           {"GET", endless("data: x\n"), "event too large"},
		"endless line, in a POST": {"POST", endless("x"), "read on"},
		"endless comments":        {"GET", endless(": " + strings.Repeat("x", 60) + "\n"), "read on"},
		"endless id-less events":  {"GET", endless("data: " + strings.Repeat("x", 60) + "\n\n"), "read on"},
		"endless replay":          {"GET", afterADrop(endless(one)), "restarted"},
		"huge ids":                {"GET", endless(hugeID("1") + hugeID("2")), "read on"},
		"a huge id, then a drop": {"GET", func(w http.ResponseWriter, _ *http.Request) {
			io.WriteString(w, hugeID("1"))
			w.(http.Flusher).Flush()
			panic(http.ErrAbortHandler)
		}, "no header can carry"},
		"redirect loop": {"GET", afterADrop(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/")
			w.WriteHeader(http.StatusTemporaryRedirect)
			repeat(w, "x")
		}), "redirect"},
		"endless error body": {"GET", afterADrop(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusServiceUnavailable)
			repeat(w, "x")
		}), "out of attempts"},
		"gzip bomb":             {"GET", bomb(http.StatusOK), "event too large"},
		"gzip bomb in an error": {"GET", afterADrop(bomb(http.StatusForbidden)), "403"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				tc.handler(w, r)
			}))
			defer server.Close()
			victim, began := as("victim", tc.method, server.URL), time.Now()
			out, err := victim.CombinedOutput()
			require.NoError(t, err, "%.500s", out)
			assert.Contains(t, string(out), tc.want)
			t.Logf("%v: %s", time.Since(began).Round(time.Millisecond), out)
		})
	}
}
