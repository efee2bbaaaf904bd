package bench

import (
	"flag"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"
	"time"
)

var burstSize = flag.Int("relay.burst", 3000, "the `number` of requests in a burst")

// A burst counts the requests that got their whole answer, and those that got 503.
// It has the milliseconds that the first kind waited for their headers.
type burst struct {
	served, refused float64
	median, longest float64
}

// measureBurst sends keyed POSTs of one owner, all at once and each once. An answer takes a second.
func measureBurst(r *round, s setup, delay time.Duration) (result burst) {
	load := schedule{events: 10, gap: 100 * time.Millisecond, first: atOnce}
	d := s.deploy(r, load.start(r), delay)
	var mu sync.Mutex
	var waits []float64
	var asking sync.WaitGroup
	began := time.Now()
	for n := range *burstSize {
		asking.Go(func() {
			req, _ := http.NewRequest("POST", d.start, strings.NewReader(`{"stream":true}`))
			req.Header.Set("Authorization", "Bearer one-user")
			req.Header.Set("Idempotency-Key", fmt.Sprint("key-", n))
			resp, err := d.client.Do(req)
			if err != nil {
				return
			}
			waited := time.Since(began)
			events, err := lateness(resp, new(atomic.Int64))
			mu.Lock()
			defer mu.Unlock()
			if err == nil && len(events) == load.events {
				waits = append(waits, float64(waited.Milliseconds()))
			} else if resp.StatusCode == http.StatusServiceUnavailable {
				result.refused++
			}
		})
	}
	asking.Wait()
	if len(waits) > 0 {
		result.served, result.median, result.longest = float64(len(waits)), median(waits), slices.Max(waits)
	}
	return result
}

// BenchmarkRelayBurst prints how many requests of a burst are served, with the
// database near and far. The counts are of the worst round, and the waits of the median one.
func BenchmarkRelayBurst(b *testing.B) {
	setups := chooseSetups(b, "redis,postgres")
	for _, delay := range []time.Duration{0, 2 * time.Millisecond, 10 * time.Millisecond} {
		b.Run(delay.String(), func(b *testing.B) {
			rounds := takeTurns(b, setups, func(r *round, s setup) burst { return measureBurst(r, s, delay) })
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			defer table.Flush()
			fmt.Fprintf(table, "\n%d POSTs, %v away\tserved\trefused\tmedian ms to headers\tlongest\n", *burstSize, delay)
			for i, s := range setups {
				fmt.Fprintf(table, "%s\t%.0f\t%.0f\t%.0f\t%.0f\n", s.name,
					slices.Min(each(rounds[i], func(b burst) float64 { return b.served })),
					slices.Max(each(rounds[i], func(b burst) float64 { return b.refused })),
					median(each(rounds[i], func(b burst) float64 { return b.median })),
					median(each(rounds[i], func(b burst) float64 { return b.longest })))
			}
		})
	}
}
