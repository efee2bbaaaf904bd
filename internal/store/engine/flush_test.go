package engine_test

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func (f *fake) stored(id string) (p store.Progress) {
	f.locked(func() { p = f.withID(id).progress() })
	return p
}

// aheadOfTheStore returns a producer with two events, of which the second waits for the next batch.
func aheadOfTheStore(t *testing.T, f *fake, b store.Backend, run store.Run) store.Producer {
	p := storetest.Open(t, b, run)
	time.Sleep(time.Second)
	for range 2 { // the first goes at once
		require.NoError(t, p.Append(storetest.Events("a")))
		time.Sleep(2 * time.Millisecond)
	}
	require.EqualValues(t, 1, f.stored(run.ID).Count)
	return p
}

func TestReadersDoNotWaitAndAllStreamsShareTenBatchesASecond(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		const streams, events, gap = 200, 250, 20 * time.Millisecond
		f := newFake(withEntries)
		f.delay = always(10 * time.Millisecond)
		b := f.instance(t)
		var writing sync.WaitGroup
		for i := range streams {
			writing.Go(func() {
				run := storetest.NewRun()
				p, w := storetest.Open(t, b, run), watch(t, b, run.ID)
				time.Sleep(gap * time.Duration(i) / streams)
				for range events {
					time.Sleep(gap)
					require.Zero(t, w.lateness(t, p))
				}
				_, err := p.Renew(t.Context())
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, f.stored(run.ID).Count, int64(events-6))
			})
		}
		writing.Wait()
		assert.InDelta(t, 55, f.tripsOf("Append"), 5)
		assert.Equal(t, 1, f.tripsOf("Renew"))
	})
}

func TestEventsAreStoredSoonerForAReason(t *testing.T) {
	for name, reason := range map[string]func(*testing.T, *fake, store.Producer, string){
		"much is waiting": func(t *testing.T, _ *fake, p store.Producer, _ string) {
			require.NoError(t, p.Append([][]byte{make([]byte, 64<<10)}))
		},
		"another instance follows": func(t *testing.T, f *fake, _ store.Producer, id string) { watch(t, f.instance(t), id) },
		"a flush":                  func(_ *testing.T, _ *fake, p store.Producer, _ string) { p.Flush() },
		"the end": func(t *testing.T, _ *fake, p store.Producer, _ string) {
			require.NoError(t, p.Finish(t.Context(), false))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				f, run := newFake(withEntries), storetest.NewRun()
				reason(t, f, aheadOfTheStore(t, f, f.instance(t), run), run.ID)
				synctest.Wait()
				assert.GreaterOrEqual(t, f.stored(run.ID).Count, int64(2))
			})
		})
	}
}

func TestACompleteEndIsShownOnlyOnceItIsStored(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		b := f.instance(t)
		p, w := aheadOfTheStore(t, f, b, run), watch(t, b, run.ID)
		f.setDown(true)
		go func() { assert.NoError(t, p.Finish(t.Context(), true)) }()
		time.Sleep(10 * time.Second)
		assert.Equal(t, store.Progress{State: store.Running, Count: 2}, w.Page(t, 0).Progress)
		f.setDown(false)
		w.Await(t, store.Progress{State: store.Complete, Count: 2})
		assert.Equal(t, store.Progress{State: store.Complete, Count: 2}, f.stored(run.ID))
		synctest.Wait()
	})
}

func TestAnEndIsPartialIfTheDatabaseHasLostTheEvents(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		b := f.instance(t)
		p, w := aheadOfTheStore(t, f, b, run), watch(t, b, run.ID)
		f.locked(func() {
			r := f.withID(run.ID)
			r.entries = nil
			f.rows[r.Token] = r
		})
		require.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
		assert.Equal(t, store.Progress{State: store.Partial, Count: 2}, w.Page(t, 0).Progress)
	})
}

func TestTheFirstReaderNoticesNoOutageUntilTooMuchIsUnstored(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		b := f.instance(t)
		p, w := storetest.Open(t, b, run), watch(t, b, run.ID)
		f.setDown(true)
		time.AfterFunc(15*time.Second, func() { f.setDown(false) })
		for range 500 {
			time.Sleep(20 * time.Millisecond)
			require.Zero(t, w.lateness(t, p))
		}
		resumed := watch(t, b, run.ID)
		assert.Len(t, resumed.Page(t, 400).Events, 100)

		require.NoError(t, p.Append(slices.Repeat([][]byte{make([]byte, 1<<10)}, 1<<10)))
		began := time.Now()
		require.NoError(t, p.Append(storetest.Events("one too many")))
		assert.Greater(t, time.Since(began), 4*time.Second)
		require.NoError(t, p.Finish(t.Context(), true))
	})
}

func TestAReaderAheadOfARunThatWasStoppedLearnsOfTheStop(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		aheadOfTheStore(t, f, f.instance(t), run)
		elsewhere := storetest.Find(t, f.instance(t), run.ID)
		require.NoError(t, elsewhere.Stop(t.Context()))
		page, err := elsewhere.Read(t.Context(), 2)
		require.NoError(t, err)
		assert.Equal(t, store.Page{Progress: store.Progress{State: store.Partial, Count: 1, Stopped: true}}, page)
	})
}

func TestAShortStreamTakesThreeTrips(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		b := f.instance(t)
		require.True(t, produce(storetest.Open(t, b, storetest.NewRun()), storetest.Events("a", "b"), time.Millisecond))
		f.locked(func() { assert.Equal(t, map[string]int{"Begin": 1, "Open": 1, "Finish": 1}, f.trips) })
	})
}

func TestAStopOnTheRunsOwnInstanceWaitsOutNoOutage(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		b := f.instance(t)
		p := storetest.Open(t, b, run)
		f.setDown(true)
		began, s := time.Now(), storetest.Find(t, b, run.ID)
		stopped := make(chan error)
		go func() { stopped <- s.Stop(t.Context()) }()
		require.ErrorIs(t, storetest.AwaitFailure(t, p), store.ErrStopped)
		assert.Less(t, time.Since(began), time.Second)

		f.setDown(false)
		require.NoError(t, <-stopped)
		time.Sleep(time.Second)
		assert.Equal(t, store.Progress{State: store.Partial, Stopped: true}, f.stored(run.ID))
	})
}
