// Package pool says which forwarded requests may take a connection that another has used.
package pool

import (
	"net/http"
	"sync"
)

// closingServer is the Server header of llama-server. It offers to keep a connection, but
// closes it after a streamed answer. A POST that takes it in that moment fails, and nothing
// may send it again. In a pool that all clients share, that would happen under any load.
const closingServer = "llama.cpp"

// New returns a transport that sends requests through pooled. A request gets a connection
// of its own if its host has answered as closingServer, or if needsOwn returns true for it.
// needsOwn may be nil.
func New(pooled *http.Transport, needsOwn func(*http.Request) bool) http.RoundTripper {
	fresh := pooled.Clone()
	fresh.DisableKeepAlives = true
	return &chooser{pooled: pooled, fresh: fresh, needsOwn: needsOwn}
}

type chooser struct {
	pooled, fresh *http.Transport
	needsOwn      func(*http.Request) bool
	closingHosts  sync.Map // a set of the hosts that have answered as closingServer
}

func (c *chooser) RoundTrip(r *http.Request) (*http.Response, error) {
	via := c.pooled
	if _, closes := c.closingHosts.Load(r.URL.Host); closes || (c.needsOwn != nil && c.needsOwn(r)) {
		via = c.fresh
	}
	resp, err := via.RoundTrip(r)
	// HTTP/2 shows a gateway in front of it, whose connections are worth keeping.
	if err == nil && resp.ProtoMajor == 1 && resp.Header.Get("Server") == closingServer {
		c.closingHosts.Store(r.URL.Host, true)
	}
	return resp, err
}
