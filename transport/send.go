package transport

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/request"
)

// suspectGrace is how long an HTTP/2 connection that has gone silent gets to
// answer another request.
const suspectGrace = time.Second

// send makes one request of a reconnect. suspect says that the stream has just
// timed out over HTTP/2.
//
// net/http would go on using that connection, dead or not, and closing its socket
// would break the other streams on it. A request with Close set retires it
// gently, but is itself sent on it; so if that one is not answered soon, the
// same attempt asks again, now on a new connection.
func (b *body) send(req *http.Request, suspect bool) (*http.Response, error) {
	idle := b.policy.IdleTimeout
	if !suspect {
		return b.roundTrip(req, idle, nil)
	}
	retiring := *req
	retiring.Close = true
	if !request.IsGET(req) || request.HasBody(req) {
		return b.roundTrip(&retiring, idle, nil)
	}
	var reused atomic.Bool
	resp, err := b.roundTrip(&retiring, idle, &reused)
	if err == errIdle && reused.Load() { //nolint:errorlint // roundTrip's own
		return b.roundTrip(req, idle, nil)
	}
	return resp, err
}

// roundTrip gives up with errIdle if no response comes within idle, when that is
// positive. With reused given, a connection from the pool sets it, and gets only suspectGrace.
func (b *body) roundTrip(req *http.Request, idle time.Duration, reused *atomic.Bool) (*http.Response, error) {
	base, ctx := b.transport.base(), markSent(req.Context())
	if idle <= 0 {
		return base.RoundTrip(req.WithContext(ctx))
	}

	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(idle, cancel)
	if reused != nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			if info.Reused && timer.Stop() {
				reused.Store(true)
				timer.Reset(min(idle, suspectGrace))
			}
		}})
	}
	resp, err := base.RoundTrip(req.WithContext(ctx))
	if !timer.Stop() {
		discard(resp)
		resp, err = nil, errIdle
	}
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}

// discard closes a response unread: its body may never end.
func discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}
