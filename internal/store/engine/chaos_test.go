package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func TestTheFakeIsADriver(t *testing.T) { drivertest.Run(t, newFake(withEntries)) }

func TestEveryCallFailsAndThenLosesItsAnswer(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		storetest.RunInVirtualTime(t, func(t *testing.T) (writer, reader store.Backend) {
			f := newFake(style)
			attempts := map[string]int{}
			f.fate = func(method string, item any) fate {
				if a, ok := item.(driver.Addition); ok {
					item = fmt.Sprint(a.Token, a.After)
				}
				key := fmt.Sprint(method, item)
				attempts[key]++
				return []fate{served, failedBefore, failedAfter}[attempts[key]%3]
			}
			return f.instance(t), f.instance(t)
		})
	})
}

// produce writes as the relay does, and returns whether the stream was stored whole.
func produce(p store.Producer, events [][]byte, gap time.Duration) bool {
	ctx, stopRenewing := context.WithCancel(context.Background())
	defer stopRenewing()
	go renew(ctx, p)
	for _, event := range events {
		time.Sleep(gap)
		if p.Append([][]byte{event}) != nil {
			_ = p.Finish(context.Background(), false)
			return false
		}
	}
	stopRenewing()
	p.SetTrailer([]byte(trailer))
	return p.Finish(context.Background(), true) == nil
}

// chaos runs streams with a reader on each instance while fault happens, and returns how
// many of the producers and readers did not get to the end. No reader may get anything else wrong.
func chaos(t *testing.T, style noticeStyle, seed uint64, fault func(*fake, *rand.Rand)) (failed int) {
	f := newFake(style)
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 1))
	roll := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	f.fate = func(string, any) fate { return max(served, fate(roll(30)-26)) }
	f.delay = func(string, int) time.Duration {
		if roll(300) == 0 {
			return 3500 * time.Millisecond // it takes effect after the engine has sent it again
		}
		return time.Duration(roll(20_000)) * time.Microsecond
	}
	instances := []store.Backend{f.instance(t), f.instance(t)}
	note := func(whole bool) {
		mu.Lock()
		defer mu.Unlock()
		if !whole {
			failed++
		}
	}

	var running sync.WaitGroup
	for i := range 4 {
		var events [][]byte
		for n := range 60 {
			size := []int{0, 0, 0, 20_000}[roll(4)]
			if n == 30 {
				size = store.PageBytes
			}
			events = append(events, fmt.Append(nil, i, n, strings.Repeat("x", size)))
		}
		run := storetest.NewRun()
		p := storetest.Open(t, instances[i%2], run)
		running.Go(func() { note(produce(p, events, time.Duration(50+roll(400))*time.Millisecond)) })
		for _, b := range instances {
			running.Go(func() {
				time.Sleep(time.Duration(roll(3000)) * time.Millisecond)
				got, whole := follow(b, run.ID)
				if assert.LessOrEqual(t, len(got), len(events)) {
					assert.True(t, len(got) == 0 || assert.ObjectsAreEqual(events[:len(got)], got), "a gap or a repeat")
				}
				assert.True(t, !whole || len(got) == len(events), "a false end")
				note(whole)
			})
		}
	}
	fault(f, rand.New(rand.NewPCG(seed, 2)))
	running.Wait()
	time.Sleep(time.Minute)
	for _, b := range instances {
		require.Zero(t, b.Stats().Bytes)
	}
	return failed
}

func within(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func TestAnOutageThatLosesNothingIsRiddenOut(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		for seed := range uint64(10) {
			inVirtualTime(t, func(t *testing.T) {
				assert.Zero(t, chaos(t, style, seed, func(f *fake, random *rand.Rand) {
					time.Sleep(within(random, 8*time.Second))
					f.setDown(true)
					time.Sleep(10 * time.Second)
					f.setDown(false)
				}), "seed %d", seed)
			})
		}
	})
}

func TestLostWritesLeaveNoGapAndNoFalseEnd(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		failed := 0
		for seed := range uint64(20) {
			inVirtualTime(t, func(t *testing.T) {
				failed += chaos(t, style, seed, func(f *fake, random *rand.Rand) {
					time.Sleep(within(random, 12*time.Second))
					restore := f.snapshot()
					time.Sleep(within(random, time.Second))
					f.setDown(true)
					restore()
					time.Sleep(within(random, 5*time.Second))
					f.setDown(false)
				})
			})
		}
		assert.Positive(t, failed, "writes were lost")
	})
}
