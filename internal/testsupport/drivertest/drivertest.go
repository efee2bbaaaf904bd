// Package drivertest is the conformance suite that every driver must pass, on its real database.
package drivertest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/engine"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

const patience = 30 * time.Second

// LostAfter is what the driver under test must use in place of driver.LostAfter.
const LostAfter = time.Second

// Run tests a driver by itself, and then as the store of two instances.
func Run(t *testing.T, d driver.Driver) {
	t.Run("notices", suite{d}.notices)
	RunDeaf(t, d)
}

// RunDeaf is Run for a driver whose Listener hears nothing.
func RunDeaf(t *testing.T, d driver.Driver) {
	s := suite{d}
	var running sync.WaitGroup // they mostly wait
	for name, test := range map[string]func(*testing.T){
		"repeats": s.repeats, "a lease lapses": s.lapse, "a renewed lease lasts": s.renewal, "lost writes": s.lostWrites,
		"tokens": s.tokens, "undo": s.undo, "one batch": s.oneBatch, "an entry that is too large": s.oversize,
		"a Begin after its undo": s.lateBegin, "a header that was not stored": s.noHeader, "an id is chosen again": s.reusedID,
		"a name leads to no other run": s.staleName, "lost runs": s.lostRuns, "a last addition": s.lastAddition,
	} {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
	a, b := Engine(t, d, engine.Lease), Engine(t, d, engine.Lease)
	require.NoError(t, a.Trial(t.Context()))
	t.Run("one instance", func(t *testing.T) { storetest.Run(t, a, a) })
	t.Run("two instances", func(t *testing.T) { storetest.Run(t, a, b) })
}

// Engine returns an engine that is closed with the test.
func Engine(t testing.TB, d driver.Driver, lease time.Duration) *engine.Engine {
	e := engine.New(d, lease)
	t.Cleanup(e.Close)
	return e
}

type suite struct{ driver.Driver }

type result[Out any] struct {
	out Out
	err error
}

// batch sends items until each has its answer.
func batch[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, items ...In) []result[Out] {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	results := make([]result[Out], len(items))
	answered := make([]bool, len(items))
	for {
		var left []In
		var places []int
		for i, item := range items {
			if !answered[i] {
				left = append(left, item)
				places = append(places, i)
			}
		}
		if len(left) == 0 {
			return results
		}
		require.NoError(t, ctx.Err())
		require.NoError(t, method(ctx, left, func(i int, out Out, err error) {
			assert.False(t, answered[places[i]], "answered twice")
			answered[places[i]] = true
			results[places[i]] = result[Out]{out, err}
		}))
	}
}

func ask[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, item In) (Out, error) {
	t.Helper()
	r := batch(t, method, item)[0]
	return r.out, r.err
}

func must[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, item In) Out {
	t.Helper()
	out, err := ask(t, method, item)
	require.NoError(t, err)
	return out
}

func errorOf[T any](_ T, err error) error { return err }

// await polls on the test's own goroutine, so that done may fail the test.
func await(t *testing.T, failure string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), failure)
	}
}

func newRun() *driver.Run {
	run := &driver.Run{Run: storetest.NewRun(), Token: rand.Text(), Lease: engine.Lease}
	run.Key, run.Name, run.MaxPerOwner = rand.Text(), rand.Text(), 1
	return run
}

// IDOf names a run to Stop and Claim.
func IDOf(run *driver.Run) driver.RunID {
	return driver.RunID{ID: run.ID, Token: run.Token, Owner: run.Owner}
}

func opening(run *driver.Run) driver.Opening {
	return driver.Opening{Run: run, Format: driver.Events, Header: []byte(`{"A":["b"]}`)}
}

func addition(run *driver.Run, after int64, events ...string) driver.Addition {
	a := driver.Addition{Run: run, Format: driver.Events, After: after}
	for i, event := range events {
		a.Entries = append(a.Entries, driver.Entry{End: after + int64(i) + 1, Data: []byte(event)})
		a.Size += int64(len(event))
	}
	return a
}

