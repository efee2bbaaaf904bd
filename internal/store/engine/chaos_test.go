package engine_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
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
	for _, event := range events {
		time.Sleep(gap)
		if p.Append([][]byte{event}) != nil {
			_ = p.Finish(context.Background(), false)
			return false
		}
	}
	p.SetTrailer([]byte(trailer))
	return p.Finish(context.Background(), true) == nil
}

// A simulation has two instances on a database that is slow and loses calls at random.
type simulation struct {
	*fake
	instances []*engine.Engine
	// failed counts the producers and readers that did not get to the end, and ahead the resumes from past what was stored.
	failed, ahead atomic.Int64

	mu     sync.Mutex
	random *rand.Rand
}

func (s *simulation) roll(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.random.IntN(n)
}

func (s *simulation) note(whole bool) {
	if !whole {
		s.failed.Add(1)
	}
}

// read follows a stream from one instance. If it wanders, it drops now and then and resumes on the next.
func (s *simulation) read(id string, at int, wanders bool) (events [][]byte, whole bool) {
	for refusals := 0; refusals < len(s.instances); at++ {
		stream, info, err := s.instances[at%len(s.instances)].Find(context.Background(), id)
		if err != nil {
			refusals++
			continue
		}
		refusals = 0
		if int64(len(events)) > info.Count {
			s.ahead.Add(1)
		}
		stay := time.Hour
		if wanders {
			stay = time.Duration(1+s.roll(1500)) * time.Millisecond
		}
		ctx, cancel := context.WithTimeout(context.Background(), stay)
		events, whole = follow(ctx, stream, events)
		dropped := ctx.Err() != nil
		cancel()
		if whole || (!dropped && (info.State != store.Running || !wanders)) {
			break
		}
	}
	return events, whole
}

// simulate runs streams while fault happens. Each has a reader on its own instance. Some also have
// one on the other, and some have one that wanders, and so is at times ahead of the store.
// Whatever happens, no reader may get a gap, a repeat or an end that the database has not had.
func simulate(t *testing.T, style noticeStyle, seed uint64, fault func(*simulation, *rand.Rand)) *simulation {
	s := &simulation{fake: newFake(style), random: rand.New(rand.NewPCG(seed, 1))}
	s.fate = func(string, any) fate { return max(served, fate(s.roll(30)-26)) }
	s.delay = func(string, int) time.Duration {
		if s.roll(300) == 0 {
			return 3500 * time.Millisecond // it takes effect after the engine has sent it again
		}
		return time.Duration(s.roll(20_000)) * time.Microsecond
	}
	s.instances = []*engine.Engine{s.instance(t), s.instance(t)}

	var running sync.WaitGroup
	for i := range 4 {
		var events [][]byte
		for n := range 60 {
			size := []int{0, 0, 0, 20_000}[s.roll(4)]
			if n == 30 {
				size = store.PageBytes
			}
			events = append(events, fmt.Append(nil, i, n, strings.Repeat("x", size)))
		}
		run := storetest.NewRun()
		p := storetest.Open(t, s.instances[i%2], run)
		running.Go(func() { s.note(produce(p, events, time.Duration(20+s.roll(400))*time.Millisecond)) })
		for _, second := range []bool{false, true} {
			running.Go(func() {
				at, wanders := i, second && i >= 2
				if second && !wanders {
					at++
				}
				time.Sleep(time.Duration(s.roll(3000)) * time.Millisecond)
				got, whole := s.read(run.ID, at, wanders)
				if assert.LessOrEqual(t, len(got), len(events)) {
					assert.True(t, slices.EqualFunc(events[:len(got)], got, bytes.Equal), "a gap or a repeat")
				}
				assert.True(t, !whole || len(got) == len(events), "a false end")
				s.locked(func() { assert.True(t, !whole || s.completed[run.ID], "an end that was not stored") })
				s.note(whole)
			})
		}
	}
	fault(s, rand.New(rand.NewPCG(seed, 2)))
	running.Wait()
	time.Sleep(time.Minute)
	for _, b := range s.instances {
		require.Zero(t, b.Stats().Bytes)
	}
	return s
}

// simulateMany returns how many producers and readers failed.
func simulateMany(t *testing.T, style noticeStyle, fault func(*simulation, *rand.Rand)) (failed int64) {
	var ahead int64
	for seed := range uint64(10) {
		inVirtualTime(t, func(t *testing.T) {
			s := simulate(t, style, seed, fault)
			failed += s.failed.Load()
			ahead += s.ahead.Load()
		})
	}
	assert.Positive(t, ahead, "readers were ahead of the store")
	return failed
}

func within(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

func TestAnOutageThatLosesNothingIsRiddenOut(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		assert.Zero(t, simulateMany(t, style, func(s *simulation, random *rand.Rand) {
			time.Sleep(within(random, 8*time.Second))
			s.setDown(true)
			time.Sleep(10 * time.Second)
			s.setDown(false)
		}))
	})
}

func TestLostWritesLeaveNoGapAndNoFalseEnd(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		assert.Positive(t, simulateMany(t, style, func(s *simulation, random *rand.Rand) {
			time.Sleep(within(random, 12*time.Second))
			restore := s.snapshot()
			time.Sleep(within(random, time.Second))
			s.setDown(true)
			restore()
			time.Sleep(within(random, 5*time.Second))
			s.setDown(false)
		}), "writes were lost")
	})
}

func TestReadersThatOutliveTheirInstanceEndPartial(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		assert.Positive(t, simulateMany(t, style, func(s *simulation, random *rand.Rand) {
			time.Sleep(3*time.Second + within(random, 5*time.Second))
			s.instances[0].Close()
		}), "runs died")
	})
}
