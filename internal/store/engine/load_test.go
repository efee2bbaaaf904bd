package engine_test

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

const eventGap = 20 * time.Millisecond

// onTwoCores fixes the number of additions that a new engine admits at once.
func onTwoCores(t *testing.T) {
	before := runtime.GOMAXPROCS(2)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

// underLoad has streams take turns to write an event every eventGap. It returns the
// lateness of those that were due after warmUp, for a quarter of a second, in rising order.
func underLoad(t *testing.T, b store.Backend, streams int, warmUp time.Duration) (late []time.Duration) {
	var (
		mu      sync.Mutex
		running sync.WaitGroup
	)
	start := time.Now().Add(time.Second)
	for i := range streams {
		running.Go(func() {
			run := storetest.NewRun()
			p := storetest.Open(t, b, run)
			w := watch(t, b, run.ID)
			for due := eventGap * time.Duration(i) / time.Duration(streams); due < warmUp+250*time.Millisecond; due += eventGap {
				time.Sleep(due - time.Since(start))
				w.lateness(t, p)
				if due >= warmUp {
					mu.Lock()
					late = append(late, time.Since(start)-due)
					mu.Unlock()
				}
			}
		})
	}
	running.Wait()
	slices.Sort(late)
	return late
}

// A stream's lateness should be its own trip and a wait for the one before, whatever the network does.
func TestNeitherDistanceNorJitterHoldsStreamsBack(t *testing.T) {
	onTwoCores(t)
	for name, tc := range map[string]struct {
		least, most time.Duration // of a trip
		streams     int
	}{
		"near":             {time.Millisecond, time.Millisecond, 600},
		"jitter":           {0, 10 * time.Millisecond, 1000},
		"far":              {10 * time.Millisecond, 10 * time.Millisecond, 1000},
		"far, with jitter": {3 * time.Millisecond, 12 * time.Millisecond, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				f, random := newFake(withEntries), rand.New(rand.NewPCG(1, 1))
				var mu sync.Mutex
				f.delay = func(string, int) time.Duration {
					mu.Lock()
					defer mu.Unlock()
					return tc.least + within(random, tc.most-tc.least+1)
				}
				late := underLoad(t, f.instance(t), tc.streams, 0)
				assert.LessOrEqual(t, late[len(late)/2], 2*tc.most)
			})
		})
	}
}

func TestABusyLaneGathersItsBatchesAndAQuietOneDoesNot(t *testing.T) {
	const trip = 50 * time.Microsecond
	measure := func(streams int) (late []time.Duration, trips int) {
		inVirtualTime(t, func(t *testing.T) {
			f := newFake(withEntries)
			f.delay = always(trip)
			late = underLoad(t, f.instance(t), streams, 0)
			trips = f.tripsOf("Append")
		})
		return late, trips
	}
	late, _ := measure(100)
	assert.Equal(t, trip, slices.Max(late))

	late, trips := measure(1000)
	assert.Less(t, trips, len(late)/5, "with no wait, a batch would have 2.5 events")
	assert.LessOrEqual(t, slices.Max(late), 2*trip+100*time.Microsecond)
}

func TestADatabaseThatHasMovedAwaySoonGetsAllAdditions(t *testing.T) {
	onTwoCores(t)
	inVirtualTime(t, func(t *testing.T) {
		const far = 5 * time.Millisecond
		f := newFake(withEntries)
		moved := time.Now().Add(1100 * time.Millisecond)
		f.delay = func(string, int) time.Duration {
			if time.Now().Before(moved) {
				return time.Millisecond
			}
			return far
		}
		late := underLoad(t, f.instance(t), 600, 2*time.Second)
		assert.LessOrEqual(t, late[len(late)/2], 2*far)
	})
}

func TestADatabaseThatIsNearGetsFewAdditionsAtOnce(t *testing.T) {
	onTwoCores(t)
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		var largest atomic.Int64
		f.delay = func(method string, items int) time.Duration {
			if method == "Append" {
				largest.Store(max(largest.Load(), int64(items)))
			}
			return time.Millisecond
		}
		b := f.instance(t)
		var writing sync.WaitGroup
		start := time.Now().Add(time.Second)
		for i := range 1000 {
			writing.Go(func() {
				// Opened all at once, the streams would queue, and the database would seem far away.
				time.Sleep(time.Duration(i) * 500 * time.Microsecond)
				run := storetest.NewRun()
				p, w := storetest.Open(t, b, run), watch(t, b, run.ID)
				time.Sleep(time.Until(start))
				assert.Less(t, w.lateness(t, p), eventGap+5*time.Millisecond)
			})
		}
		writing.Wait()
		assert.LessOrEqual(t, largest.Load(), int64(128))
	})
}

func TestStreamsThatAreStuckDoNotKeepTheirPlaces(t *testing.T) {
	onTwoCores(t)
	inVirtualTime(t, func(t *testing.T) {
		f, healthy := newFake(withEntries), storetest.NewRun()
		f.fate = func(_ string, item any) fate {
			if a, ok := item.(driver.Addition); ok && a.ID != healthy.ID {
				return busy
			}
			return served
		}
		b := f.instance(t)
		p, w := storetest.Open(t, b, healthy), watch(t, b, healthy.ID)
		for range 200 {
			stuck := storetest.Open(t, b, storetest.NewRun())
			go stuck.Append(storetest.Events("stuck"))
		}
		time.Sleep(time.Millisecond)
		assert.LessOrEqual(t, w.lateness(t, p), 50*time.Millisecond)
		assert.Less(t, w.lateness(t, p), time.Millisecond)
	})
}