func (s suite) open(t *testing.T, run *driver.Run) {
	t.Helper()
	require.Empty(t, must(t, s.Begin, run))
	must(t, s.Open, opening(run))
}

func (s suite) progress(t *testing.T, run *driver.Run) store.Progress {
	t.Helper()
	return must(t, s.Read, driver.Query{ID: run.ID}).Progress
}

func (s suite) named(t *testing.T, run *driver.Run) []string {
	t.Helper()
	return must(t, s.Find, driver.Lookup{Kind: driver.RunsNamed, Digest: run.Name})
}

func (s suite) repeats(t *testing.T) {
	run := newRun()
	run.Alone = true
	for range 2 {
		s.open(t, run)
	}
	first, second := addition(run, 0, "a", "b"), addition(run, 2, "c")
	for _, a := range []driver.Addition{first, first, second, second} {
		must(t, s.Append, a)
	}
	_ = errorOf(ask(t, s.Append, first)) // an attempt that comes very late, and whose answer nobody awaits

	complete := store.Progress{State: store.Complete, Count: 3}
	for range 2 {
		assert.Equal(t, complete, must(t, s.Finish, driver.Ending{Run: run, Opened: true, Complete: true, Position: 3, Trailer: []byte("end")}).Progress)
	}
	for range 2 {
		must(t, s.Release, driver.Release{Run: run, Opened: true})
	}
	assert.False(t, must(t, s.Stop, IDOf(run)))
	assert.Equal(t, driver.Stream{
		Progress: complete, Format: driver.Events, Token: run.Token, Owner: run.Owner, Request: run.Request, Opened: true,
		Header: opening(run).Header, Entries: append(first.Entries[1:], second.Entries...), Trailer: []byte("end"),
	}, must(t, s.Read, driver.Query{ID: run.ID, Header: true, After: 1, MaxBytes: 100}))
}

func (s suite) lapse(t *testing.T) {
	run, unopened := newRun(), newRun()
	run.Lease, unopened.Lease = 2*time.Second, 2*time.Second
	must(t, s.Begin, unopened)
	s.open(t, run)
	must(t, s.Append, addition(run, 0, "a"))
	partial := store.Progress{State: store.Partial, Count: 1}
	await(t, "the lease did not lapse", func() bool { return s.progress(t, run) == partial && len(s.named(t, run)) == 0 })

	next := newRun()
	next.Owner, next.Name, next.Alone = run.Owner, run.Name, true
	await(t, "its owner's slot is not free", func() bool { return !errors.Is(errorOf(ask(t, s.Begin, retryOf(next))), store.ErrOwnerLimit) })
	assert.Equal(t, []string{next.ID}, s.named(t, run))
	assert.False(t, must(t, s.Renew, driver.Renewal{Run: run, Position: 1}).Held)
	require.ErrorIs(t, errorOf(ask(t, s.Append, addition(run, 1, "b"))), store.ErrEnded)
	assert.False(t, must(t, s.Stop, IDOf(run)))
	assert.Equal(t, partial, must(t, s.Finish, driver.Ending{Run: run, Opened: true, Complete: true, Position: 1}).Progress)

	require.ErrorIs(t, errorOf(ask(t, s.Open, opening(unopened))), store.ErrEnded)
	require.ErrorIs(t, errorOf(ask(t, s.Read, driver.Query{ID: unopened.ID})), store.ErrGone)
	again := newRun()
	again.Key = unopened.Key
	require.ErrorIs(t, errorOf(ask(t, s.Begin, again)), store.ErrGone, "the work may have been paid for")
}

func (s suite) renewal(t *testing.T) {
	running, finished := newRun(), newRun()
	for _, run := range []*driver.Run{running, finished} {
		run.Lease, run.Keep = 2*time.Second, 100*time.Millisecond
		s.open(t, run)
	}
	must(t, s.Finish, driver.Ending{Run: finished, Opened: true})
	for range 12 {
		time.Sleep(200 * time.Millisecond)
		require.True(t, batch(t, s.Renew, driver.Renewal{Run: running}, driver.Renewal{Run: finished, NameOnly: true})[0].out.Held)
		_, err := s.Sweep(t.Context())
		require.NoError(t, err)
	}
	assert.Equal(t, store.Running, s.progress(t, running).State)
	assert.Equal(t, []string{running.ID}, must(t, s.Find, driver.Lookup{Kind: driver.FindKey, Digest: running.Key}))
	for _, run := range []*driver.Run{running, finished} {
		assert.Equal(t, []string{run.ID}, s.named(t, run))
	}
	next := newRun()
	next.Owner = running.Owner
	require.ErrorIs(t, errorOf(ask(t, s.Begin, next)), store.ErrOwnerLimit)
}

