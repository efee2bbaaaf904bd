package protocol_test

import (
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// failures are answers that their servers end in a way that is no proper end.
var failures = []sample{
	{name: "vLLM gives up", request: "POST /v1/chat/completions {}", stream: choice("0", "null") + "▶" + choice("0", `"abort"`) + done},
	{name: "Gemini's bare error", request: "POST /m:streamGenerateContent {}", stream: candidate("") + "▶" + "{\n  \"error\": {\"code\": 503}\n}\n"},
	{name: "older llama.cpp", request: "POST /v1/chat/completions {}", stream: choice("0", "null") + "▶" + "error: {\"code\":500}\n\n" + done},
}

// A verdict is what a reader makes of a stream.
type verdict struct {
	data  []string
	whole bool
}

// worthCutting takes each place near the end of a line or a proper end, and a sample of the others.
func worthCutting(s sample, at int) bool {
	text := s.text()
	nearLineEnd := strings.Contains(text[max(at-3, 0):min(at+2, len(text))], "\n")
	return nearLineEnd || at%11 == 0 || at == len(text) || slices.Contains(s.offsets("✓"), at)
}

// TestTheTransportAndTheRelayAgree gives each answer, cut cleanly in many places, to the
// transport, to the library's relay before a proxy and before a handler, and to the command.
func TestTheTransportAndTheRelayAgree(t *testing.T) {
	samples := slices.Concat(answers, failures, recordAnswers)
	upstream := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		index, _ := strconv.Atoi(r.Header.Get("Sample"))
		at, _ := strconv.Atoi(r.Header.Get("Cut"))
		w.Header().Set("Content-Type", "text/event-stream")
		maps.Copy(w.Header(), samples[index].back)
		io.WriteString(w, samples[index].text()[:at])
	})
	serve := func(h http.Handler) string {
		server := httptest.NewUnstartedServer(h)
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.Start()
		t.Cleanup(server.Close)
		return server.URL
	}
	direct := serve(upstream)
	target, _ := url.Parse(direct)
	plain := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	t.Cleanup(plain.CloseIdleConnections)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = plain.Transport
	options := relay.Options{Answers: func(*http.Request) bool { return true }}

	command, addr := filepath.Join(t.TempDir(), "stitch"), program.FreeAddr(t)
	built, err := exec.Command("go", "build", "-o", command, "../cmd/stitch").CombinedOutput()
	require.NoError(t, err, string(built))
	// No part may resume, so that each judges just the bytes that it was given.
	program.Serve(t, addr, exec.Command(command, "relay", "--to", direct, "--listen", addr, "--max-attempts", "0", "--answers", "/"))
	stitched := transport.Wrap(plain, transport.Policy{MaxAttempts: -1})
	relays := map[string]string{
		"a proxy": serve(relay.New(proxy, options)), "a handler": serve(relay.New(upstream, options)), "the command": "http://" + addr,
	}

	for index, s := range samples {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			read := func(client *http.Client, base string, at int) verdict {
				req := newRequest(t, base, s.request, s.header)
				req.Header = http.Header{"Sample": {fmt.Sprint(index)}, "Cut": {fmt.Sprint(at)}}
				maps.Copy(req.Header, s.header)
				resp, err := client.Do(req)
				require.NoError(t, err)
				defer resp.Body.Close()
				body, err := io.ReadAll(resp.Body)
				v := verdict{whole: err == nil}
				if index >= len(samples)-len(recordAnswers) {
					v.data = []string{wholeRecords(s, string(body))} // a relay holds no half back
					return v
				}
				for _, e := range whatwg.Parse(string(body) + "\n\n").Events {
					v.data = append(v.data, e.Data)
				}
				return v
			}
			text := s.text()
			for at := s.offsets("▶")[0]; at <= len(text); at++ {
				if !worthCutting(s, at) {
					continue
				}
				want := read(stitched, direct, at)
				for name, base := range relays {
					require.Equal(t, want, read(plain, base, at), "%s, cut at %d: %q", name, at, text[:at])
				}
			}
		})
	}
}
