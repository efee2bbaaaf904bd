// Package storetest is the conformance suite that every store must pass.
package storetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
)

const patience = 10 * time.Second

var tests = map[string]func(suite, *testing.T){
	"a stream's life":               suite.life,
	"pages":                         suite.pages,
	"stop":                          suite.stop,
	"keys":                          suite.keys,
	"one winner":                    suite.oneWinner,
	"owner limit":                   suite.ownerLimit,
	"expiry":                        suite.expiry,
	"large events":                  suite.largeEvents,
	"stop with grace":               suite.grace,
	"stop by key":                   suite.stopByKey,
	"names":                         suite.names,
	"bare":                          suite.bare,
	"readers":                       suite.readers,
	"health":                        suite.health,
	"trailer":                       suite.trailer,
	"resumes":                       suite.resumes,
	"by byte":                       suite.byByte,
	"last opened":                   suite.lastOpened,
	"runs under one name":           suite.runsNamed,
	"alone":                         suite.alone,
	"chosen ids":                    suite.chosenIDs,
	"one winner of an id or a name": suite.oneWinnerOfIDOrName,
	"a reader stays with its run":   suite.staysWithItsRun,
	"a stop that overtakes its run": suite.earlyStop,
	"early stops are bounded":       suite.earlyStopBound,
	"a name stays with its run":     suite.nameStaysWithItsRun,
	"a header of any bytes":         suite.headerBytes,
	"a reader that is ahead":        suite.readerAhead,
	"stopped before its headers":    suite.stoppedUnopened,
}

// Run tests a store that is written through one Backend and read through
// another, which may be the same.
func Run(t *testing.T, writer, reader store.Backend) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(suite{writer, reader}, t) })
	}
}

// RunInVirtualTime is Run, with a synctest bubble and a new store for each test.
func RunInVirtualTime(t *testing.T, newStore func(*testing.T) (writer, reader store.Backend)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				writer, reader := newStore(t)
				test(suite{writer, reader}, t)
			})
		})
	}
}

type suite struct{ writer, reader store.Backend }

// NewRun returns a run with an id and an owner of its own.
func NewRun() store.Run {
	return store.Run{ID: rand.Text(), Owner: rand.Text(), Mark: rand.Text(), Request: "request", Keep: time.Minute, MaxPerOwner: 100}
}

// Header is the header that Open stores.
var Header = http.Header{"Content-Type": {"text/event-stream"}, "X-Two": {"a", "b"}}

// Open begins and opens a stream, which ends with the test if not before.
func Open(t *testing.T, b store.Backend, run store.Run) store.Producer {
	t.Helper()
	p := begin(t, b, run)
	require.NoError(t, p.Open(t.Context(), Header))
	return p
}

func begin(t *testing.T, b store.Backend, run store.Run) store.Producer {
	t.Helper()
	p, takenBy, err := b.Begin(t.Context(), run)
	require.NoError(t, err)
	require.Empty(t, takenBy)
	t.Cleanup(func() {
		_ = p.Finish(context.Background(), false)
		_ = p.Release(context.Background())
	})
	return p
}

// Events returns its arguments as events.
func Events(texts ...string) (events [][]byte) {
	for _, text := range texts {
		events = append(events, []byte(text))
	}
	return events
}

func awaitSignal(t *testing.T, signal <-chan struct{}) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(patience):
		require.FailNow(t, "no signal came")
	}
}

// AwaitFailure renews only when the producer is signalled, and returns the first error.
func AwaitFailure(t *testing.T, p store.Producer) error {
	t.Helper()
	for {
		awaitSignal(t, p.Stopped())
		if _, err := p.Renew(t.Context()); err != nil {
			return err
		}
	}
}

func (s suite) life(t *testing.T) {
	run, ctx := NewRun(), t.Context()
	require.True(t, isGone(t, s.reader, run.ID))

	p := begin(t, s.writer, run)
	info := Describe(t, s.reader, run.ID)
	assert.Equal(t, store.Info{Mark: run.Mark, Owner: run.Owner, Request: run.Request}, info)

	reader := Watch(t, s.reader, run.ID)
	require.NoError(t, p.Open(ctx, Header))
	require.NoError(t, p.Append(Events("a", "\x00\xFF\r\n")))
	reader.Await(t, store.Progress{State: store.Running, Count: 2})
	require.NoError(t, p.Finish(ctx, true))
	done := store.Progress{State: store.Complete, Count: 2}
	reader.Await(t, done)

	require.ErrorIs(t, p.Append(Events("late")), store.ErrEnded)
	require.NoError(t, Find(t, s.reader, run.ID).Stop(ctx))
	info = Describe(t, s.reader, run.ID)
	assert.Equal(t, store.Info{Progress: done, Mark: run.Mark, Owner: run.Owner, Request: run.Request, Header: Header}, info)
	page := reader.Page(t, 1)
	assert.Equal(t, store.Page{Progress: done, Events: Events("\x00\xFF\r\n")}, page)
}

