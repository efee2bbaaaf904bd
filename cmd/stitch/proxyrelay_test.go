package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

func TestProxyInFrontOfARelay(t *testing.T) {
	more, ends := make(chan struct{}), make(chan error, 9)
	stored := relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		io.WriteString(w, "first ")
		if r.URL.Path == "/slow" {
			http.NewResponseController(w).Flush()
			select {
			case <-more:
			case <-r.Context().Done():
				ends <- r.Context().Err()
			}
		}
		io.WriteString(w, "second")
	}), relay.Options{Answers: func(*http.Request) bool { return true }})
	gateway := start(t, ssetest.Script{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "POST" && r.URL.Path == "/late" {
				stored.ServeHTTP(httptest.NewRecorder(), r)
				w.WriteHeader(http.StatusGatewayTimeout)
				return
			}
			stored.ServeHTTP(w, r)
		}),
		Faults: []ssetest.Fault{{Cut: ssetest.End, At: 3}},
	})
	server, url := listen(t, "proxy", "--to", gateway.URL, "--relayed", "--stop-on-cancel")

	for _, path := range []string{"/cut", "/late"} {
		resp := send(t, "POST", url+path, "Accept", "text/plain", "Accept-Encoding", "gzip")
		assert.Equal(t, "first second", readAll(t, resp), path)
		assert.Empty(t, resp.Header.Get("Stitch-Offset"))
	}

	send(t, "POST", url+"/slow").Body.Close()
	assert.Error(t, <-ends, "the run of a client that has left is stopped")

	id := strings.Repeat("5e", 16)
	resp := send(t, "POST", url+"/slow", "Stitch-Stream", id)
	assert.Equal(t, id+".0", resp.Header.Get("Stitch-Offset"))
	resp.Body.Close()
	resp = send(t, "GET", url+"/slow?stitch_after=3&stitch_stream="+id)
	close(more)
	assert.Equal(t, "st second", readAll(t, resp), "a client that names its run can come back")
	assert.Empty(t, ends)
	assert.NotContains(t, server.Log(), id)
}
