package server

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/stitch/stitch/relay"
)

const (
	// storeOutageLimit is longer than a failover, which streams ride out. All instances
	// share the store, so failing sooner would take them all out of the balancer at once.
	storeOutageLimit = 15 * time.Second
	pingEvery        = time.Second
	pingTimeout      = 2 * time.Second
)

// health is what /readyz goes by.
type health struct {
	worksWithoutStore bool
	draining          atomic.Bool
	// storeDownSince is when the first of the latest failed pings was sent; nil while the store answers.
	storeDownSince atomic.Pointer[time.Time]
}

// unready returns why new work should go elsewhere, or nil.
func (h *health) unready() error {
	since := h.storeDownSince.Load()
	switch {
	case h.draining.Load():
		return errors.New("draining")
	case since != nil && time.Since(*since) >= storeOutageLimit && !h.worksWithoutStore:
		return errors.New("the store takes no writes")
	}
	return nil
}

// watchStore pings until ctx ends, and logs each change.
func (h *health) watchStore(ctx context.Context, ping func(context.Context) error, log *slog.Logger) {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		sent := time.Now()
		bounded, cancel := context.WithTimeout(ctx, pingTimeout)
		err := ping(bounded)
		cancel()
		since := h.storeDownSince.Load()
		switch {
		case ctx.Err() != nil:
			return
		case err != nil && since == nil:
			h.storeDownSince.Store(&sent)
			log.Warn("the store takes no writes", "cause", err.Error())
		case err == nil && since != nil:
			h.storeDownSince.Store(nil)
			log.Info("the store takes writes again", "outage_ms", time.Since(*since).Milliseconds())
		}
	}
}

func adminHandler(h *health, m *metrics, runs func() []relay.RunInfo) http.Handler {
	ok := func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") }
	// The patterns have no method, since haproxy's default check sends OPTIONS.
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", ok)
	mux.HandleFunc("/readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := h.unready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		ok(w, r)
	})
	mux.Handle("/metrics", promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{}))
	if runs != nil {
		mux.HandleFunc("GET /streams", func(w http.ResponseWriter, _ *http.Request) { listRuns(w, runs()) })
	}
	return mux
}

func listRuns(w http.ResponseWriter, runs []relay.RunInfo) {
	type entry struct {
		Run     string    `json:"run"`
		Path    string    `json:"path"`
		Started time.Time `json:"started"`
		Ended   bool      `json:"ended"`
		Events  int64     `json:"events"`
		Bytes   int64     `json:"bytes"`
	}
	list := make([]entry, len(runs))
	for i, run := range runs {
		list[i] = entry{run.LogID, run.Path, run.Started, run.Ended, run.Events, run.Bytes}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(list) // it fails only if the client has left
}
