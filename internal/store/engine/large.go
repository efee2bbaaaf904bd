package engine

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// maxLent is how many bytes of large events readers may hold whole.
	maxLent = 64 << 20
	// Past that a reader holds one of this many pieces, and fetches the event again for the next.
	largePieces = 16
)

// largeEvents bounds the memory that slow readers hold in events larger than a page,
// without making one reader wait for another. Readers of one event share a copy.
type largeEvents struct {
	db      *database
	fetches singleflight.Group

	mu   sync.Mutex
	held map[largeKey]*heldEvent
	lent int // their bytes
}

type largeKey struct {
	run   driver.RunID
	after int64
	size  int
}

type heldEvent struct {
	data    []byte
	readers int
}

// A pageFunc returns a page from memory, or false.
type pageFunc func(after int64) (store.Page, bool)

func notInMemory(int64) (store.Page, bool) { return store.Page{}, false }

// read returns a page from the database.
func (l *largeEvents) read(ctx context.Context, run driver.RunID, after int64) (store.Page, error) {
	s, err := l.db.reads.Do(ctx, driver.Query{ID: run.ID, After: after, MaxBytes: store.PageBytes}, store.PageBytes)
	if s, err = onlyOf(run, s, err); err != nil {
		return store.Page{}, err
	}
	page, _ := (&tail{format: s.Format, progress: s.Progress, trailer: s.Trailer, entries: s.Entries}).page(after)
	return l.guard(page, largeKey{run, after, s.Oversize}, notInMemory), nil
}

// guard makes a page a Large one, if its event has that size.
func (l *largeEvents) guard(page store.Page, key largeKey, memory pageFunc) store.Page {
	if key.size <= store.PageBytes {
		return page
	}
	return store.Page{Progress: page.Progress, Large: func(ctx context.Context, w io.Writer) (err error) {
		for written, n := 0, 0; written < key.size && err == nil; written += n {
			n, err = l.writeFrom(ctx, w, key, written, memory)
		}
		return err
	}}
}

// writeFrom writes the rest of an event if there is room to hold it, and otherwise a copy of its next piece.
func (l *largeEvents) writeFrom(ctx context.Context, w io.Writer, key largeKey, from int, memory pageFunc) (int, error) {
	data, held := l.hold(key, nil)
	if !held {
		var err error
		if data, err = l.fetch(ctx, key, memory); err != nil {
			return 0, err
		}
		data, held = l.hold(key, data)
	}
	if !held {
		return w.Write(slices.Clone(data[from:min(from+max(key.size/largePieces+1, store.PageBytes), key.size)]))
	}
	defer l.release(key)
	return w.Write(data[from:])
}

func (l *largeEvents) fetch(ctx context.Context, key largeKey, memory pageFunc) ([]byte, error) {
	if page, ok := memory(key.after); ok && len(page.Events) > 0 {
		return page.Events[0], nil
	}
	fetched := l.fetches.DoChan(fmt.Sprint(key), func() (any, error) {
		q := driver.Query{ID: key.run.ID, After: key.after, MaxBytes: key.size}
		s, err := l.db.largeReads.Wait(l.db.Open, &batch.Call[driver.Query, driver.Stream]{Ctx: l.db.Open, In: q, Size: key.size})
		if s, err = onlyOf(key.run, s, err); err != nil || len(s.Entries) == 0 || len(s.Entries[0].Data) != key.size {
			return nil, cmp.Or(err, store.ErrGone) // the database may have lost it since
		}
		return s.Entries[0].Data, nil
	})
	select {
	case result := <-fetched:
		data, _ := result.Val.([]byte)
		return data, result.Err
	case <-ctx.Done():
		return nil, l.db.GaveUp(ctx.Err())
	}
}

// hold returns the copy of an event that readers share. If there is none, data becomes that if
// there is room. There always is for one event, however large it is.
func (l *largeEvents) hold(key largeKey, data []byte) (_ []byte, held bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[key] == nil {
		if data == nil || (l.lent > 0 && l.lent+key.size > maxLent) {
			return data, false
		}
		l.held[key] = &heldEvent{data: data}
		l.lent += key.size
	}
	l.held[key].readers++
	return l.held[key].data, true
}

func (l *largeEvents) release(key largeKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[key].readers--; l.held[key].readers == 0 {
		delete(l.held, key)
		l.lent -= key.size
	}
}
