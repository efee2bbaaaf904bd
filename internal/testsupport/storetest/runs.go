package storetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
)

func (s suite) staysWithItsRun(t *testing.T) {
	for _, byByte := range []bool{false, true} {
		for _, sameOwner := range []bool{false, true} {
			s.reuseAnID(t, byByte, sameOwner)
		}
	}
}

// awaitFreeID waits until a stream has expired. An instance may drop it a moment before its database
// does, so a run that is never opened, and so leaves nothing behind, tries the id.
func (s suite) awaitFreeID(t *testing.T, id string) {
	t.Helper()
	awaitGone(t, s.reader, id)
	require.Eventually(t, func() bool {
		trial := NewRun()
		trial.ID = id
		p, takenBy, err := s.writer.Begin(t.Context(), trial)
		return err == nil && takenBy == "" && p.Finish(t.Context(), false) == nil && p.Release(t.Context()) == nil
	}, patience, 5*time.Millisecond)
}

// reuseAnID has readers of every kind pause in a stream, which expires. A second run then takes its id.
func (s suite) reuseAnID(t *testing.T, byByte, sameOwner bool) {
	ctx := t.Context()
	write := func(run store.Run, fill string) store.Producer {
		p := begin(t, s.writer, run)
		open := p.Open
		if byByte {
			open = p.OpenBytes
		}
		require.NoError(t, open(ctx, Header))
		require.NoError(t, p.Append(slices.Repeat([][]byte{bytes.Repeat([]byte(fill), store.MaxChunk)}, 6)))
		return p
	}
	first, second := NewRun(), NewRun()
	first.Keep = 500 * time.Millisecond
	if second.ID = first.ID; sameOwner {
		second.Owner = first.Owner
	}
	p := write(first, "1")
	paused := []store.Stream{p.Stream(), Find(t, s.writer, first.ID), Watch(t, s.reader, first.ID), Find(t, s.reader, first.ID)}
	require.NoError(t, p.Finish(ctx, true))
	s.awaitFreeID(t, first.ID)

	p = write(second, "2")
	info := Describe(t, s.writer, second.ID)
	assert.Equal(t, second.Mark, info.Mark)
	fresh := Watch(t, s.reader, second.ID)
	fresh.Await(t, info.Progress)
	for len(fresh.Page(t, 0).Events) == 0 {
		awaitSignal(t, fresh.Changed)
	}
	for _, stream := range paused {
		_, release := stream.Watch()
		for _, after := range []int64{0, info.Count / 2, info.Count - 1} {
			page, err := stream.Read(ctx, after)
			if err != nil {
				assert.ErrorIs(t, err, store.ErrGone)
			}
			assert.False(t, bytes.Contains(bytes.Join(page.Events, nil), []byte("2")), "it read the second run")
		}
		described, _ := stream.Describe(ctx)
		assert.NotEqual(t, second.Mark, described.Mark)
		require.NoError(t, stream.Stop(ctx))
		release()
	}
	require.NoError(t, p.Finish(ctx, true), "they stopped the second run")
	fresh.Await(t, store.Progress{State: store.Complete, Count: info.Count})
}

func (s suite) nameStaysWithItsRun(t *testing.T) {
	first, second := withName(rand.Text()), NewRun()
	first.Keep, second.ID, second.Owner = 100*time.Millisecond, first.ID, first.Owner
	require.NoError(t, Open(t, s.writer, first).Finish(t.Context(), true)) // its handler is still saving
	s.awaitFreeID(t, first.ID)
	require.Equal(t, []string{first.ID}, s.named(t, first.Name))

	Open(t, s.writer, second)
	assert.Empty(t, s.named(t, first.Name))
	for _, find := range []func(context.Context, string) (string, error){s.reader.FindName, s.reader.LastOpened} {
		_, err := find(t.Context(), first.Name)
		assert.ErrorIs(t, err, store.ErrGone)
	}
}

func (s suite) readerAhead(t *testing.T) {
	run := NewRun()
	p := Open(t, s.writer, run)
	reader := Watch(t, s.reader, run.ID)
	assert.Equal(t, store.Page{}, reader.Page(t, 2))
	require.NoError(t, p.Append(Events("a", "b", "c")))
	page, err := p.Stream().Read(t.Context(), 0)
	require.NoError(t, err)
	assert.Len(t, page.Events, 3, "the first reader waits for nothing")

	for page = reader.Page(t, 2); len(page.Events) == 0; page = reader.Page(t, 2) {
		require.Equal(t, store.Running, page.State)
		awaitSignal(t, reader.Changed)
	}
	assert.Equal(t, Events("c"), page.Events)
}

func chosen() store.Run {
	run := withKey(rand.Text())
	run.Chosen, run.Name = true, rand.Text()
	return run
}

func (s suite) earlyStop(t *testing.T) {
	ctx, run := t.Context(), chosen()
	for range 2 {
		require.NoError(t, s.writer.StopEarly(ctx, run.ID, run.Owner))
	}
	assert.True(t, isGone(t, s.reader, run.ID))
	_, err := s.refused(t, run)
	require.ErrorIs(t, err, store.ErrStopped)
	assert.Equal(t, store.Progress{State: store.Partial, Stopped: true}, Describe(t, s.writer, run.ID).Progress)
	assert.Equal(t, run.ID, s.takenBy(t, run), "a repeat finds it stopped")
	assert.Empty(t, s.named(t, run.Name))

	run = chosen()
	require.NoError(t, s.reader.StopEarly(ctx, run.ID, "another owner"))
	p := Open(t, s.writer, run)
	require.NoError(t, s.reader.StopEarly(ctx, run.ID, "another owner"))
	assert.False(t, Describe(t, s.reader, run.ID).Stopped)
	require.NoError(t, s.reader.StopEarly(ctx, run.ID, run.Owner), "the run came first after all")
	require.ErrorIs(t, AwaitFailure(t, p), store.ErrStopped)
}

func (s suite) earlyStopBound(t *testing.T) {
	owner := rand.Text()
	var stopping sync.WaitGroup
	for range 100 {
		stopping.Go(func() { assert.NoError(t, s.reader.StopEarly(t.Context(), rand.Text(), owner)) })
	}
	stopping.Wait()
	require.ErrorIs(t, s.reader.StopEarly(t.Context(), rand.Text(), owner), store.ErrFull)
	require.NoError(t, s.reader.StopEarly(t.Context(), rand.Text(), rand.Text()), "for another owner")
}
