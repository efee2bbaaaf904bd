package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

var inVirtualTime = synctest.Test

// instance returns an engine. When the test ends it is closed, and what it left in the fake gets time to return.
func (f *fake) instance(t *testing.T) *engine.Engine { return instanceOf(t, f) }

func instanceOf(t *testing.T, d driver.Driver) *engine.Engine {
	e := engine.New(d, engine.Lease)
	t.Cleanup(func() {
		e.Close()
		time.Sleep(2 * time.Minute)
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

const trailer = "end"

// follow reads a stream as the relay does, from after the events that it has, until the stream
// ends or ctx does. The stream is whole if it ends as complete, with the trailer that produce sets.
func follow(ctx context.Context, s store.Stream, events [][]byte) (all [][]byte, whole bool) {
	changed, release := s.Watch()
	defer release()
	for {
		page, err := storetest.ReadWhole(ctx, s, int64(len(events)))
		events = append(events, page.Events...)
		switch count := int64(len(events)); {
		case err != nil:
			return events, false
		case len(page.Events) > 0:
			continue
		case count < page.Count || page.State != store.Running:
			return events, count == page.Count && page.State == store.Complete && string(page.Trailer) == trailer
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return events, false
		}
	}
}

// A watcher is a reader that keeps up with a stream.
type watcher struct {
	*storetest.Reader
	after int64
}

func watch(t *testing.T, b store.Backend, id string) *watcher {
	return &watcher{Reader: storetest.Watch(t, b, id)}
}

// lateness appends an event, and returns how long it took to arrive.
func (w *watcher) lateness(t *testing.T, p store.Producer) time.Duration {
	began := time.Now()
	event := storetest.Events(fmt.Sprint(w.after))
	require.NoError(t, p.Append(event))
	for {
		<-w.Changed
		page := w.Page(t, w.after)
		require.Equal(t, store.Running, page.State)
		if len(page.Events) > 0 {
			require.Equal(t, event, page.Events)
			w.after++
			return time.Since(began)
		}
	}
}

func TestAFollowerWaitsForOneTripAndAsksForNothing(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		f.delay = always(time.Millisecond)
		p := storetest.Open(t, f.instance(t), run)
		time.Sleep(time.Second)
		w := watch(t, f.instance(t), run.ID)
		time.Sleep(time.Second)
		reads := f.tripsOf("Read")
		for range 300 {
			require.Equal(t, time.Millisecond, w.lateness(t, p))
		}
		assert.Equal(t, reads, f.tripsOf("Read"))
	})
}

func TestAFollowerHearsOfEventsAfterALongSilence(t *testing.T) {
	for style, most := range map[noticeStyle]time.Duration{withEntries: 0, whileFollowed: 0, withoutNotices: 50 * time.Millisecond} {
		inVirtualTime(t, func(t *testing.T) {
			f, run := newFake(style), storetest.NewRun()
			a, b := f.instance(t), f.instance(t)
			p := storetest.Open(t, a, run)
			w := watch(t, b, run.ID)
			for range 5 {
				time.Sleep(23*time.Second + time.Millisecond)
				require.LessOrEqual(t, w.lateness(t, p), most, style)
			}
			began := time.Now()
			require.NoError(t, w.Stop(t.Context()))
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

func TestABurstSharesAFewTrips(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		d := &turnstile{fake: newFake(withEntries)}
		assert.Equal(t, 3000, burst(t, instanceOf(t, d), 3000))
		assert.Less(t, d.batches.Load(), int64(10))
	})
}

func TestPastWhatTheDatabaseCanDoSomeAreRefusedAndTheRestServed(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		d := &turnstile{fake: newFake(withEntries), each: time.Millisecond}
		b := instanceOf(t, d)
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
				b := instanceOf(t, d)
				q := storetest.Open(t, b, healthy)
				// All begin first, since their events fill the store.
				var producers []store.Producer
				for range troubled {
					producers = append(producers, storetest.Open(t, b, storetest.NewRun()))
				}
				var producing sync.WaitGroup
				for _, p := range producers {
					producing.Go(func() { assert.True(t, produce(p, trouble.events, 0)) })
				}
				w := watch(t, d.instance(t), healthy.ID)
				time.Sleep(time.Second)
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
		w := watch(t, f.instance(t), run.ID)
		time.Sleep(time.Second)
		require.NoError(t, stuck.Append(storetest.Events("a")))
		synctest.Wait()
		assert.Less(t, w.lateness(t, p), 5*time.Millisecond)
		assert.LessOrEqual(t, w.lateness(t, p), time.Millisecond)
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
		remote := storetest.Find(t, f.instance(t), run.ID)
		frozen.Store(int64(time.Minute))

		appended := make(chan error)
		require.NoError(t, p.Append(slices.Repeat([][]byte{make([]byte, 100<<10)}, 11)))
		go func() { appended <- p.Append(storetest.Events("one too many")) }()
		ignore := func(_ any, err error) error { return err }
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { _, _, err := b.Begin(ctx, storetest.NewRun()); return err },
			func(ctx context.Context) error { return ignore(remote.Describe(ctx)) },
			func(ctx context.Context) error { return ignore(remote.Read(ctx, 0)) },
			func(ctx context.Context) error { return ignore(b.FindKey(ctx, "key")) },
			func(ctx context.Context) error { return ignore(b.RunsNamed(ctx, "name")) },
			func(ctx context.Context) error { _, _, err := b.Find(ctx, "other"); return err },
			remote.Stop,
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
		partial := store.Progress{State: store.Partial, Count: 12}
		w.Await(t, partial)
		assert.Less(t, time.Since(began), 500*time.Millisecond)
		want := store.Info{Progress: partial, Mark: run.Mark, Owner: run.Owner, Request: run.Request, Header: storetest.Header}
		assert.Equal(t, want, storetest.Describe(t, b, run.ID))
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
				s := storetest.Find(t, b, run.ID)
				reading.Go(func() {
					events, whole := follow(t.Context(), s, nil)
					assert.Equal(t, b == a, len(events) == 1, "only the first reader gets what is never stored")
					assert.False(t, whole)
					assert.Less(t, time.Since(began), limit)
				})
			}
			time.Sleep(time.Second)
			f.setDown(true)
			require.NoError(t, p.Append(storetest.Events("never stored")))
			<-p.Stopped()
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
			events, whole := follow(t.Context(), storetest.Find(t, b, run.ID), nil)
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

func TestABeginThatArrivesAfterItsUndoLeavesItsKeyFree(t *testing.T) {
	for name, patience := range map[string]time.Duration{"it was given up": time.Second, "it was repeated, and was no stream": 5 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				f, run := newFake(withEntries), storetest.NewRun()
				run.Key = "key"
				f.delay = func(method string, _ int) time.Duration {
					if method == "Begin" && f.tripsOf(method) == 1 {
						return 6 * time.Second
					}
					return 0
				}
				b := f.instance(t)
				ctx, cancel := context.WithTimeout(t.Context(), patience)
				defer cancel()
				if p, _, _ := b.Begin(ctx, run); p != nil {
					require.NoError(t, p.Finish(ctx, false))
				}
				time.Sleep(7 * time.Second)
				storetest.Open(t, b, run)
			})
		})
	}
}

