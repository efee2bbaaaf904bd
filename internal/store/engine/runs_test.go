package engine_test

import (
	"sync"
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

// No notice tells of a lease that lapses, so a follower takes the first run to be alive when the second's entries come.
func TestAFollowerOfADeadRunTakesNoNoticeOfTheNextWithItsID(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, first, second := newFake(withEntries), storetest.NewRun(), storetest.NewRun()
		first.Keep, second.ID = time.Millisecond, first.ID
		f.delay = func(method string, _ int) time.Duration {
			return map[string]time.Duration{"Read": 300 * time.Millisecond}[method]
		}
		a, b := f.instance(t), f.instance(t)
		storetest.Open(t, a, first)
		s := storetest.Find(t, b, first.ID)
		var reading sync.WaitGroup
		reading.Go(func() {
			events, whole := follow(t.Context(), s, nil)
			assert.Empty(t, events)
			assert.False(t, whole)
		})
		time.Sleep(6 * time.Second)
		a.Close()
		time.Sleep(18 * time.Second)
		produce(storetest.Open(t, f.instance(t), second), storetest.Events("a", "b", "c"), 50*time.Millisecond)
		reading.Wait()
	})
}

func TestAFollowerTakesNoEntriesThatNameAnotherRun(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		storetest.Open(t, f.instance(t), run)
		w := watch(t, f.instance(t), run.ID)
		time.Sleep(time.Second)
		eventsAfterNotice := func(token string) [][]byte {
			f.locked(func() {
				f.save(f.withID(run.ID), driver.Notice{Token: token, Entries: []driver.Entry{{End: 1, Data: []byte("a")}}})
			})
			synctest.Wait()
			return w.Page(t, 0).Events
		}
		assert.Empty(t, eventsAfterNotice("another"))
		var own string
		f.locked(func() { own = f.withID(run.ID).Token })
		assert.Len(t, eventsAfterNotice(own), 1)
	})
}

func TestTheStopOfAnEarlierRunWithItsIDStopsNoRun(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withEntries), storetest.NewRun()
		p := storetest.Open(t, f.instance(t), run)
		time.Sleep(time.Second)
		f.locked(func() { f.save(f.withID(run.ID), driver.Notice{Topic: driver.Topic{Stops: true}}) })
		assert.True(t, produce(p, storetest.Events("a"), time.Second))
	})
}

func TestAStopAndItsRunFindEachOtherInAnyOrder(t *testing.T) {
	for lead := -40 * time.Millisecond; lead <= 40*time.Millisecond; lead += 5 * time.Millisecond {
		for _, read := range []time.Duration{time.Millisecond, time.Second} {
			inVirtualTime(t, func(t *testing.T) {
				f, run := newFake(withEntries), storetest.NewRun()
				run.Chosen = true
				f.delay = func(method string, _ int) time.Duration {
					return map[string]time.Duration{"Begin": 12 * time.Millisecond, "Read": read}[method]
				}
				a, b := f.instance(t), f.instance(t)
				var stopping sync.WaitGroup
				stopping.Go(func() {
					time.Sleep(-lead)
					assert.NoError(t, b.StopEarly(t.Context(), run.ID, run.Owner))
				})
				time.Sleep(lead)
				p, _, err := a.Begin(t.Context(), run)
				if err == nil {
					err = storetest.AwaitFailure(t, p)
				}
				assert.ErrorIs(t, err, store.ErrStopped)
				stopping.Wait()
			})
		}
	}
}

// lostRuns collects what instances report.
type lostRuns struct {
	mu   sync.Mutex
	runs []store.Lost
}

func (l *lostRuns) observe(instances ...*engine.Engine) {
	for _, b := range instances {
		b.Observe(store.Observer{Lost: func(lost store.Lost) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.runs = append(l.runs, lost)
		}})
	}
}

func (l *lostRuns) after(d time.Duration) []store.Lost {
	time.Sleep(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.runs
}

func TestARunThatDiedWithItsInstanceIsReportedOnce(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		dying, living := f.instance(t), f.instance(t)
		var lost lostRuns
		lost.observe(dying, living, f.instance(t))
		f.instance(t) // it has no observer, so it must claim nothing

		opened, expired := storetest.NewRun(), storetest.NewRun()
		expired.Keep = time.Second
		require.NoError(t, storetest.Open(t, dying, opened).Append(storetest.Events("a")))
		storetest.Open(t, dying, expired)
		const unopened = driver.MaxBatch + 1
		for range unopened {
			_, _, err := dying.Begin(t.Context(), storetest.NewRun())
			require.NoError(t, err)
		}
		require.NoError(t, storetest.Open(t, dying, storetest.NewRun()).Finish(t.Context(), false))
		require.NoError(t, dying.StopEarly(t.Context(), "id", "owner"))
		storetest.Open(t, living, storetest.NewRun())
		dying.Close()

		runs := lost.after(40 * time.Second)
		require.Len(t, runs, 2+unopened)
		assert.Contains(t, runs, store.Lost{ID: opened.ID, Info: store.Info{
			Progress: store.Progress{State: store.Partial, Count: 1}, Mark: opened.Mark, Owner: opened.Owner, Request: opened.Request, Header: storetest.Header,
		}})
		assert.Contains(t, runs, store.Lost{ID: expired.ID, Info: store.Info{Progress: store.Progress{State: store.Partial}, Mark: expired.Mark, Owner: expired.Owner}})
		assert.Len(t, lost.after(5*time.Minute), len(runs))
	})
}

func TestARunThatAnOutageEndedIsLeftToItsOwnInstance(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		a := f.instance(t)
		var lost lostRuns
		lost.observe(a, f.instance(t))
		storetest.Open(t, a, storetest.NewRun())
		time.Sleep(10 * time.Second)
		f.setDown(true)
		time.Sleep(2*time.Minute - time.Millisecond)
		f.setDown(false)
		assert.Empty(t, lost.after(time.Minute))
	})
}

func TestARunIsReportedEvenIfTheAnswerToItsClaimIsLost(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f := newFake(withEntries)
		f.fate = func(method string, _ any) fate {
			if method == "Claim" && f.trips[method] == 1 {
				return failedAfter
			}
			return served
		}
		dying := f.instance(t)
		var lost lostRuns
		lost.observe(f.instance(t))
		storetest.Open(t, dying, storetest.NewRun())
		dying.Close()
		assert.Len(t, lost.after(time.Minute), 1)
	})
}

func TestAReaderThatFoundARunEndedIsNotToldOtherwiseByAnEarlierOne(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		f, run := newFake(withoutNotices), storetest.NewRun()
		p, b := storetest.Open(t, f.instance(t), run), f.instance(t)
		watch(t, b, run.ID)
		time.Sleep(time.Second + time.Millisecond)
		require.NoError(t, p.Finish(t.Context(), true))
		assert.Equal(t, store.Complete, watch(t, b, run.ID).Page(t, 0).State)
	})
}
