package pool_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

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

func TestOnlySomeRequestsGetAConnectionOfTheirOwn(t *testing.T) {
	llama, other := serverNamed(t, "llama.cpp"), serverNamed(t, "uvicorn")
	llama.Start()
	other.Start()
	// With one connection, a request waits until the one before it has given that back.
	via := pool.New(&http.Transport{MaxConnsPerHost: 1}, func(r *http.Request) bool { return r.URL.Path == "/own" })
	assert.Equal(t, 3, connections(t, via, llama.URL))
	assert.Equal(t, 1, connections(t, via, other.URL))
	assert.Equal(t, 3, connections(t, via, other.URL+"/own"))
}

func TestAGatewayThatSpeaksHTTP2KeepsItsConnection(t *testing.T) {
	gateway := serverNamed(t, "llama.cpp")
	gateway.EnableHTTP2 = true
	gateway.StartTLS()
	assert.Equal(t, 1, connections(t, pool.New(gateway.Client().Transport.(*http.Transport), nil), gateway.URL))
}
