package batch

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/store/driver"
)

func TestTurns(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		trip time.Duration
		want [][3]time.Duration // in each round, when the first, a later and an urgent call set off
	}{
		"a near database":              {ms, [][3]time.Duration{{0, 2 * ms, ms}, {0, 2 * ms, ms}}},
		"a far one is waited for once": {10 * ms, [][3]time.Duration{{0, overlapWait, overlapWait}, {0, 0, 0}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				turns := NewTurns()
				for _, want := range c.want {
					var (
						got   [3]time.Duration
						calls sync.WaitGroup
					)
					began := time.Now()
					for i := range got {
						b := New(&Health{Open: t.Context()}, func(_ context.Context, _ []int, answer driver.Answer[int]) error {
							got[i] = time.Since(began)
							time.Sleep(c.trip)
							answer(0, 0, nil)
							return nil
						})
						b.Turns, b.Urgent = turns, i == 2
						calls.Go(func() { _, _ = b.Do(t.Context(), 0, 0) })
						synctest.Wait()
					}
					calls.Wait()
					synctest.Wait()
					assert.Equal(t, want, got)
				}
			})
		})
	}
}
