package reconnect

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptrace"
	"sync"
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

// AsOurs returns a copy of req that is SentByStitch.
func AsOurs(req *http.Request) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), sentKey{}, true))
}

// A caller waits and sends for the code that reads a stream, for as long as that wants it. A cancel
// or a Close can look just like a drop, so a connection's error is no guide to that.
// It is safe for concurrent use.
type caller struct {
	req    *http.Request
	closed atomic.Bool

	mu        sync.Mutex
	interrupt context.CancelFunc // ends the latest wait or request
}

// Request returns the caller's own.
func (c *caller) Request() *http.Request { return c.req }

// err returns the error for a stream that the caller has given up on, or nil.
func (c *caller) err() error {
	if c.closed.Load() {
		return http.ErrBodyReadAfterClose
	}
	return Canceled(c.req)
}

// MayBeCanceled is a cheap first look for each Read. It can miss a deadline that
// has only just passed, but that breaks the connection too.
func (c *caller) MayBeCanceled() bool { return c.closed.Load() || c.req.Context().Err() != nil }

// close notes that the body was closed, and interrupts a wait or a request.
func (c *caller) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Store(true); c.interrupt != nil {
		c.interrupt()
	}
}

// untilClosed is context.WithCancel for a wait or a request.
func (c *caller) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx, c.interrupt = context.WithCancel(ctx); c.closed.Load() {
		c.interrupt()
	}
	return ctx, c.interrupt
}

// Sleep waits for d, and reports false if the caller left first.
func (c *caller) Sleep(d time.Duration) bool {
	if d > 0 {
		ctx, cancel := c.untilClosed(c.req.Context())
		defer cancel()
		select {
		case <-time.After(d):
		case <-ctx.Done():
		case <-c.req.Cancel: //nolint:staticcheck // deprecated, but net/http still obeys it
		}
	}
	return c.err() == nil
}

// send makes one request.
//
// After a timeout net/http would go on using an HTTP/2 connection, dead or not, and closing
// its socket would break the other streams on it. A request with Close set retires it
// gently, but is itself sent on it; so if that one is not answered soon, the same attempt
// asks again, now on a new connection.
func (c *caller) send(base http.RoundTripper, req *http.Request, limit Limit) (*http.Response, error) {
	if !limit.retire {
		return c.roundTrip(base, req, limit.Time, nil)
	}
	retiring := *req
	retiring.Close = true
	if !request.IsGET(req) || request.HasBody(req) {
		return c.roundTrip(base, &retiring, limit.Time, nil)
	}
	var reused atomic.Bool
	resp, err := c.roundTrip(base, &retiring, limit.Time, &reused)
	if errors.Is(err, failure.ErrIdle) && reused.Load() {
		return c.roundTrip(base, req, limit.Time, nil)
	}
	return resp, err
}

// roundTrip gives up if no response comes within limit, unless that is zero. With
// reused given, a connection from the pool sets it, and gets only retireGrace.
func (c *caller) roundTrip(base http.RoundTripper, req *http.Request, limit time.Duration, reused *atomic.Bool) (*http.Response, error) {
	ctx, cancel := c.untilClosed(context.WithValue(req.Context(), sentKey{}, true))
	limit = cmp.Or(limit, math.MaxInt64)
	timer := time.AfterFunc(limit, cancel)
	if reused != nil {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
			if info.Reused && timer.Stop() {
				reused.Store(true)
				timer.Reset(min(limit, retireGrace))
			}
		}})
	}
	return request.SendWithin(base, req.WithContext(ctx), timer, cancel, failure.ErrIdle)
}

// errRequestCanceled has the text of net/http's unexported error for Request.Cancel.
var errRequestCanceled = errors.New("net/http: request canceled")

// Canceled returns the error for a request that has been canceled or has timed out, or nil.
func Canceled(req *http.Request) error {
	ctx := req.Context()
	// http.Client.Timeout breaks the connection a moment before it ends the context.
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case <-req.Cancel: //nolint:staticcheck // as above
		return errRequestCanceled
	default:
		return nil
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
