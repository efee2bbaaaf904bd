package engine_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

var inVirtualTime = synctest.Test

// instance returns an engine. When the test ends it is closed, and what it left in the fake gets time to return.
func (f *fake) instance(t *testing.T) *engine.Engine {
	e := engine.New(f, engine.Lease)
	t.Cleanup(func() {
		e.Close()
		time.Sleep(time.Hour)
	})
	return e
}

func withEachStyle(t *testing.T, test func(*testing.T, noticeStyle)) {
	for _, style := range []noticeStyle{withEntries, whileFollowed, withoutNotices} {
		t.Run(string(style), func(t *testing.T) { test(t, style) })
	}
}

func always(d time.Duration) func(string, int) time.Duration {
	return func(string, int) time.Duration { return d }
}

func renew(ctx context.Context, p store.Producer) {
	for {
		select {
		case <-time.After(store.RenewEvery):
			_, _ = p.Renew(ctx)
		case <-ctx.Done():
			return
		}
	}
}

const trailer = "end"

// follow reads a stream as the relay does. The stream is whole if it ends as complete,
// with the trailer that produce sets.
func follow(b store.Backend, id string) (events [][]byte, whole bool) {
	changed, release := b.Watch(id)
	defer release()
	for {
		page, err := b.Read(context.Background(), id, int64(len(events)))
		events = append(events, page.Events...)
		switch count := int64(len(events)); {
		case err != nil:
			return events, false
		case count < page.Count && len(page.Events) > 0:
			continue
		case count != page.Count || page.State != store.Running:
			return events, count == page.Count && page.State == store.Complete && string(page.Trailer) == trailer
		}
		<-changed
	}
}

// A watcher is a reader that keeps up with a stream.
type watcher struct {
	backend store.Backend
	id      string
	changed <-chan struct{}
	after   int64
}

func watch(t *testing.T, b store.Backend, id string) *watcher {
	changed, release := b.Watch(id)
	t.Cleanup(release)
	return &watcher{backend: b, id: id, changed: changed}
}

// lateness appends an event, and returns how long it took to arrive.
func (w *watcher) lateness(t *testing.T, p store.Producer) time.Duration {
	began := time.Now()
	event := storetest.Events(fmt.Sprint(w.after))
	require.NoError(t, p.Append(event))
	for {
		<-w.changed
		page, err := w.backend.Read(t.Context(), w.id, w.after)
		require.NoError(t, err)
		require.Equal(t, store.Running, page.State)
		if len(page.Events) > 0 {
			require.Equal(t, event, page.Events)
			w.after++
			return time.Since(began)
		}
	}
}

func TestAnEventWaitsForOneTripAndItsReaderAsksForNothing(t *testing.T) {
	for _, elsewhere := range []bool{false, true} {
		inVirtualTime(t, func(t *testing.T) {
			f, run := newFake(withEntries), storetest.NewRun()
			f.delay = always(time.Millisecond)
			b := f.instance(t)
			p := storetest.Open(t, b, run)
			if elsewhere {
				b = f.instance(t)
			}
			w := watch(t, b, run.ID)
			time.Sleep(time.Second)
			reads := f.tripsOf("Read")
			for range 300 {
				require.Equal(t, time.Millisecond, w.lateness(t, p))
			}
			assert.Equal(t, reads, f.tripsOf("Read"))
		})
	}
}

func TestAFollowerHearsOfEventsAfterALongSilence(t *testing.T) {
	for style, most := range map[noticeStyle]time.Duration{withEntries: 0, whileFollowed: 0, withoutNotices: 50 * time.Millisecond} {
		inVirtualTime(t, func(t *testing.T) {
			f, run := newFake(style), storetest.NewRun()
			a, b := f.instance(t), f.instance(t)
			p := storetest.Open(t, a, run)
			go renew(t.Context(), p)
			w := watch(t, b, run.ID)
			for range 5 {
				time.Sleep(23*time.Second + time.Millisecond)
				require.LessOrEqual(t, w.lateness(t, p), most, style)
			}
			began := time.Now()
			require.NoError(t, b.Stop(t.Context(), run.ID))
			require.ErrorIs(t, storetest.AwaitFailure(t, p), store.ErrStopped)
			assert.LessOrEqual(t, time.Since(began), 5*most, style)
			assert.Zero(t, b.Stats().Failures, "a connection that never hears is no failure")
		})
	}
}

