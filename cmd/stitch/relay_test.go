package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
)

func TestRelayOwnersAndPartialStreams(t *testing.T) {
	upstream := start(t, ssetest.Script{
		Events: []ssetest.Event{{Data: `{"choices":[]}`}, {Data: "[DONE]"}},
		Faults: []ssetest.Fault{{}, {Cut: ssetest.End, At: 22}, {Cut: ssetest.Destroy, At: 25}},
	})
	_, url := listen(t, "relay", "--to", upstream.URL)
	url += "/v1/chat/completions"

	whole := send(t, "POST", url, "Authorization", "Bearer a")
	first, err := io.ReadAll(whole.Body)
	require.NoError(t, err)
	location := url + whole.Header.Get("Content-Location")
	again, err := io.ReadAll(send(t, "GET", location, "Authorization", "Bearer a").Body)
	require.NoError(t, err)
	assert.Equal(t, string(first), string(again))
	assert.Equal(t, 410, send(t, "GET", location, "Authorization", "Bearer b").StatusCode)

	for range 2 {
		body, err := io.ReadAll(send(t, "POST", url, "X-Api-Key", "a").Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Regexp(t, `data: \{"choices":\[\]\}\nid: \w+\.1\n\n$`, string(body))
	}
	assert.Len(t, upstream.Requests(), 3)
}

// ignoresCursor answers every request afresh: three events with the ids that id makes, then last.
func ignoresCursor(id func(n int) string, last string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for n := range 3 {
			fmt.Fprintf(w, "id: %s\ndata: event %d\n\n", id(n), n)
		}
		io.WriteString(w, last)
	})
}

func TestRelayRunsAGETOnce(t *testing.T) {
	numbered := func(n int) string { return fmt.Sprint(n) }
	random := func(int) string { return rand.Text() }
	for name, tc := range map[string]struct {
		script   ssetest.Script
		args     []string
		events   int
		partial  bool
		requests int
	}{
		"numbered ids":               {script: ssetest.Script{Handler: ignoresCursor(numbered, "")}, events: 3, requests: 1},
		"random ids":                 {script: ssetest.Script{Handler: ignoresCursor(random, "")}, events: 3, requests: 1},
		"no blank line":              {script: ssetest.Script{Handler: ignoresCursor(random, "data: [DONE]\n")}, events: 4, requests: 1},
		"no blank line, and no mark": {script: ssetest.Script{Handler: ignoresCursor(random, "id: 9\ndata: {}")}, events: 4, requests: 1},
		"no blank line after --terminal-data": {
			script: ssetest.Script{Handler: ignoresCursor(random, "data: bye\n")},
			args:   []string{"--terminal-data", "bye"}, events: 4, requests: 1,
		},
		"a clean end in half an event": {
			script: ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.End, At: 36}}},
			events: 3, requests: 2,
		},
		"dies before the first event": {
			script:  ssetest.Script{Greeting: ": hello\n\n", Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 12}}},
			partial: true, requests: 1,
		},
		"drops after a cursor": {
			script: ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}}},
			events: 3, requests: 2,
		},
		"--on-close": {
			script: ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.End, At: 21}}},
			args:   []string{"--on-close", "probe"}, events: 3, requests: 3,
		},
		"--allow-gaps": {
			script: ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 3}}},
			args:   []string{"--allow-gaps"}, events: 3, requests: 2,
		},
	} {
		paths := []string{"/run"}
		if tc.args == nil {
			paths = append(paths, "/.well-known/mercure", "/surveys/7/responses/live")
		}
		for _, path := range paths {
			t.Run(name+path, func(t *testing.T) {
				upstream := start(t, tc.script)
				server, url := listen(t, append([]string{"relay", "--to", upstream.URL}, tc.args...)...)
				body, err := io.ReadAll(io.LimitReader(send(t, "GET", url+path).Body, 4096))
				assert.Equal(t, tc.partial, err != nil, err)
				assert.Equal(t, tc.events, strings.Count(string(body), "data: "))
				assert.Len(t, upstream.Requests(), tc.requests)
				if tc.partial {
					awaitLog(t, server, "end=partial")
					assert.Contains(t, server.Log(), "--allow-gaps")
				}
			})
		}
	}
}

func TestRelayDoesNotRepeatAGETThatDiesBeforeItsHeaders(t *testing.T) {
	var runs atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/run" {
			runs.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	defer upstream.Close()
	_, url := listen(t, "relay", "--to", upstream.URL)
	readAll(t, send(t, "GET", url+"/leaves-an-idle-connection"))
	assert.Equal(t, http.StatusBadGateway, send(t, "GET", url+"/run").StatusCode)
	assert.EqualValues(t, 1, runs.Load())
}

