package server

import (
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/stitch/stitch/internal/sse"
)

// A passingWriter counts a request outside --paths until its answer turns out to be a feed.
type passingWriter struct {
	http.ResponseWriter
	uncount func()
}

func (w passingWriter) WriteHeader(status int) {
	if sse.IsStream(status, w.Header()) {
		w.uncount()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w passingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// openRequests counts what a drain waits for.
type openRequests struct {
	all atomic.Int64
	// Of those, the ones outside --paths. A drain gives a moment to the ordinary ones,
	// and none to feeds and WebSockets, which never finish.
	passing, ordinary atomic.Int64
}

// own counts the requests that are the server's own business.
func (o *openRequests) own() int64 { return o.all.Load() - o.passing.Load() }

// inPassing marks the requests that next serves as none of the relay's business.
func (o *openRequests) inPassing(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		o.passing.Add(1)
		defer o.passing.Add(-1)
		o.ordinary.Add(1)
		uncount := sync.OnceFunc(func() { o.ordinary.Add(-1) })
		defer uncount()
		if r.Header.Get("Upgrade") != "" {
			uncount()
		}
		next.ServeHTTP(passingWriter{w, uncount}, r)
	})
}