func TestARunThatTheStoreFailedKeepsItsKey(t *testing.T) {
	for name, working := range map[string]time.Duration{"in Open": 0, "before Open": 21 * time.Second} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				f, run := newFake(withEntries), storetest.NewRun()
				run.Key = "key"
				b := f.instance(t)
				p, _, err := b.Begin(t.Context(), run)
				require.NoError(t, err)
				f.setDown(true)
				time.AfterFunc(23*time.Second, func() { f.setDown(false) })
				time.Sleep(working)
				if working == 0 {
					require.Error(t, p.Open(t.Context(), storetest.Header))
				}
				require.Error(t, p.Finish(t.Context(), false))
				time.Sleep(10 * time.Second)

				retry := storetest.NewRun()
				retry.Key = run.Key
				_, _, err = b.Begin(t.Context(), retry)
				assert.ErrorIs(t, err, store.ErrGone)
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

func TestSweepingGoesOnWhileThereIsMore(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		f.unswept = 100
		f.instance(t)
		time.Sleep(1500 * time.Millisecond)
		f.locked(func() { assert.Zero(t, f.unswept) })
	})
}

func TestASweepThatFailsIsToldOnceAMinute(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		var told atomic.Int64
		f.instance(t).Observe(store.Observer{Failed: func(err error) {
			assert.ErrorIs(t, err, errDown)
			told.Add(1)
		}})
		f.setDown(true)
		time.Sleep(150 * time.Second)
		assert.EqualValues(t, 3, told.Load())
	})
}