// burst begins runs all at once, each with the relay's patience, and counts those that succeed.
func burst(t *testing.T, b store.Backend, runs int) int {
	var begun atomic.Int64
	var asking sync.WaitGroup
	for range runs {
		asking.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
			defer cancel()
			if p, _, _ := b.Begin(ctx, storetest.NewRun()); p != nil {
				begun.Add(1)
			}
		})
	}
	asking.Wait()
	return int(begun.Load())
}

// A turnstile is a driver whose Begin serves so many runs a second, and does nothing else.
type turnstile struct {
	*fake
	each    time.Duration
	free    time.Time
	begins  atomic.Int64
	batches atomic.Int64
}

func (d *turnstile) Begin(_ context.Context, runs []*driver.Run, answer driver.Answer[string]) error {
	d.begins.Add(int64(len(runs)))
	d.batches.Add(1)
	var done time.Time
	d.locked(func() {
		done = time.Now().Add(max(time.Until(d.free), 0) + time.Duration(len(runs))*d.each)
		d.free = done
	})
	time.Sleep(time.Until(done) + 10*time.Millisecond)
	for i := range runs {
		answer(i, "", nil)
	}
	return nil
}

func (d *turnstile) instance(t *testing.T) *engine.Engine {
	e := engine.New(d, engine.Lease)
	t.Cleanup(func() {
		e.Close()
		time.Sleep(time.Hour)
	})
	return e
}

func TestABurstSharesAFewTrips(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		d := &turnstile{fake: newFake(withEntries)}
		assert.Equal(t, 3000, burst(t, d.instance(t), 3000))
		assert.Less(t, d.batches.Load(), int64(10))
	})
}

func TestPastWhatTheDatabaseCanDoSomeAreRefusedAndTheRestServed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		d := &turnstile{fake: newFake(withEntries), each: time.Millisecond}
		b := d.instance(t)
		var begun atomic.Int64
		var asking sync.WaitGroup
		for range 80 { // twice what it can do, for 8 s
			asking.Go(func() { begun.Add(int64(burst(t, b, 200))) })
			time.Sleep(100 * time.Millisecond)
		}
		asking.Wait()
		assert.Greater(t, begun.Load(), int64(7500), "it can do 8,000")
		assert.Less(t, d.begins.Load(), int64(12_000), "requests that gave up are not sent")
	})
}

func TestOneStreamsTroubleIsItsOwn(t *testing.T) {
	large := [][]byte{make([]byte, 30<<20)}
	for name, trouble := range map[string]struct {
		events [][]byte
		busy   bool
	}{"a locked row": {storetest.Events("a"), true}, "a large event": {large, false}} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				const troubled = 4
				healthy := storetest.NewRun()
				d := &slowLink{fake: newFake(withEntries)}
				over := time.Now().Add(8 * time.Second)
				d.fate = func(_ string, item any) fate {
					if a, ok := item.(driver.Addition); ok && trouble.busy && a.ID != healthy.ID && time.Now().Before(over) {
						return busy
					}
					return served
				}
				b := engine.New(d, engine.Lease)
				defer b.Close()
				q := storetest.Open(t, b, healthy)
				var producing sync.WaitGroup
				for range troubled {
					p := storetest.Open(t, b, storetest.NewRun())
					producing.Go(func() { assert.True(t, produce(p, trouble.events, 0)) })
				}
				w := watch(t, b, healthy.ID)
				for time.Now().Before(over) {
					time.Sleep(20 * time.Millisecond)
					assert.Less(t, w.lateness(t, q), time.Millisecond)
				}
				producing.Wait()
				assert.Less(t, d.sent.Load(), int64(troubled*31<<20), "nothing large is sent twice")
				assert.Zero(t, b.Stats().Failures)
			})
		})
	}
}

// A slowLink takes additions at 50 Mbit/s.
type slowLink struct {
	*fake
	sent atomic.Int64
}

func (d *slowLink) Append(ctx context.Context, additions []driver.Addition, answer driver.Answer[driver.Added]) error {
	for _, a := range additions {
		for _, entry := range a.Entries {
			d.sent.Add(int64(len(entry.Data)))
			time.Sleep(time.Duration(len(entry.Data)) * 8 * time.Second / 50e6)
		}
	}
	return d.fake.Append(ctx, additions, answer)
}