func TestRelayStoresNoHalfEvent(t *testing.T) {
	for tail, whole := range map[string]bool{`data: {"text":"hal`: false, "data: hal": false, "data: [DONE]": true, "data: last\n": true} {
		upstream := start(t, ssetest.Script{CloseDelimited: true, Events: []ssetest.Event{{Data: "a"}, {Raw: tail}}})
		_, url := listen(t, "relay", "--to", upstream.URL)
		body, err := io.ReadAll(send(t, "POST", url).Body)
		assert.Equal(t, whole, err == nil, tail)
		assert.Equal(t, whole, strings.Contains(string(body), tail), tail)
	}
}

func TestRelayGivesGooglesSDKsABareStream(t *testing.T) {
	_, url := listen(t, "relay", "--to", start(t, ssetest.Script{Events: ssetest.Numbered(2)}).URL)
	assert.Equal(t, "data: event 1\n\ndata: event 2\n\n", readAll(t, send(t, "POST", url, "X-Goog-Api-Client", "google-genai-sdk/1")))
}

func TestRelayNamesChatsByCookie(t *testing.T) {
	upstream, _ := thinking(t)
	_, url := listen(t, "relay", "--to", upstream.URL, "--ai-sdk", "/api/chat", "--owner-cookie", "session", "--allow-origin", "HTTPS://App.example:443/")
	chat := func(id, cookie string) *http.Response {
		req, _ := http.NewRequestWithContext(t.Context(), "POST", url+"/api/chat", strings.NewReader(`{"id":"`+id+`"}`))
		req.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"shared"}, "Cookie": {cookie}}
		resp, err := http.DefaultClient.Do(req)
		require.NoError(t, err)
		t.Cleanup(func() { resp.Body.Close() })
		return resp
	}
	ask := func(method, path, cookie string, header ...string) *http.Response {
		return send(t, method, url+"/api/chat/"+path, append(header, "Authorization", "shared", "Cookie", cookie)...)
	}

	turn := chat("c", "session=a")
	assert.Equal(t, 200, ask("GET", "c/stream", "other=1; session=a").StatusCode)
	assert.Equal(t, 204, ask("GET", "c/stream", "session=b").StatusCode)
	assert.Equal(t, 204, ask("GET", "c/stream", "").StatusCode)
	chat("open", "session=")
	assert.Equal(t, 204, ask("GET", "open/stream", "session=").StatusCode, "without the cookie there are no names")

	assert.Equal(t, 403, ask("POST", "c/stop", "session=a", "Origin", "https://other.example").StatusCode)
	stopped := ask("POST", "c/stop", "session=a", "Origin", "https://app.example")
	assert.Equal(t, 204, stopped.StatusCode)
	assert.Equal(t, "https://app.example", stopped.Header.Get("Access-Control-Allow-Origin"))
	assert.Contains(t, readAll(t, turn), `data: {"type":"abort"}`)
	assert.Len(t, upstream.Requests(), 2)
}

func TestRelayLimits(t *testing.T) {
	upstream, _ := thinking(t)
	_, url := listen(t, "relay", "--to", upstream.URL, "--max-request-size", "5", "--max-per-owner", "1")
	assert.Equal(t, 413, send(t, "SEARCH", url).StatusCode, "its body is its method")
	send(t, "POST", url)
	assert.Equal(t, 429, send(t, "POST", url, "Accept", "text/event-stream").StatusCode)
	assert.Equal(t, 429, send(t, "POST", url+"?alt=sse").StatusCode)
	assert.Len(t, upstream.Requests(), 1)
}

func TestRelayStopGrace(t *testing.T) {
	for grace, whole := range map[string]bool{"1m": true, "10ms": false, "0": false} {
		upstream, finish := thinking(t)
		server, url := listen(t, "relay", "--to", upstream.URL, "--stop-grace", grace, "--terminal-data", "last", "--log-format", "json", "--log-level", "debug")
		running := send(t, "POST", url)
		assert.Equal(t, 204, send(t, "DELETE", url+running.Header.Get("Content-Location")).StatusCode)
		if whole {
			awaitLog(t, server, "in its grace")
			finish()
		}
		body, err := io.ReadAll(running.Body)
		assert.Equal(t, whole, err == nil, grace)
		assert.Equal(t, whole, strings.Contains(string(body), "data: last"), grace)
		awaitLog(t, server, `"stream ended"`)
		assert.Contains(t, server.Log(), `"end":"stopped"`, grace)
	}
}

func TestRelayKnowsAnAPIByItsHeaderOnAGETToo(t *testing.T) {
	upstream := start(t, ssetest.Script{
		Events: []ssetest.Event{{Data: `{"type":"start"}`}},
		Faults: []ssetest.Fault{{Header: http.Header{"X-Vercel-Ai-Ui-Message-Stream": {"v1"}}}},
	})
	_, url := listen(t, "relay", "--to", upstream.URL)
	_, err := io.ReadAll(send(t, "GET", url).Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
}