func (s suite) headerBytes(t *testing.T) {
	run, header := NewRun(), http.Header{"Content-Disposition": {"attachment; filename=caf\xe9.txt"}}
	p := begin(t, s.writer, run)
	require.NoError(t, p.Open(t.Context(), header))
	require.NoError(t, p.Finish(t.Context(), true))
	assert.Equal(t, header, Describe(t, s.reader, run.ID).Header)
}

func (s suite) pages(t *testing.T) {
	const total = 2*store.PageEvents + 7
	run := NewRun()
	p := Open(t, s.writer, run)
	var want, got [][]byte
	for i := range total {
		want = append(want, []byte(strconv.Itoa(i)))
		require.NoError(t, p.Append(want[i:]))
	}
	require.NoError(t, p.Finish(t.Context(), true))
	for range 4 {
		page := Watch(t, s.reader, run.ID).Page(t, int64(len(got)))
		require.LessOrEqual(t, len(page.Events), store.PageEvents)
		got = append(got, page.Events...)
	}
	assert.Equal(t, want, got)
	page := Watch(t, s.reader, run.ID).Page(t, 1<<52)
	assert.Empty(t, page.Events)
	assert.EqualValues(t, total, page.Count)
}

func (s suite) stop(t *testing.T) {
	run := NewRun()
	p := Open(t, s.writer, run)
	require.NoError(t, Find(t, s.reader, run.ID).Stop(t.Context()))
	err := AwaitFailure(t, p)
	require.ErrorIs(t, err, store.ErrStopped)
	require.ErrorIs(t, err, store.ErrEnded)
	_ = p.Append(Events("a")) // it may fail only later, but the event must not be stored
	require.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
	info := Describe(t, s.reader, run.ID)
	assert.Equal(t, store.Progress{State: store.Partial, Stopped: true}, info.Progress)
}

func withKey(key string) store.Run {
	run := NewRun()
	run.Key = key
	return run
}

func (s suite) keys(t *testing.T) {
	key := rand.Text()
	takenBy := func() string {
		p, id, err := s.reader.Begin(t.Context(), withKey(key))
		require.NoError(t, err)
		require.Nil(t, p)
		return id
	}
	unopened := withKey(key)
	p := begin(t, s.writer, unopened)
	assert.Equal(t, unopened.ID, takenBy())
	require.NoError(t, p.Finish(t.Context(), false))
	require.True(t, isGone(t, s.reader, unopened.ID))

	opened := withKey(key)
	require.NoError(t, Open(t, s.writer, opened).Finish(t.Context(), true))
	assert.Equal(t, opened.ID, takenBy())
}

func (s suite) oneWinner(t *testing.T) {
	key := rand.Text()
	var winners atomic.Int32
	var racing sync.WaitGroup
	for i := range 20 {
		racing.Go(func() {
			p, _, err := []store.Backend{s.writer, s.reader}[i%2].Begin(t.Context(), withKey(key))
			if assert.NoError(t, err) && p != nil {
				winners.Add(1)
				t.Cleanup(func() { _ = p.Finish(context.Background(), false) })
			}
		})
	}
	racing.Wait()
	assert.EqualValues(t, 1, winners.Load())
}

func (s suite) ownerLimit(t *testing.T) {
	first, second := NewRun(), NewRun()
	second.Owner, second.MaxPerOwner = first.Owner, 1
	p := Open(t, s.writer, first)
	_, _, err := s.reader.Begin(t.Context(), second)
	require.ErrorIs(t, err, store.ErrOwnerLimit)
	require.NoError(t, p.Finish(t.Context(), true))
	begin(t, s.reader, second)
}

func (s suite) expiry(t *testing.T) {
	run := withKey(rand.Text())
	run.Keep = 500 * time.Millisecond
	require.NoError(t, Open(t, s.writer, run).Finish(t.Context(), true))
	s.awaitFreeID(t, run.ID)
	begin(t, s.reader, withKey(run.Key))
}