func TestATripThatHangsHoldsUpNoLaterOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		f.delay = func(method string, _ int) time.Duration {
			if method == "Append" && f.tripsOf(method) == 1 {
				return time.Minute
			}
			return 0
		}
		b := f.instance(t)
		stuck, p := storetest.Open(t, b, storetest.NewRun()), storetest.Open(t, b, run)
		require.NoError(t, stuck.Append(storetest.Events("a")))
		synctest.Wait()
		w := watch(t, b, run.ID)
		assert.Less(t, w.lateness(t, p), 5*time.Millisecond)
		assert.Zero(t, w.lateness(t, p))
		require.NoError(t, stuck.Finish(t.Context(), true), "it is sent again")
	})
}

func TestAFrozenDatabaseHoldsNoCallPastItsDeadline(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		run.Name = "name"
		var frozen atomic.Int64
		f.delay = func(string, int) time.Duration { return time.Duration(frozen.Load()) }
		b := f.instance(t)
		p := storetest.Open(t, b, run)
		w := watch(t, b, run.ID)
		w.lateness(t, p)
		frozen.Store(int64(time.Minute))

		appended := make(chan error)
		go func() { appended <- p.Append([][]byte{make([]byte, 100<<10)}) }()
		ignore := func(_ any, err error) error { return err }
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { _, _, err := b.Begin(ctx, storetest.NewRun()); return err },
			func(ctx context.Context) error { return ignore(b.Describe(ctx, run.ID)) },
			func(ctx context.Context) error { return ignore(b.Read(ctx, "other", 0)) },
			func(ctx context.Context) error { return ignore(b.FindKey(ctx, "key")) },
			func(ctx context.Context) error { return ignore(b.RunsNamed(ctx, "name")) },
			func(ctx context.Context) error { return b.Stop(ctx, "other") },
			b.Ping,
			func(ctx context.Context) error { return p.Finish(ctx, false) },
			p.Release,
		} {
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			require.ErrorIs(t, call(ctx), context.DeadlineExceeded)
			cancel()
			assert.Equal(t, 20*time.Millisecond, time.Since(began))
		}
		require.ErrorIs(t, <-appended, store.ErrEnded)

		began := time.Now()
		partial := store.Progress{State: store.Partial, Count: 1}
		storetest.Await(t, b, run.ID, w.changed, partial)
		info, err := b.Describe(t.Context(), run.ID)
		require.NoError(t, err)
		assert.Equal(t, store.Info{Progress: partial, Owner: run.Owner, Request: run.Request, Header: storetest.Header}, info)
		assert.Less(t, time.Since(began), 500*time.Millisecond)
	})
}

func TestAnOutagePastTheLeaseEndsTheRunAndItsReaders(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		inVirtualTime(t, func(t *testing.T) {
			f, run := newFake(style), storetest.NewRun()
			a, b := f.instance(t), f.instance(t)
			p := storetest.Open(t, a, run)
			began := time.Now()
			var reading sync.WaitGroup
			for b, limit := range map[store.Backend]time.Duration{a: engine.Lease + time.Second, b: 30 * time.Second} {
				reading.Go(func() {
					events, whole := follow(b, run.ID)
					assert.Empty(t, events)
					assert.False(t, whole)
					assert.Less(t, time.Since(began), limit)
				})
			}
			time.Sleep(time.Second)
			f.setDown(true)
			require.NoError(t, p.Append(storetest.Events("never stored")))
			_, err := p.Renew(t.Context())
			require.ErrorIs(t, err, store.ErrEnded)
			assert.Equal(t, engine.Lease, time.Since(began))
			reading.Wait()
			assert.Positive(t, a.Stats().Failures)
			assert.Zero(t, a.Stats().Bytes)
		})
	})
}

func TestReadersElsewhereLearnThatAnInstanceDied(t *testing.T) {
	withEachStyle(t, func(t *testing.T, style noticeStyle) {
		inVirtualTime(t, func(t *testing.T) {
			f, run := newFake(style), storetest.NewRun()
			run.Name = "name"
			a, b := f.instance(t), f.instance(t)
			require.NoError(t, storetest.Open(t, a, run).Append(storetest.Events("a")))
			began := time.Now()
			a.Close()
			events, whole := follow(b, run.ID)
			assert.Len(t, events, 1)
			assert.False(t, whole)
			assert.WithinRange(t, time.Now(), began.Add(engine.Lease), began.Add(25*time.Second))
			_, err := b.FindName(t.Context(), run.Name)
			assert.ErrorIs(t, err, store.ErrGone)
		})
	})
}

