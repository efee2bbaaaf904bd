package transport

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// errRequestCanceled has the text of net/http's unexported error for Request.Cancel.
var errRequestCanceled = errors.New("net/http: request canceled")

// canceled returns the error for a request that the caller has given up on, or nil.
func canceled(req *http.Request) error {
	ctx := req.Context()
	// http.Client.Timeout breaks the connection a moment before it ends the context.
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	select {
	case <-req.Cancel: //nolint:staticcheck // deprecated, but net/http still obeys it
		return errRequestCanceled
	default:
		return nil
	}
}

// sleep waits for d, and reports false if ctx or the request ended first.
func sleep(ctx context.Context, req *http.Request, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		case <-req.Cancel: //nolint:staticcheck // as above
		}
	}
	return ctx.Err() == nil && canceled(req) == nil
}