func (s suite) readers(t *testing.T) {
	run := NewRun()
	p := Open(t, s.writer, run)
	require.Eventually(t, func() bool {
		unread, _ := p.Renew(t.Context())
		return unread > 50*time.Millisecond
	}, patience, 5*time.Millisecond)

	began := time.Now()
	Find(t, s.reader, run.ID).NoteReader()
	require.Eventually(t, func() bool {
		unread, err := p.Renew(t.Context())
		return err == nil && unread <= time.Since(began)+2*time.Millisecond
	}, patience, 5*time.Millisecond)
}

func (s suite) largeEvents(t *testing.T) {
	run := NewRun()
	p := Open(t, s.writer, run)
	var want, got [][]byte
	for i, size := range []int{1, 1, 100 << 10, 100 << 10, 100 << 10, store.PageBytes + 1, 1, store.PageBytes, 1} {
		want = append(want, bytes.Repeat([]byte{byte('a' + i)}, size))
		require.NoError(t, p.Append(want[i:]))
	}
	require.NoError(t, p.Finish(t.Context(), true))
	for len(got) < len(want) {
		page := Watch(t, s.reader, run.ID).Page(t, int64(len(got)))
		require.NotEmpty(t, page.Events)
		if len(page.Events) > 1 {
			require.LessOrEqual(t, len(bytes.Join(page.Events, nil)), store.PageBytes)
		}
		got = append(got, page.Events...)
	}
	assert.True(t, assert.ObjectsAreEqual(want, got), "the events differ")
}

func (s suite) grace(t *testing.T) {
	for _, end := range []store.State{store.Complete, store.Partial} {
		run := NewRun()
		run.Grace = true
		p := Open(t, s.writer, run)
		reader := Watch(t, s.reader, run.ID)
		for range 2 {
			require.NoError(t, reader.Stop(t.Context()))
		}
		require.ErrorIs(t, AwaitFailure(t, p), store.ErrStopped)
		reader.Await(t, store.Progress{State: store.Running, Stopped: true})

		require.NoError(t, p.Append(Events("stopped")))
		require.NoError(t, p.Finish(t.Context(), end == store.Complete))
		reader.Await(t, store.Progress{State: end, Count: 1, Stopped: true})
	}
}

func (s suite) stopByKey(t *testing.T) {
	run := withKey(rand.Text())
	_, err := s.reader.FindKey(t.Context(), run.Key)
	require.ErrorIs(t, err, store.ErrGone)

	p := begin(t, s.writer, run)
	id, err := s.reader.FindKey(t.Context(), run.Key)
	require.NoError(t, err)
	require.Equal(t, run.ID, id)
	require.NoError(t, Find(t, s.reader, id).Stop(t.Context()))
	require.ErrorIs(t, AwaitFailure(t, p), store.ErrStopped)
	require.ErrorIs(t, p.Open(t.Context(), Header), store.ErrStopped)
	require.ErrorIs(t, p.Finish(t.Context(), false), store.ErrStopped)
	begin(t, s.reader, withKey(run.Key))
}

func (s suite) names(t *testing.T) {
	name := rand.Text()
	named := func(key string) store.Run {
		run := withKey(key)
		run.Name = name
		return run
	}
	holder := func() string {
		id, err := s.reader.FindName(t.Context(), name)
		if id == "" {
			require.ErrorIs(t, err, store.ErrGone)
		}
		return id
	}
	assert.Empty(t, holder())

	first, second := named(rand.Text()), named("")
	older := begin(t, s.writer, first)
	assert.Equal(t, first.ID, holder(), "before the headers")
	newer := Open(t, s.reader, second)
	assert.Equal(t, second.ID, holder())
	_, takenBy, err := s.writer.Begin(t.Context(), named(first.Key))
	require.NoError(t, err)
	assert.Equal(t, first.ID, takenBy)
	assert.Equal(t, second.ID, holder(), "a request that joins takes no name")

	require.NoError(t, older.Finish(t.Context(), false))
	require.NoError(t, older.Release(t.Context()))
	require.NoError(t, newer.Finish(t.Context(), true))
	assert.Equal(t, second.ID, holder(), "only its own Release frees it")
	require.NoError(t, newer.Release(t.Context()))
	assert.Empty(t, holder())

	running := named("")
	Open(t, s.writer, running)
	refused := begin(t, s.reader, named(""))
	require.NoError(t, refused.Finish(t.Context(), false))
	require.NoError(t, refused.Release(t.Context()))
	assert.Equal(t, running.ID, holder(), "a run that was no stream gives the name back")

	last := Open(t, s.reader, named(""))
	require.NoError(t, last.Finish(t.Context(), true))
	require.NoError(t, last.Release(t.Context()))
	assert.Empty(t, holder(), "a stream does not")
}