func TestANameIsHeldFromFinishToRelease(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		b, run := newFake(withEntries).instance(t), storetest.NewRun()
		run.Name = "name"
		require.NoError(t, storetest.Open(t, b, run).Finish(t.Context(), true))
		time.Sleep(10 * engine.Lease)
		ids, err := b.RunsNamed(t.Context(), run.Name)
		require.NoError(t, err)
		assert.Equal(t, []string{run.ID}, ids)
	})
}

func TestABeginThatWasGivenUpLeavesNothing(t *testing.T) {
	for name, arrange := range map[string]func(*fake){
		"its answer comes late": func(f *fake) { f.delay = always(1500 * time.Millisecond) },
		"its answers are lost": func(f *fake) {
			f.fate = func(method string, _ any) fate { return map[string]fate{"Begin": failedAfter}[method] }
		},
		"it takes effect just after its undoing": func(f *fake) {
			f.delay = func(method string, _ int) time.Duration {
				return map[string]time.Duration{"Begin": 3100 * time.Millisecond}[method]
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				f, run := newFake(withEntries), storetest.NewRun()
				run.Key, run.Name = "key", "name"
				arrange(f)
				b := f.instance(t)
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, _, err := b.Begin(ctx, run)
				require.ErrorIs(t, err, context.DeadlineExceeded)
				time.Sleep(4 * time.Second)
				f.locked(func() {
					assert.Len(t, f.rows, 1, "it took effect")
					assert.Empty(t, f.withKey(run.Key))
					assert.Empty(t, f.named(run.Name))
				})
			})
		})
	}
}

func TestPendingEventsAreBounded(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		run.Key = "key"
		var full atomic.Bool
		f.fate = func(method string, _ any) fate {
			if method == "Append" && full.Load() {
				return busy
			}
			return served
		}
		b := f.instance(t)
		p := storetest.Open(t, b, run)
		full.Store(true)
		appended := make(chan error)
		go func() { appended <- p.Append(slices.Repeat([][]byte{make([]byte, 1<<20)}, 65)) }()
		time.Sleep(time.Second)
		require.Greater(t, b.Stats().Bytes, b.Stats().Limit)
		_, _, err := b.Begin(t.Context(), storetest.NewRun())
		require.ErrorIs(t, err, store.ErrFull)
		joining := storetest.NewRun()
		joining.Key = run.Key
		_, takenBy, err := b.Begin(t.Context(), joining)
		require.NoError(t, err)
		assert.Equal(t, run.ID, takenBy)

		full.Store(false)
		require.NoError(t, errors.Join(<-appended, p.Finish(t.Context(), true)))
		assert.Zero(t, b.Stats().Bytes)
	})
}

func TestReadersShareOneCopyOfALargeEvent(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		a, b := f.instance(t), f.instance(t)
		p := storetest.Open(t, a, run)
		require.NoError(t, p.Append([][]byte{make([]byte, 1<<20)}))
		p.SetTrailer([]byte("end"))
		require.NoError(t, p.Finish(t.Context(), true))

		read := func() *byte {
			page, err := b.Read(t.Context(), run.ID, 0)
			require.NoError(t, err)
			require.Len(t, page.Events[0], 1<<20)
			assert.Equal(t, "end", string(page.Trailer))
			return &page.Events[0][0]
		}
		first := read()
		runtime.GC()
		require.Same(t, first, read())

		held := weak.Make(first)
		synctest.Wait()
		runtime.GC()
		assert.Nil(t, held.Value(), "it is not kept for longer than a reader has it")
		read()
	})
}

func TestAnIdThatIsChosenAgainShowsNothingOfItsEarlierStream(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		a, b := f.instance(t), f.instance(t)
		for _, event := range []string{"earlier", "later"} {
			p := storetest.Open(t, a, run)
			for _, instance := range []store.Backend{a, b} {
				watch(t, instance, run.ID) // a reader that is stuck
			}
			time.Sleep(time.Second)
			require.True(t, produce(p, storetest.Events(event), 0))
			for _, instance := range []store.Backend{a, b} {
				events, _ := follow(instance, run.ID)
				assert.Equal(t, storetest.Events(event), events)
			}
			time.Sleep(2 * run.Keep)
		}
	})
}

func TestSweepingGoesOnWhileThereIsMore(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		f.unswept = 100
		f.instance(t)
		time.Sleep(1500 * time.Millisecond)
		f.locked(func() { assert.Zero(t, f.unswept) })
	})
}
