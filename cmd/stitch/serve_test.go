package main

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/ssetest"
)

func listen(t *testing.T, args ...string) (*program.Server, string) {
	addr := program.FreeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	return program.Serve(t, addr, process(t, append(args, "--listen", port, "--delay", "0")...)), "http://" + addr
}

func send(t *testing.T, method, url string, header ...string) *http.Response {
	req, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(strings.TrimPrefix(method, "GET")))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestProxy(t *testing.T) {
	drop := ssetest.Fault{Cut: ssetest.Destroy, At: 30}
	upstream := start(t, ssetest.Script{Gzip: true, Events: ssetest.Numbered(2), Plan: func(n int, r *http.Request) ssetest.Fault {
		if r.Method == "PUT" {
			return ssetest.Fault{Status: 418, Body: "tea", Header: http.Header{"X-Back": {"1"}}}
		} else if n == 0 {
			return drop
		}
		return ssetest.Fault{}
	}})
	server, url := listen(t, "proxy", "--to", upstream.URL+"/base")

	body, err := io.ReadAll(send(t, "GET", url+"/feed", "Accept-Encoding", "gzip", "Authorization", "secret-key").Body)
	require.NoError(t, err)
	assert.Equal(t, "id: 1\ndata: event 1\n\nid: 2\ndata: event 2\n\n", string(body))

	_, err = io.ReadAll(send(t, "POST", url+"/v1/chat/completions", "Accept", "application/json").Body)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF, "it closed cleanly, but before its terminal event")

	resp := send(t, "PUT", url+"/a%2Fb?x=1;y", "Accept", "application/json", "Accept-Encoding", "br", "X-Forwarded-For", "me", "User-Agent", "ua")
	body, _ = io.ReadAll(resp.Body)
	assert.Equal(t, []any{418, "1", "tea"}, []any{resp.StatusCode, resp.Header.Get("X-Back"), string(body)})
	requests := upstream.Requests()
	last := requests[len(requests)-1]
	assert.Equal(t, "/base/a%2Fb?x=1;y PUT", last.URL.String()+" "+string(last.Body))
	assert.Equal(t, http.Header{
		"Accept": {"application/json"}, "Accept-Encoding": {"br"}, "X-Forwarded-For": {"me"}, "User-Agent": {"ua"}, "Content-Length": {"3"},
	}, last.Header)

	upstream.Close()
	assert.Equal(t, 502, send(t, "GET", url+"/?key=secret-query").StatusCode)
	assert.Zero(t, server.Stop(syscall.SIGINT))
	assert.Contains(t, server.Log(), "listening on "+url)
	assert.NotContains(t, server.Log(), "secret")
}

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
		assert.True(t, strings.HasSuffix(string(body), "data: {\"choices\":[]}\n\n"), string(body))
	}
	assert.Len(t, upstream.Requests(), 3)
}

func TestRelayDrainsOnSIGTERM(t *testing.T) {
	for drain, wantCode := range map[string]int{"1m": exitComplete, "10ms": exitFailed} {
		proceed := make(chan struct{})
		upstream := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			select {
			case <-proceed:
				io.WriteString(w, "data: last\n\n")
			case <-r.Context().Done():
			}
		})})
		server, url := listen(t, "relay", "--to", upstream.URL, "--drain", drain)
		body := bufio.NewReader(send(t, "POST", url).Body)
		code := make(chan int)
		go func() { code <- server.Stop(syscall.SIGTERM) }()
		if wantCode == exitComplete {
			require.Eventually(t, func() bool { return strings.Contains(server.Log(), "draining") }, 10*time.Second, time.Millisecond)
			close(proceed)
		}
		rest, err := io.ReadAll(body)
		assert.Equal(t, wantCode == exitComplete, err == nil)
		assert.Equal(t, wantCode == exitComplete, strings.Contains(string(rest), "data: last"))
		assert.Equal(t, wantCode, <-code)
	}
}

func TestRelayNeedsItsRedis(t *testing.T) {
	r := stitch("relay", "--to", "127.0.0.1:1", "--redis", "redis://:secret@"+program.FreeAddr(t))
	assert.Equal(t, exitFailed, r.code)
	assert.Regexp(t, `^stitch: no answer from Redis: .*refused\n$`, r.err)
}