func (s suite) bare(t *testing.T) {
	run := NewRun()
	run.Bare = true
	p := Open(t, s.writer, run)
	for range 2 {
		info := Describe(t, s.reader, run.ID)
		assert.True(t, info.Bare)
		_ = p.Finish(t.Context(), true)
	}
}

func (s suite) trailer(t *testing.T) {
	text := []byte("{\"error\":\x00\xFF}\r\n")
	for _, count := range []int{0, store.PageEvents + 1} {
		run := NewRun()
		p := Open(t, s.writer, run)
		reader := Watch(t, s.reader, run.ID)
		require.NoError(t, p.Append(slices.Repeat(Events("a"), count)))
		p.SetTrailer(text)
		early := reader.Page(t, int64(count))
		assert.Empty(t, early.Trailer, "before the end")

		require.NoError(t, p.Finish(t.Context(), false))
		last := reader.lastPage(t, count)
		assert.Equal(t, store.Progress{State: store.Partial, Count: int64(count)}, last.Progress)
		assert.Equal(t, text, last.Trailer)
		if count > 0 {
			assert.Equal(t, text, reader.lastPage(t, count-1).Trailer)
			assert.Empty(t, reader.lastPage(t, 0).Trailer, "in a page that more events follow")
		}
	}
}

// Nothing tells when a note has arrived. A query sent after it may overtake it, so this tries again with more of them.
func (s suite) resumes(t *testing.T) {
	var counted int64
	for queries := 1; counted < 2 && queries <= 1024; queries *= 2 {
		run := NewRun()
		p := Open(t, s.writer, run)
		Find(t, s.writer, run.ID).NoteResume()
		Find(t, s.reader, run.ID).NoteResume()
		for range queries {
			Find(t, s.reader, run.ID)
		}
		require.NoError(t, p.Finish(t.Context(), true))
		counted = p.Resumes()
	}
	assert.GreaterOrEqual(t, counted, int64(2)) // a note whose reply is lost may count twice
}

func (s suite) byByte(t *testing.T) {
	run := NewRun()
	p := begin(t, s.writer, run)
	reader := Watch(t, s.reader, run.ID)
	require.NoError(t, p.OpenBytes(t.Context(), Header))
	var want []byte
	// readFrom takes the rest of what has been written, as a reader who waits for signals does.
	readFrom := func(after int) {
		var got []byte
		for at := after; at < len(want); at = after + len(got) {
			page := reader.Page(t, int64(at))
			require.LessOrEqual(t, len(bytes.Join(page.Events, nil)), store.PageBytes)
			got = append(got, bytes.Join(page.Events, nil)...)
			if len(page.Events) == 0 {
				awaitSignal(t, reader.Changed)
			}
		}
		require.True(t, bytes.Equal(want[after:], got), "from byte %d", after)
	}
	for _, sizes := range [][]int{{3}, {1}, {5, 1, 700}, slices.Repeat([]int{store.MaxChunk}, 6), slices.Repeat([]int{2}, 300)} {
		before := len(want)
		var chunks [][]byte
		for _, size := range sizes {
			chunk := make([]byte, size)
			rand.Read(chunk)
			chunks = append(chunks, chunk)
			want = append(want, chunk...)
		}
		require.NoError(t, p.Append(chunks))
		readFrom(before)
		readFrom(max(before-2, 0))
	}
	require.NoError(t, p.Finish(t.Context(), true))
	for _, after := range []int{0, 1, 3, 4, 6, 100_000, len(want) - 3, len(want) - 1} {
		readFrom(after)
	}
	info := Describe(t, s.reader, run.ID)
	done := store.Progress{State: store.Complete, Count: int64(len(want))}
	assert.Equal(t, store.Info{Progress: done, Mark: run.Mark, Owner: run.Owner, Request: run.Request, ByByte: true, Header: Header}, info)
}

func (s suite) health(t *testing.T) {
	require.NoError(t, s.reader.Ping(t.Context()))
	stats := s.writer.Stats()
	assert.Less(t, stats.Bytes, stats.Limit)
}
