package reconnect

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/request"
)

// retireGrace is how long an HTTP/2 connection that has gone silent gets to
// answer another request.
const retireGrace = time.Second

// A Limit bounds the wait for a response.
type Limit struct {
	Time    time.Duration // zero means none
	isGuess bool          // nobody has named it
	retire  bool          // the stream has just timed out over HTTP/2
}

type sentKey struct{}

// SentByStitch reports whether req is a Stitch transport's own, which one further in must pass on.
func SentByStitch(req *http.Request) bool { return req.Context().Value(sentKey{}) != nil }

// SendOnce sends a request of Stitch's own, with no limit.
func SendOnce(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	return send(base, req, Limit{})
}

// send makes one request.
//
// After a timeout net/http would go on using an HTTP/2 connection, dead or not, and closing
// its socket would break the other streams on it. A request with Close set retires it
// gently, but is itself sent on it; so if that one is not answered soon, the same attempt
// asks again, now on a new connection.
func send(base http.RoundTripper, req *http.Request, limit Limit) (*http.Response, error) {
	if !limit.retire {
		return roundTrip(base, req, limit.Time, nil)
	}
	retiring := *req
	retiring.Close = true
	if !request.IsGET(req) || request.HasBody(req) {
		return roundTrip(base, &retiring, limit.Time, nil)
	}
	var reused atomic.Bool
	resp, err := roundTrip(base, &retiring, limit.Time, &reused)
	if errors.Is(err, failure.ErrIdle) && reused.Load() {
		return roundTrip(base, req, limit.Time, nil)
	}
	return resp, err
}

// roundTrip gives up if no response comes within limit, when that is positive. With
// reused given, a connection from the pool sets it, and gets only retireGrace.
func roundTrip(base http.RoundTripper, req *http.Request, limit time.Duration, reused *atomic.Bool) (*http.Response, error) {
	ctx := context.WithValue(req.Context(), sentKey{}, true)
	if limit <= 0 {
		return base.RoundTrip(req.WithContext(ctx))
	}

	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(limit, cancel)
	if reused != nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			if info.Reused && timer.Stop() {
				reused.Store(true)
				timer.Reset(min(limit, retireGrace))
			}
		}})
	}
	resp, err := base.RoundTrip(req.WithContext(ctx))
	if !timer.Stop() {
		Discard(resp)
		err = failure.ErrIdle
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

// Discard closes a response unread: its body may never end.
func Discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}

// WithoutRetries returns base for Stitch's own attempts, each of which must be one
// request. If base is retryablehttp's, all of it but its retries still applies.
func WithoutRetries(base http.RoundTripper) http.RoundTripper {
	retrying, ok := base.(*retryablehttp.RoundTripper)
	if !ok {
		return base
	}
	single := &retryablehttp.Client{
		CheckRetry:   func(context.Context, *http.Response, error) (bool, error) { return false, nil },
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}
	if own := retrying.Client; own != nil { // its first request fills in a nil one
		single.HTTPClient = own.HTTPClient
		single.Logger = own.Logger
		single.RequestLogHook = own.RequestLogHook
		single.ResponseLogHook = own.ResponseLogHook
	}
	return &retryablehttp.RoundTripper{Client: single}
}
