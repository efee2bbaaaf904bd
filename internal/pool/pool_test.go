package pool_test

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/pool"
)

// serverNamed answers with the address that a request came from.
func serverNamed(t *testing.T, name string) *httptest.Server {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Server", name)
		io.WriteString(w, r.RemoteAddr)
	}))
	t.Cleanup(server.Close)
	return server
}

// connections returns how many connections three POSTs take.
func connections(t *testing.T, via http.RoundTripper, url string) int {
	client, seen := &http.Client{Transport: via}, map[string]bool{}
	for range 3 {
		resp, err := client.Post(url, "text/plain", strings.NewReader("hi"))
		require.NoError(t, err)
		from, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		seen[string(from)] = true
	}
	return len(seen)
}

func TestOnlyLlamaServerGetsAConnectionForEachRequest(t *testing.T) {
	llama, other := serverNamed(t, "llama.cpp"), serverNamed(t, "uvicorn")
	llama.Start()
	other.Start()
	// With one connection, a request waits until the one before it has given that back.
	via := pool.New(&http.Transport{MaxConnsPerHost: 1}, nil)
	assert.Equal(t, 3, connections(t, via, llama.URL))
	assert.Equal(t, 1, connections(t, via, other.URL))
}

func TestAGatewayThatSpeaksHTTP2KeepsItsConnection(t *testing.T) {
	gateway := serverNamed(t, "llama.cpp")
	gateway.EnableHTTP2 = true
	gateway.StartTLS()
	assert.Equal(t, 1, connections(t, pool.New(gateway.Client().Transport.(*http.Transport), nil), gateway.URL))
}

func always(*http.Request) bool { return true }

func get(via http.RoundTripper, url string) (string, error) {
	resp, err := (&http.Client{Transport: via}).Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func TestAGETSharesAConnectionAndIsSentOnce(t *testing.T) {
	for name, tc := range map[string]struct {
		once      func(*http.Request) bool
		tls, h2   bool
		wantTries int32
	}{
		"net/http repeats it": {wantTries: 2},
		"plain":               {once: always, wantTries: 1},
		"TLS":                 {once: always, tls: true, wantTries: 1},
		"HTTP/2":              {once: always, tls: true, h2: true, wantTries: 1},
	} {
		var tries atomic.Int32
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/run" {
				tries.Add(1)
				panic(http.ErrAbortHandler)
			}
			io.WriteString(w, r.RemoteAddr)
		}))
		defer server.Close()
		if server.EnableHTTP2 = tc.h2; tc.tls {
			server.StartTLS()
		} else {
			server.Start()
		}
		base := server.Client().Transport.(*http.Transport)
		base.MaxConnsPerHost = 1
		via := pool.New(base, tc.once)

		first, err := get(via, server.URL)
		require.NoError(t, err, name)
		second, err := get(via, server.URL)
		require.NoError(t, err, name)
		assert.Equal(t, first, second, name)
		_, err = get(via, server.URL+"/run")
		assert.Error(t, err, name)
		assert.Equal(t, tc.wantTries, tries.Load(), name)
	}
}

func TestAGETThatIsSentOnceMeetsNoServersIdleTimeout(t *testing.T) {
	closed := make(chan struct{})
	server := serverNamed(t, "uvicorn")
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			close(closed)
		}
	}
	server.Start()
	_, err := get(pool.New(&http.Transport{IdleConnTimeout: time.Hour}, always), server.URL)
	require.NoError(t, err)
	select {
	case <-closed:
	case <-time.After(time.Minute):
		t.Fatal("the idle connection was kept")
	}
}
