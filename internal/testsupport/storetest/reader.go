package storetest

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
)

// Find returns a stream that must exist.
func Find(t *testing.T, b store.Backend, id string) store.Stream {
	t.Helper()
	s, _, err := b.Find(t.Context(), id)
	require.NoError(t, err)
	return s
}

// Describe returns what is known of a stream that must exist.
func Describe(t *testing.T, b store.Backend, id string) store.Info {
	t.Helper()
	_, info, err := b.Find(t.Context(), id)
	require.NoError(t, err)
	return info
}

func isGone(t *testing.T, b store.Backend, id string) bool {
	_, _, err := b.Find(t.Context(), id)
	return errors.Is(err, store.ErrGone)
}

func awaitGone(t *testing.T, b store.Backend, id string) {
	t.Helper()
	require.Eventually(t, func() bool { return isGone(t, b, id) }, patience, 5*time.Millisecond)
}

// ReadWhole is Stream.Read, with a large event among the Events.
func ReadWhole(ctx context.Context, s store.Stream, after int64) (store.Page, error) {
	page, err := s.Read(ctx, after)
	if err != nil || page.Large == nil {
		return page, err
	}
	var event bytes.Buffer
	if err := page.Large(ctx, &event); err != nil {
		return store.Page{}, err
	}
	return store.Page{Progress: page.Progress, Events: [][]byte{event.Bytes()}}, nil
}

// A Reader is a stream that is watched until the test ends.
type Reader struct {
	store.Stream
	Changed <-chan struct{}
}

// Watch returns a reader of a stream that must exist.
func Watch(t *testing.T, b store.Backend, id string) *Reader {
	t.Helper()
	s := Find(t, b, id)
	changed, release := s.Watch()
	t.Cleanup(release)
	return &Reader{s, changed}
}

// Page is ReadWhole, which must not fail.
func (r *Reader) Page(t *testing.T, after int64) store.Page {
	t.Helper()
	page, err := ReadWhole(t.Context(), r, after)
	require.NoError(t, err)
	return page
}

// Await reads once, and then only when it is woken, until the stream has made this progress.
func (r *Reader) Await(t *testing.T, want store.Progress) {
	t.Helper()
	for r.Page(t, want.Count).Progress != want {
		awaitSignal(t, r.Changed)
	}
}

// lastPage reads at the same position until a page says that the stream has ended, and returns
// that page. Assert on it: a watched stream may lag, so a later read may show it running again.
func (r *Reader) lastPage(t *testing.T, after int) store.Page {
	t.Helper()
	for {
		if page := r.Page(t, int64(after)); page.State != store.Running {
			return page
		}
		awaitSignal(t, r.Changed)
	}
}
