package drivertest

import (
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// These tests tell a run from others that have had its id, its key or its name.

// retryOf is the run of a client that sends the same request again.
func retryOf(run *driver.Run) *driver.Run {
	retry := *run
	retry.Token = rand.Text()
	return &retry
}

func (s suite) find(t *testing.T, kind driver.LookupKind, digest string) []string {
	t.Helper()
	return must(t, s.Find, driver.Lookup{Kind: kind, Digest: digest})
}

func (s suite) awaitExpiry(t *testing.T, run *driver.Run) {
	t.Helper()
	await(t, "the stream did not expire", func() bool { return errors.Is(errorOf(ask(t, s.Read, driver.Query{ID: run.ID})), store.ErrGone) })
}

func (s suite) lateBegin(t *testing.T) {
	run := newRun()
	run.Alone = true
	require.ErrorIs(t, errorOf(ask(t, s.Finish, driver.Ending{Run: run, Undo: true})), store.ErrGone)
	_, err := s.Sweep(t.Context())
	require.NoError(t, err)
	require.ErrorIs(t, errorOf(ask(t, s.Begin, run)), store.ErrEnded)
	assert.Empty(t, must(t, s.Begin, retryOf(run)), "its id, key, name and slot are free")
}

func (s suite) noHeader(t *testing.T) {
	run := newRun()
	must(t, s.Begin, run)
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: run, Opened: true}))
	retry := retryOf(run)
	require.ErrorIs(t, errorOf(ask(t, s.Begin, retry)), store.ErrGone, "the work was paid for")
	retry.Key = ""
	assert.Equal(t, run.ID, must(t, s.Begin, retry))
}

// reusedID has a run's calls arrive once a retry has its id, its key and its name.
func (s suite) reusedID(t *testing.T) {
	early := newRun()
	must(t, s.Begin, early)
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: early}))
	run := retryOf(early)
	s.open(t, run)
	early.Lease, early.Keep = time.Millisecond, time.Millisecond

	late := func() {
		t.Helper()
		assert.False(t, must(t, s.Stop, IDOf(early)))
		assert.False(t, must(t, s.Stop, driver.RunID{ID: run.ID, Owner: run.Owner}), "that is a run with no token")
		assert.Equal(t, driver.Renewed{}, must(t, s.Renew, driver.Renewal{Run: early}))
		must(t, s.Renew, driver.Renewal{Run: early, NameOnly: true})
		for _, ending := range []driver.Ending{{Run: early}, {Run: early, Undo: true}, {Run: early, Opened: true, Stopped: true}} {
			require.ErrorIs(t, errorOf(ask(t, s.Finish, ending)), store.ErrGone)
		}
		must(t, s.Release, driver.Release{Run: early, Opened: true})
		assert.Equal(t, run.Token, must(t, s.Read, driver.Query{ID: run.ID}).Token)
		assert.Equal(t, []string{run.ID}, s.find(t, driver.FindKey, run.Key))
		for _, kind := range []driver.LookupKind{driver.FindName, driver.RunsNamed, driver.LastOpened} {
			assert.Equal(t, []string{run.ID}, s.find(t, kind, run.Name))
		}
	}
	late()
	assert.Equal(t, store.Progress{}, s.progress(t, run))
	next := newRun()
	next.Owner = run.Owner
	require.ErrorIs(t, errorOf(ask(t, s.Begin, next)), store.ErrOwnerLimit)

	must(t, s.Finish, driver.Ending{Run: run, Opened: true, Complete: true})
	late()
	assert.Equal(t, store.Progress{State: store.Complete}, s.progress(t, run))
}

// staleName has a stream expire while its run still holds its name.
func (s suite) staleName(t *testing.T) {
	run := newRun()
	run.Keep = time.Millisecond
	s.open(t, run)
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: run, Opened: true}))
	s.awaitExpiry(t, run)
	require.Equal(t, []string{run.ID}, s.named(t, run))

	other := newRun()
	other.ID, other.Owner = run.ID, run.Owner
	s.open(t, other)
	for _, kind := range []driver.LookupKind{driver.FindName, driver.RunsNamed, driver.LastOpened} {
		assert.Empty(t, s.find(t, kind, run.Name))
	}
}

func (s suite) lostRuns(t *testing.T) {
	start := func() *driver.Run {
		run := newRun()
		run.Lease = 2 * time.Second
		must(t, s.Begin, run)
		return run
	}
	renewed, finished, undone := start(), start(), start()
	renewed.Lease = time.Hour
	require.True(t, must(t, s.Renew, driver.Renewal{Run: renewed}).Held)
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: finished, Opened: true}))
	_ = errorOf(ask(t, s.Finish, driver.Ending{Run: undone, Undo: true}))
	opened, stopped, expired, late := start(), start(), start(), start()
	must(t, s.Open, opening(opened))
	require.True(t, must(t, s.Stop, IDOf(stopped)))
	for _, run := range []*driver.Run{expired, late} {
		run.Keep = time.Millisecond
		must(t, s.Renew, driver.Renewal{Run: run})
	}

	all := []*driver.Run{renewed, finished, undone, opened, stopped, expired, late}
	lost := func() []*driver.Run {
		_, err := s.Sweep(t.Context())
		require.NoError(t, err)
		ids, err := s.Lost(t.Context())
		require.NoError(t, err)
		return slices.DeleteFunc(slices.Clone(all), func(run *driver.Run) bool { return !slices.Contains(ids, IDOf(run)) })
	}
	await(t, "the runs were not found", func() bool { return len(lost()) >= 4 })
	next := newRun()
	next.ID = expired.ID
	s.open(t, next)
	require.Equal(t, all[3:], lost())
	require.ErrorIs(t, errorOf(ask(t, s.Finish, driver.Ending{Run: late, Opened: true})), store.ErrGone)
	require.Equal(t, all[3:6], lost())

	var claiming sync.WaitGroup
	claims := make([][]result[bool], 4)
	for i := range claims {
		claiming.Go(func() { claims[i] = batch(t, s.Claim, IDOf(opened), IDOf(stopped), IDOf(expired)) })
	}
	claiming.Wait()
	for run := range 3 {
		assert.Len(t, slices.DeleteFunc(slices.Clone(claims), func(c []result[bool]) bool { return !c[run].out }), 1)
	}
	assert.Empty(t, lost())
	assert.Equal(t, store.Progress{State: store.Partial}, s.progress(t, opened))
	assert.Equal(t, store.Progress{}, s.progress(t, next))
}
