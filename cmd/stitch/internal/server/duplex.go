package server

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// fullDuplex lets an answer begin while its request's body is still on its way
// upstream. Otherwise net/http discards the rest of the body at the first write,
// which breaks the upstream's connection, and the answer with it.
func fullDuplex(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength == 0 {
			next.ServeHTTP(w, r)
			return
		}
		_ = http.NewResponseController(w).EnableFullDuplex() // net/http's own writer can
		body := &watchedBody{ReadCloser: r.Body}
		watched := *r
		watched.Body = body
		next.ServeHTTP(&duplexWriter{ResponseWriter: w, body: body}, &watched)
	})
}

type watchedBody struct {
	io.ReadCloser
	finished atomic.Bool
}

func (b *watchedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if errors.Is(err, io.EOF) {
		b.finished.Store(true)
	}
	return n, err
}

type duplexWriter struct {
	http.ResponseWriter
	body *watchedBody
}

// WriteHeader gives up the connection if the body may stay unread. In full
// duplex, net/http would offer it for another request and then panic on that.
func (w *duplexWriter) WriteHeader(status int) {
	if status >= http.StatusOK && !w.body.finished.Load() {
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *duplexWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