// lostWrites has producers who believe that two events are stored, where the database has one.
func (s suite) lostWrites(t *testing.T) {
	lost := func() *driver.Run {
		run := newRun()
		s.open(t, run)
		must(t, s.Append, addition(run, 0, "a"))
		return run
	}
	appending := lost()
	require.ErrorIs(t, errorOf(ask(t, s.Append, addition(appending, 2, "c"))), store.ErrEnded)
	assert.EqualValues(t, 1, s.progress(t, appending).Count)
	assert.False(t, must(t, s.Renew, driver.Renewal{Run: lost(), Position: 2}).Held)
	ending := driver.Ending{Run: lost(), Opened: true, Complete: true, Position: 2, Stopped: true}
	assert.Equal(t, store.Progress{State: store.Partial, Count: 1, Stopped: true}, must(t, s.Finish, ending).Progress)

	unknown := newRun()
	require.ErrorIs(t, errorOf(ask(t, s.Append, addition(unknown, 0, "a"))), store.ErrEnded)
	require.ErrorIs(t, errorOf(ask(t, s.Finish, driver.Ending{Run: unknown, Opened: true, Complete: true})), store.ErrGone)
}

func (s suite) lastAddition(t *testing.T) {
	for _, format := range []driver.Format{driver.Events, driver.Bytes} {
		for after, want := range map[int64]store.Progress{0: {State: store.Complete, Count: 2}, 1: {State: store.Partial}} {
			run := newRun()
			must(t, s.Begin, run)
			must(t, s.Open, driver.Opening{Run: run, Format: format, Header: []byte("{}")})
			last := addition(run, after, "a", "b")
			last.Format = format
			for range 2 {
				ending := driver.Ending{Run: run, Opened: true, Complete: true, Last: &last, Position: after + 2}
				assert.Equal(t, want, must(t, s.Finish, ending).Progress)
			}
			assert.Len(t, must(t, s.Read, driver.Query{ID: run.ID, MaxBytes: 100}).Entries, int(want.Count))
		}
	}
}

func (s suite) tokens(t *testing.T) {
	run := newRun()
	s.open(t, run)
	other := *run
	other.Token = rand.Text()
	assert.Equal(t, run.ID, must(t, s.Begin, &other))
	require.ErrorIs(t, errorOf(ask(t, s.Open, opening(&other))), store.ErrEnded)
	require.ErrorIs(t, errorOf(ask(t, s.Append, addition(&other, 0, "a"))), store.ErrEnded)
	assert.False(t, must(t, s.Renew, driver.Renewal{Run: &other}).Held)
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: &other, Undo: true}))
	assert.Equal(t, []string{run.ID}, s.named(t, run))
	assert.Equal(t, []string{run.ID}, must(t, s.Find, driver.Lookup{Kind: driver.FindKey, Digest: run.Key}))
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: &other, Opened: true, Complete: true}))
	assert.Equal(t, store.Progress{}, s.progress(t, run))
}

func (s suite) undo(t *testing.T) {
	run := newRun()
	run.Alone = true
	must(t, s.Begin, run)
	for range 2 {
		require.ErrorIs(t, errorOf(ask(t, s.Finish, driver.Ending{Run: run, Undo: true})), store.ErrGone)
	}
	again := *run
	again.Token = rand.Text()
	assert.Empty(t, must(t, s.Begin, &again), "its id, key, name and slot are free")
}

