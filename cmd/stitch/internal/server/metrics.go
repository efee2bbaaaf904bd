package server

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// The ways in which a stream ends, as logs and metrics name them. The relay has more.
const (
	endComplete = "complete"
	endPartial  = "partial"
	endFailed   = "failed"
	endLeft     = "client_left"
)

// metrics are those that proxy and relay share. They change once for a request or
// a stream, never for an event, and no label has a value that a client can choose.
type metrics struct {
	registry *prometheus.Registry
	add      promauto.Factory

	streams    *prometheus.CounterVec
	events     prometheus.Counter
	duration   prometheus.Histogram
	answers    *prometheus.CounterVec
	unanswered prometheus.Counter
	attempts   prometheus.Counter
	reconnects prometheus.Counter
}

func newMetrics(version string, h *health, open *atomic.Int64) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m := &metrics{registry: registry, add: promauto.With(registry)}

	m.streams = m.add.NewCounterVec(counter("streams_total", "Streams that have ended, by how."), []string{"end"})
	m.events = m.add.NewCounter(counter("stream_events_total", "Events of the streams that have ended."))
	m.duration = m.add.NewHistogram(prometheus.HistogramOpts{
		Name:    "stitch_stream_duration_seconds",
		Help:    "How long streams ran.",
		Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800},
	})
	m.answers = m.add.NewCounterVec(counter("upstream_responses_total", "The upstream's first answers, by status."), []string{"code"})
	m.unanswered = m.add.NewCounter(counter("upstream_failures_total", "Requests that the upstream did not answer."))
	m.attempts = m.add.NewCounter(counter("upstream_attempts_total", "Attempts to reconnect to the upstream."))
	m.reconnects = m.add.NewCounter(counter("upstream_reconnects_total", "Reconnects to the upstream that succeeded."))

	m.add.NewGaugeFunc(gauge("requests_open", "Requests being answered."), func() float64 { return float64(open.Load()) })
	m.add.NewGaugeFunc(gauge("ready", "1 while /readyz answers 200."), func() float64 { return oneIf(h.unready() == nil) })
	m.add.NewGaugeVec(gauge("build_info", "Always 1."), []string{"version"}).WithLabelValues(version).Set(1)
	return m
}

// expectEnds starts these series at zero, so that a rate sees the first of each.
func (m *metrics) expectEnds(ends ...string) {
	for _, end := range ends {
		m.streams.WithLabelValues(end)
	}
}

func (m *metrics) streamEnded(end string, events int64, took time.Duration) {
	m.streams.WithLabelValues(end).Inc()
	m.events.Add(float64(events))
	m.duration.Observe(took.Seconds())
}

func counter(name, help string) prometheus.CounterOpts {
	return prometheus.CounterOpts{Namespace: "stitch", Name: name, Help: help}
}

func gauge(name, help string) prometheus.GaugeOpts {
	return prometheus.GaugeOpts{Namespace: "stitch", Name: name, Help: help}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
