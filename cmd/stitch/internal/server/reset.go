package server

import (
	"net/http"

	"github.com/stitch/stitch/internal/nowait"
)

// resetOnAbort keeps an unfinished answer from looking complete to an HTTP/1.0
// client, which is what a default nginx is. With no chunks, such a client takes
// any orderly close for the end. So until the handler has returned, a close is a
// reset: after an abort, at the end of a drain, and when the process is killed.
func resetOnAbort(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn := nowait.ConnOf(r)
		if conn == nil || r.ProtoAtLeast(1, 1) {
			next.ServeHTTP(w, r)
			return
		}
		// These fail only on a connection that is closed already.
		_ = conn.SetLinger(0)
		next.ServeHTTP(w, r)
		_ = conn.SetLinger(-1) // not deferred: an abort is a panic
	})
}
