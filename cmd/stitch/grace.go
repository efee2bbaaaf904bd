package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/relay"
)

// withStopGrace keeps a stopped run's request to the upstream open for the grace.
// The relay cancels its handler at once, which would leave the upstream no way to write.
func withStopGrace(next http.Handler, grace time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancelCause(context.WithoutCancel(r.Context()))
		defer cancel(nil)
		stop := context.AfterFunc(r.Context(), func() {
			cause := context.Cause(r.Context())
			if errors.Is(cause, relay.ErrStopped) {
				select {
				case <-time.After(grace):
				case <-ctx.Done():
				}
			}
			cancel(cause)
		})
		defer stop()
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
