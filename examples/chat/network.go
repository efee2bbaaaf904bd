package main

import (
	"context"
	"net/http"
	"sync"
	"time"
)

// outage is long enough to see the page reconnect.
const outage = 1500 * time.Millisecond

// network fails on demand, for the page's "Cut the connection" button. A real
// application has no need of it.
type network struct {
	mu    sync.Mutex
	open  map[*http.Request]context.CancelFunc
	cutAt map[string]time.Time // by visitor
}

func newNetwork() *network {
	return &network{open: map[*http.Request]context.CancelFunc{}, cutAt: map[string]time.Time{}}
}

// cut breaks the visitor's streams, and keeps them from resuming for a moment.
// To the relay, a cancelled request is a client that has gone, and it drops the connection.
func (n *network) cut(_ http.ResponseWriter, r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for request, cancel := range n.open {
		if visitor(request) == visitor(r) {
			n.cutAt[visitor(r)] = time.Now() // so a page that is cut off already waits no longer
			cancel()
		}
	}
}

// carry puts next's responses within reach of cut.
func (n *network) carry(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		if !n.admit(r, cancel) {
			panic(http.ErrAbortHandler)
		}
		defer n.release(r)
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// admit refuses only resumes and stops, so that a reload or a new turn works at any time.
func (n *network) admit(r *http.Request, cancel context.CancelFunc) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if r.URL.Query().Has("stitch_stream") && time.Since(n.cutAt[visitor(r)]) < outage {
		return false
	}
	n.open[r] = cancel
	return true
}

func (n *network) release(r *http.Request) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.open, r)
}
