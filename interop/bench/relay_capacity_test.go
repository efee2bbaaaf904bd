package bench

import (
	"flag"
	"testing"
)

var capacityStep = flag.Int("relay.step", 100, "the `number` of streams to which a capacity is found")

// mostLateness is the 99th percentile, in milliseconds, up to which a relay holds its streams.
const mostLateness = 50

// capacity doubles the number of streams until the setup falls behind, and then halves the gap.
func capacity(b *testing.B, s setup) (held int) {
	holds := func(streams int) bool {
		r := &round{B: b}
		defer r.end()
		p99 := measureConnected(r, s, streams).p99
		b.Logf("%d streams: %.0f ms", streams, p99)
		return p99 < mostLateness
	}
	tooMany := 4 * *capacityStep
	for holds(tooMany) {
		held, tooMany = tooMany, 2*tooMany
	}
	for tooMany-held > *capacityStep {
		if middle := (held + tooMany) / 2; holds(middle) {
			held = middle
		} else {
			tooMany = middle
		}
	}
	return held
}

// BenchmarkRelayCapacity finds how many streams of 50 events a second each setup holds.
func BenchmarkRelayCapacity(b *testing.B) {
	for _, s := range chooseSetups(b, "proxy,redis,"+vercel) {
		b.Run(s.name, func(b *testing.B) {
			var held []float64
			for b.Loop() {
				held = append(held, float64(capacity(b, s)))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(held), "streams")
		})
	}
}
