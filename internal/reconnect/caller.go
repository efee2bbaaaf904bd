package reconnect

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// errRequestCanceled has the text of net/http's unexported error for Request.Cancel.
var errRequestCanceled = errors.New("net/http: request canceled")

// A caller tells whether the code that reads a stream still wants it. A cancel or a
// Close can look just like a drop, so a connection's error is no guide to that.
// It is safe for concurrent use.
type caller struct {
	req    *http.Request
	closed atomic.Bool

	mu            sync.Mutex
	cancelAttempt context.CancelFunc
}

// err returns the error for a stream that the caller has given up on, or nil.
func (c *caller) err() error {
	if c.closed.Load() {
		return http.ErrBodyReadAfterClose
	}
	return Canceled(c.req)
}

func (c *caller) mayBeCanceled() bool { return c.closed.Load() || c.req.Context().Err() != nil }

// close notes that the body was closed, and interrupts an attempt.
func (c *caller) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed.Store(true)
	if c.cancelAttempt != nil {
		c.cancelAttempt()
	}
}

// beginAttempt returns a context for an attempt's wait and request, which ends when the caller leaves.
func (c *caller) beginAttempt() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(c.req.Context())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancelAttempt = cancel
	if c.closed.Load() {
		cancel()
	}
	return ctx, cancel
}

// sleep waits for d under an attempt's context, and reports false if the caller left first.
func (c *caller) sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		case <-c.req.Cancel: //nolint:staticcheck // deprecated, but net/http still obeys it
		}
	}
	return c.err() == nil
}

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
