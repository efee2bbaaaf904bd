package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/request"
)

// retireGrace is how long an HTTP/2 connection that has gone silent gets to
// answer another request.
const retireGrace = time.Second

// A sender makes single requests, and does not wait for ever for their answers.
type sender struct {
	base http.RoundTripper
	idle time.Duration // the longest wait for a response, or zero
}

// send makes one request. retire says that the stream has just
// timed out over HTTP/2.
//
// net/http would go on using that connection, dead or not, and closing its socket
// would break the other streams on it. A request with Close set retires it
// gently, but is itself sent on it; so if that one is not answered soon, the
// same attempt asks again, now on a new connection.
func (s sender) send(req *http.Request, retire bool) (*http.Response, error) {
	if !retire {
		return s.roundTrip(req, nil)
	}
	retiring := *req
	retiring.Close = true
	if !request.IsGET(req) || request.HasBody(req) {
		return s.roundTrip(&retiring, nil)
	}
	var reused atomic.Bool
	resp, err := s.roundTrip(&retiring, &reused)
	if errors.Is(err, errIdle) && reused.Load() {
		return s.roundTrip(req, nil)
	}
	return resp, err
}

// roundTrip gives up with errIdle if no response comes within s.idle, when that is
// positive. With reused given, a connection from the pool sets it, and gets only retireGrace.
func (s sender) roundTrip(req *http.Request, reused *atomic.Bool) (*http.Response, error) {
	ctx := markSent(req.Context())
	if s.idle <= 0 {
		return s.base.RoundTrip(req.WithContext(ctx))
	}

	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(s.idle, cancel)
	if reused != nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			if info.Reused && timer.Stop() {
				reused.Store(true)
				timer.Reset(min(s.idle, retireGrace))
			}
		}})
	}
	resp, err := s.base.RoundTrip(req.WithContext(ctx))
	if !timer.Stop() {
		discard(resp)
		err = errIdle
	}
	if err != nil {
		cancel()
		return nil, err
	}
	if resp.Body == nil || resp.StatusCode == http.StatusSwitchingProtocols {
		cancel() // the request is over, and an upgraded connection must stay writable
		return resp, nil
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

// cancelAfter calls cancel after d, or when the function that it returns is called.
func cancelAfter(d time.Duration, cancel context.CancelFunc) context.CancelFunc {
	timer := time.AfterFunc(d, cancel)
	return func() {
		timer.Stop()
		cancel()
	}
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
