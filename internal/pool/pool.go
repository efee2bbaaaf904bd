// Package pool says which forwarded requests may take a connection that another has
// used, and keeps net/http from sending some of them twice.
package pool

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

// closingServer is the Server header of llama-server. It offers to keep a connection, but
// closes it after a streamed answer. A POST that takes it in that moment fails, and nothing
// may send it again. In a pool that all clients share, that would happen under any load.
const closingServer = "llama.cpp"

// briefIdle is how long a connection is kept for the requests that are sent once. Servers
// close an idle connection after two seconds or more, and a request that met that close would fail.
const briefIdle = time.Second

var errNotAgain = errors.New("the connection broke before the answer, and asking again could run the request twice")

// New returns a transport that sends requests through base. A request gets a
// connection of its own if its host has answered as closingServer.
//
// When a connection that was used before breaks ahead of the answer, net/http sends a
// GET again, or a request with an Idempotency-Key. It does not for those that once picks.
// once may be nil.
func New(base *http.Transport, once func(*http.Request) bool) http.RoundTripper {
	fresh := base.Clone()
	fresh.DisableKeepAlives = true
	return &chooser{pooled: base, fresh: fresh, sendOnce: withoutRepeats(base), once: once}
}

type chooser struct {
	pooled, fresh, sendOnce *http.Transport
	once                    func(*http.Request) bool
	closingHosts            sync.Map // a set of the hosts that have answered as closingServer
}

func (c *chooser) RoundTrip(r *http.Request) (*http.Response, error) {
	via, sent := c.pooled, r
	if _, closes := c.closingHosts.Load(r.URL.Host); closes {
		via = c.fresh
	} else if c.once != nil && c.once(r) {
		via, sent = c.sendOnce, r.WithContext(watchSending(r.Context()))
	}
	resp, err := via.RoundTrip(sent)
	if err != nil {
		return nil, err
	}
	resp.Request = r
	// HTTP/2 shows a gateway in front of it, whose connections are worth keeping.
	if resp.ProtoMajor == 1 && resp.Header.Get("Server") == closingServer {
		c.closingHosts.Store(r.URL.Host, true)
	}
	return resp, nil
}

// withoutRepeats returns a copy of base that refuses a request which has been sent.
// Proxy is the one hook that net/http calls before each try, and whose error ends the request.
func withoutRepeats(base *http.Transport) *http.Transport {
	t := base.Clone()
	if t.IdleConnTimeout <= 0 || t.IdleConnTimeout > briefIdle {
		t.IdleConnTimeout = briefIdle
	}
	t.Proxy = func(r *http.Request) (*url.URL, error) {
		switch {
		case r.Context().Value(sendingKey{}).(*sending).written.Load():
			return nil, errNotAgain
		case base.Proxy == nil:
			return nil, nil
		}
		return base.Proxy(r)
	}
	return t
}

// sending is how far a request has come.
type sending struct {
	trace httptrace.ClientTrace
	// HTTP/2 repeats a request only if the server has said that it did not take it, so only HTTP/1 counts.
	overHTTP2, written atomic.Bool
}

type sendingKey struct{}

func watchSending(ctx context.Context) context.Context {
	s := new(sending)
	s.trace.GotConn = func(info httptrace.GotConnInfo) {
		conn, isTLS := info.Conn.(*tls.Conn)
		s.overHTTP2.Store(isTLS && conn.ConnectionState().NegotiatedProtocol == "h2")
	}
	s.trace.WroteHeaders = func() { s.written.Store(!s.overHTTP2.Load()) }
	return httptrace.WithClientTrace(context.WithValue(ctx, sendingKey{}, s), &s.trace)
}
