package server

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/stitch/stitch/relay"
)

// newRelayCollector reads the figures that a relay and its store keep, at each scrape.
func newRelayCollector(rl *relay.Relay, h *health) prometheus.Collector {
	const gauge, counter = prometheus.GaugeValue, prometheus.CounterValue
	refusals := prometheus.NewDesc("stitch_refusals_total", "Requests that the relay refused, by reason.", []string{"reason"}, nil)
	return prometheus.CollectorFunc(func(out chan<- prometheus.Metric) {
		put := func(name string, kind prometheus.ValueType, value float64, help string) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
		}
		stats := rl.Stats()
		put("stitch_streams_running", gauge, float64(stats.Running), "Runs under way on this instance.")
		put("stitch_readers", gauge, float64(stats.Readers), "Clients being sent a stream.")
		put("stitch_resumes_total", counter, float64(stats.Resumes), "Resumes, joins and follows served.")
		put("stitch_unowned_total", counter, float64(stats.Unowned), "Streams that were not relayed, since their request had no owner.")
		put("stitch_streams_lost_total", counter, float64(stats.Lost), "Runs that died with another instance, and were found by this one.")
		put("stitch_request_memory_bytes", gauge, float64(stats.RequestMemory), "Request bodies held.")
		for reason, count := range stats.Refusals {
			out <- prometheus.MustNewConstMetric(refusals, counter, float64(count), reason)
		}

		put("stitch_store_up", gauge, oneIf(h.storeDownSince.Load() == nil), "1 if the store took its last test write.")
		put("stitch_store_bytes", gauge, float64(stats.StoreMemory), "Streams in memory, or events that wait for the database.")
		put("stitch_store_limit_bytes", gauge, float64(stats.StoreMemoryLimit), "The bound on stitch_store_bytes.")
		put("stitch_store_failures_total", counter, float64(stats.StoreFailures), "Trips to the store that got no answer.")
	})
}