func (s suite) oneBatch(t *testing.T) {
	shared := newRun()
	var runs []*driver.Run
	for _, share := range []func(*driver.Run){
		func(run *driver.Run) { run.ID = shared.ID },
		func(run *driver.Run) { run.Key = shared.Key },
		func(run *driver.Run) { run.Owner = shared.Owner },
		func(run *driver.Run) { run.Name, run.Alone = shared.Name, true },
	} {
		for range 3 {
			runs = append(runs, newRun())
			share(runs[len(runs)-1])
		}
	}
	var openings []driver.Opening
	additions := []driver.Addition{addition(newRun(), 0, "refused")}
	winners := make([]int, 4)
	for i, r := range batch(t, s.Begin, runs...) {
		if r.out == "" && r.err == nil {
			winners[i/3]++
			openings = append(openings, opening(runs[i]))
			additions = append(additions, addition(runs[i], 0, runs[i].ID))
		}
	}
	require.Equal(t, []int{1, 1, 1, 1}, winners)

	batch(t, s.Open, openings...)
	for range 2 {
		for i, r := range batch(t, s.Append, additions...) {
			require.Equal(t, i == 0, r.err != nil, "one's failure is not another's")
			if i > 0 {
				query := driver.Query{ID: additions[i].ID, After: additions[i].After, MaxBytes: 100}
				assert.Equal(t, additions[i].Entries, batch(t, s.Read, query, query)[1].out.Entries)
			}
			additions[i] = addition(additions[i].Run, additions[i].After+1, rand.Text())
		}
	}
}

func (s suite) oversize(t *testing.T) {
	run := newRun()
	s.open(t, run)
	a := addition(run, 0, "a", strings.Repeat("b", 1000), "c")
	must(t, s.Append, a)
	assert.Equal(t, a.Entries[:1], must(t, s.Read, driver.Query{ID: run.ID, MaxBytes: 999}).Entries)
	tooLarge := must(t, s.Read, driver.Query{ID: run.ID, After: 1, MaxBytes: 999})
	assert.Empty(t, tooLarge.Entries)
	assert.Equal(t, 1000, tooLarge.Oversize)
	assert.Equal(t, a.Entries[1:2], must(t, s.Read, driver.Query{ID: run.ID, After: 1, MaxBytes: 1000}).Entries)
}

func (s suite) notices(t *testing.T) {
	run := newRun()
	run.Grace = true
	must(t, s.Begin, run)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	node, err := s.Node(ctx, run.ID)
	require.NoError(t, err)
	l, err := s.Listen(ctx, node)
	require.NoError(t, err)
	defer l.Close()
	defer l.Interrupt()
	defer context.AfterFunc(ctx, l.Interrupt)()

	hear := func(kind driver.NoticeKind, topics ...driver.Topic) {
		t.Helper()
		wanted := map[driver.Topic]bool{}
		for _, topic := range topics {
			wanted[topic] = true
		}
		for len(wanted) > 0 {
			notices, err := l.Receive(ctx)
			require.NoError(t, err)
			for _, n := range notices {
				if n.Kind == kind {
					delete(wanted, n.Topic)
				}
			}
		}
	}
	require.NoError(t, l.Ping(ctx))
	hear(driver.Pong, driver.Topic{})
	changes, stops := driver.Topic{ID: run.ID}, driver.Topic{ID: run.ID, Stops: true}
	inEffect, err := l.Subscribe(ctx, []driver.Topic{changes, stops}, nil)
	require.NoError(t, err)
	if !inEffect {
		hear(driver.Subscribed, changes, stops)
	}
	must(t, s.Read, driver.Query{ID: run.ID, Follow: true})

	must(t, s.Open, opening(run))
	hear(driver.Changed, changes)
	assert.True(t, must(t, s.Append, addition(run, 0, "a")).Followed)
	hear(driver.Changed, changes)
	assert.False(t, must(t, s.Read, driver.Query{ID: run.ID, Wake: run.Token}).Stopped)
	hear(driver.Changed, stops)
	assert.True(t, must(t, s.Stop, IDOf(run)))
	hear(driver.Changed, changes, stops)
	must(t, s.Finish, driver.Ending{Run: run, Opened: true, Position: 1})
	hear(driver.Changed, changes)
}
