package storetest

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
)

func withName(name string) store.Run {
	run := NewRun()
	run.Name = name
	return run
}

func (s suite) named(t *testing.T, name string) []string {
	ids, err := s.reader.RunsNamed(t.Context(), name)
	require.NoError(t, err)
	return ids
}

// refused begins a run that must get no producer.
func (s suite) refused(t *testing.T, run store.Run) (takenBy string, err error) {
	p, takenBy, err := s.reader.Begin(t.Context(), run)
	require.Nil(t, p)
	return takenBy, err
}

func (s suite) takenBy(t *testing.T, run store.Run) string {
	id, err := s.refused(t, run)
	require.NoError(t, err)
	return id
}

func end(t *testing.T, p store.Producer) {
	require.NoError(t, p.Finish(t.Context(), true))
	require.NoError(t, p.Release(t.Context()))
}

func (s suite) runsNamed(t *testing.T) {
	name := rand.Text()
	assert.Empty(t, s.named(t, name))
	a, b, c := withName(name), withName(name), withName(name)
	first, second, third := Open(t, s.writer, a), begin(t, s.reader, b), Open(t, s.writer, c)
	require.NoError(t, third.Finish(t.Context(), true))
	assert.Equal(t, []string{a.ID, b.ID, c.ID}, s.named(t, name))

	require.NoError(t, third.Release(t.Context()))
	assert.Equal(t, []string{a.ID, b.ID}, s.named(t, name), "the older runs can still be stopped")
	_, err := s.reader.FindName(t.Context(), name)
	require.ErrorIs(t, err, store.ErrGone)

	d := withName(name)
	fourth := begin(t, s.writer, d)
	assert.Equal(t, []string{a.ID, b.ID, d.ID}, s.named(t, name))
	for _, p := range []store.Producer{second, fourth, first} {
		end(t, p)
	}
	assert.Empty(t, s.named(t, name))
}

func (s suite) lastOpened(t *testing.T) {
	name := rand.Text()
	last := func() string {
		id, err := s.reader.LastOpened(t.Context(), name)
		if id == "" {
			assert.ErrorIs(t, err, store.ErrGone)
		}
		return id
	}
	a, b := withName(name), withName(name)
	a.Keep = time.Second
	first := begin(t, s.writer, a)
	assert.Empty(t, last())
	end(t, Open(t, s.reader, b))
	end(t, begin(t, s.writer, withName(name)))
	assert.Equal(t, b.ID, last())

	require.NoError(t, first.Open(t.Context(), Header))
	assert.Equal(t, a.ID, last())
	end(t, first)
	require.Eventually(t, func() bool { return last() != a.ID }, patience, 20*time.Millisecond)
}

func (s suite) alone(t *testing.T) {
	name := rand.Text()
	alone := func() store.Run {
		run := withName(name)
		run.Alone, run.Key = true, rand.Text()
		return run
	}
	first, second := alone(), alone()
	p := Open(t, s.writer, first)
	_, err := s.refused(t, second)
	require.ErrorIs(t, err, store.ErrNameTaken)
	assert.Equal(t, []string{first.ID}, s.named(t, name))

	sameKey, sameID := alone(), alone()
	sameKey.Key, sameID.ID = first.Key, first.ID
	assert.Equal(t, first.ID, s.takenBy(t, sameKey))
	assert.Equal(t, first.ID, s.takenBy(t, sameID))

	end(t, Open(t, s.reader, withName(name)))
	require.NoError(t, p.Finish(t.Context(), true))
	_, err = s.refused(t, second)
	require.ErrorIs(t, err, store.ErrNameTaken, "until its Release, even once it is replaced")
	require.NoError(t, p.Release(t.Context()))
	begin(t, s.reader, second) // its id and key were left free
}

func (s suite) chosenIDs(t *testing.T) {
	first, keyed := withName(rand.Text()), withKey(rand.Text())
	p := begin(t, s.writer, first)
	Open(t, s.writer, keyed)
	assert.Equal(t, first.ID, s.takenBy(t, first))

	stranger := withKey(rand.Text())
	stranger.ID, stranger.Name = first.ID, rand.Text()
	assert.Equal(t, first.ID, s.takenBy(t, stranger))
	_, err := s.reader.FindKey(t.Context(), stranger.Key)
	require.ErrorIs(t, err, store.ErrGone)
	assert.Empty(t, s.named(t, stranger.Name))
	assert.Equal(t, []string{first.ID}, s.named(t, first.Name))
	info := Describe(t, s.reader, first.ID)
	assert.Equal(t, store.Info{Mark: first.Mark, Owner: first.Owner, Request: first.Request}, info)

	stranger.Key = keyed.Key
	assert.Equal(t, keyed.ID, s.takenBy(t, stranger), "the key wins")

	end(t, p) // it was no stream, so its id is free
	again := Open(t, s.reader, first)
	require.NoError(t, again.Append(Events("a")))
	end(t, again)
	assert.Equal(t, first.ID, s.takenBy(t, first), "while it is kept")
}

func (s suite) oneWinnerOfIDOrName(t *testing.T) {
	shared := withKey(rand.Text())
	for _, share := range []func(*store.Run){
		func(run *store.Run) { run.ID = shared.ID },
		func(run *store.Run) { run.ID, run.Key = shared.ID+"2", shared.Key },
		func(run *store.Run) { run.Name, run.Alone = shared.ID, true },
	} {
		var winners atomic.Int32
		var racing sync.WaitGroup
		for i := range 20 {
			racing.Go(func() {
				run := NewRun()
				share(&run)
				p, takenBy, err := []store.Backend{s.writer, s.reader}[i%2].Begin(t.Context(), run)
				switch {
				case p != nil:
					winners.Add(1)
					t.Cleanup(func() {
						assert.NoError(t, p.Open(context.Background(), Header), "the losers left it alone")
						_ = p.Finish(context.Background(), false)
						_ = p.Release(context.Background())
					})
				case run.Alone:
					assert.ErrorIs(t, err, store.ErrNameTaken)
				default:
					assert.NoError(t, err)
					assert.Equal(t, run.ID, takenBy)
				}
			})
		}
		racing.Wait()
		assert.EqualValues(t, 1, winners.Load())
	}
}

func (s suite) stoppedUnopened(t *testing.T) {
	for _, grace := range []bool{false, true} {
		run := withKey(rand.Text())
		run.Grace = grace
		p := begin(t, s.writer, run)
		reader := Watch(t, s.reader, run.ID)
		require.NoError(t, Find(t, s.reader, run.ID).Stop(t.Context()))
		require.ErrorIs(t, AwaitFailure(t, p), store.ErrStopped)
		_ = p.Finish(t.Context(), false) // without grace, it has ended already

		stopped := store.Progress{State: store.Partial, Stopped: true}
		reader.Await(t, stopped)
		for _, b := range []store.Backend{s.writer, s.reader} {
			info := Describe(t, b, run.ID)
			assert.Equal(t, store.Info{Progress: stopped, Mark: run.Mark, Owner: run.Owner, Request: run.Request}, info)
		}
		assert.Equal(t, run.ID, s.takenBy(t, run), "its id stays taken")
		begin(t, s.reader, withKey(run.Key))
	}
}
