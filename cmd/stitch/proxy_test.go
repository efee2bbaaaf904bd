package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
)

func TestProxy(t *testing.T) {
	drop := ssetest.Fault{Cut: ssetest.Destroy, At: 30}
	upstream := start(t, ssetest.Script{Gzip: true, Events: ssetest.Numbered(2), Plan: func(n int, r *http.Request) ssetest.Fault {
		switch {
		case r.Method == "PUT":
			return ssetest.Fault{Status: 418, Body: "tea", Header: http.Header{"X-Back": {"1"}}}
		case r.Method == "POST":
			return ssetest.Fault{Status: 200, Body: `data: {"choices":[{"delta":{}}]}` + "\n\n", Header: http.Header{"Content-Type": {"text/event-stream"}}}
		case n == 0:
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

// echoAfterHeaders sends its headers first, and then the size of the request's body.
func echoAfterHeaders(w http.ResponseWriter, r *http.Request) {
	control := http.NewResponseController(w)
	control.EnableFullDuplex()
	w.Header().Set("Content-Type", "text/event-stream")
	control.Flush()
	n, _ := io.Copy(io.Discard, r.Body)
	fmt.Fprintf(w, "data: %d\n\n", n)
}

func TestProxyAnswersWhileTheBodyIsOnItsWay(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(echoAfterHeaders))
	defer upstream.Close()
	_, url := listen(t, "proxy", "--to", upstream.URL)

	body, upload := io.Pipe()
	defer upload.Close()
	go io.WriteString(upload, "first")
	resp, err := http.Post(url, "text/plain", body)
	require.NoError(t, err)
	defer resp.Body.Close()
	io.WriteString(upload, "second")
	upload.Close()
	assert.Equal(t, "data: 11\n\n", readAll(t, resp))
}

func TestProxyBreaksNoHealthyPOST(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(echoAfterHeaders))
	defer upstream.Close()
	_, url := listen(t, "proxy", "--to", upstream.URL)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 30}}
	defer client.CloseIdleConnections()

	var clients sync.WaitGroup
	for range 30 {
		clients.Go(func() {
			for range 30 {
				resp, err := client.Post(url, "text/plain", strings.NewReader(strings.Repeat("x", 20_000)))
				if !assert.NoError(t, err) {
					return
				}
				got, err := io.ReadAll(resp.Body)
				assert.NoError(t, err)
				assert.Equal(t, "data: 20000\n\n", string(got))
			}
		})
	}
	clients.Wait()
}

func TestProxyOffersNoConnectionWhoseBodyIsUnread(t *testing.T) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/early" {
			w.Header().Set("Connection", "close")
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer upstream.Close()
	server, url := listen(t, "proxy", "--to", upstream.URL)
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	defer conn.Close()
	answers := bufio.NewReader(conn)

	for _, path := range []string{"/whole", "/early"} {
		body := map[string]string{"/whole": "1234", "/early": "12"}[path]
		fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n%s", path, body)
		resp, err := http.ReadResponse(answers, nil)
		require.NoError(t, err)
		assert.Equal(t, http.StatusForbidden, resp.StatusCode)
		assert.Equal(t, path == "/early", resp.Close)
	}
	io.WriteString(conn, "34")
	io.ReadAll(answers)
	assert.NotContains(t, server.Log(), "panic")
}

func postJSON(t *testing.T, url, body string) *http.Response {
	req, _ := http.NewRequestWithContext(t.Context(), "POST", url, io.NopCloser(strings.NewReader(body)))
	req.ContentLength = int64(len(body))
	req.Header = http.Header{"Content-Type": {"application/json"}, "Idempotency-Key": {"k"}}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestProxySendsAKeyedPOSTOnce(t *testing.T) {
	var runs atomic.Int32
	upstream := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/run" {
			runs.Add(1)
			panic(http.ErrAbortHandler)
		}
	}))
	defer upstream.Close()
	_, url := listen(t, "proxy", "--to", upstream.URL)
	readAll(t, postJSON(t, url+"/leaves-an-idle-connection", "{}"))
	assert.Equal(t, http.StatusBadGateway, postJSON(t, url+"/run", "{}").StatusCode)
	assert.EqualValues(t, 1, runs.Load())
}

const chatChunk = `{"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"Hi"}}]}`

func TestProxyKnowsAnAPIAtAGatewaysOwnPath(t *testing.T) {
	upstream := start(t, ssetest.Script{Events: []ssetest.Event{{Data: chatChunk}}})
	_, url := listen(t, "proxy", "--to", upstream.URL)
	for body, partial := range map[string]bool{`{"stream":true}`: true, `{"question":"an application's own"}`: false} {
		_, err := io.ReadAll(postJSON(t, url+"/v1/chat", body).Body)
		assert.Equal(t, partial, err != nil, body)
		requests := upstream.Requests()
		assert.Equal(t, body, string(requests[len(requests)-1].Body))
	}
}

func TestProxyHoldsUntilContent(t *testing.T) {
	upstream := start(t, ssetest.Script{Events: []ssetest.Event{{Data: `{"error":{"type":"rate_limit_error","message":"slow down"}}`}}})
	for flag, status := range map[string]int{"--hold-until-content": 429, "--hold-until-content=false": 200} {
		server, url := listen(t, "proxy", "--to", upstream.URL, flag)
		resp := postJSON(t, url+"/v1/chat/completions", `{"stream":true}`)
		assert.Equal(t, status, resp.StatusCode)
		assert.Contains(t, readAll(t, resp), "slow down")
		awaitLog(t, server, "end=failed")
	}
}

func TestACompressedStreamResumes(t *testing.T) {
	for _, command := range []string{"proxy", "relay"} {
		upstream := start(t, ssetest.Script{Gzip: true, Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 60}}})
		_, url := listen(t, command, "--to", upstream.URL, "--on-close", "end")
		assert.Equal(t, 3, strings.Count(readAll(t, send(t, "GET", url, "Accept-Encoding", "gzip")), "data: event"), command)
		requests := upstream.Requests()
		assert.Len(t, requests, 2, command)
		assert.Equal(t, "gzip", requests[0].Header.Get("Accept-Encoding"), command)
	}
}

func TestAServersTerminalFlagsStayBehindTheBuiltInProtocols(t *testing.T) {
	upstream := start(t, ssetest.Script{Events: []ssetest.Event{{Data: chatChunk}, {Data: "[DONE]"}}})
	for _, command := range []string{"proxy", "relay"} {
		_, url := listen(t, command, "--to", upstream.URL, "--terminal-data", "bye")
		for path, partial := range map[string]bool{"/v1/chat/completions": false, "/own": true} {
			_, err := io.ReadAll(postJSON(t, url+path, "{}").Body)
			assert.Equal(t, partial, err != nil, "%s %s", command, path)
		}
	}
}
