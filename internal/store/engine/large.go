package engine

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/stitch/stitch/internal/store"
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
	db *database

	mu    sync.Mutex
	inUse map[largeKey]*largeEvent
	lent  int
}

type largeKey struct {
	run   driver.RunID
	after int64
	size  int
}

// A largeEvent is in use, or is being fetched.
type largeEvent struct {
	fetched chan struct{} // closed once data or err is set
	cancel  context.CancelFunc
	data    []byte
	err     error

	// These are guarded by largeEvents.mu.
	users int
	lent  bool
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
	events, end := format(s.Format).events(after, s.Entries)
	page := store.Page{Progress: s.Progress, Events: events}
	if s.Oversize > 0 {
		page.Large = l.writer(largeKey{run, after, s.Oversize}, notInMemory)
	} else if s.State != store.Running && end >= s.Count {
		page.Trailer = s.Trailer
	}
	return page, nil
}

// guard makes a page from memory a Large one, if it is.
func (l *largeEvents) guard(page store.Page, run driver.RunID, after int64, memory pageFunc) store.Page {
	if len(page.Events) != 1 || len(page.Events[0]) <= store.PageBytes {
		return page
	}
	return store.Page{Progress: page.Progress, Large: l.writer(largeKey{run, after, len(page.Events[0])}, memory)}
}

func (l *largeEvents) writer(key largeKey, memory pageFunc) func(context.Context, io.Writer) error {
	return func(ctx context.Context, w io.Writer) error {
		for written := 0; written < key.size; {
			piece, release, err := l.borrow(ctx, key, written, memory)
			if err != nil {
				return err
			}
			_, err = w.Write(piece)
			release()
			if err != nil {
				return err
			}
			written += len(piece)
		}
		return nil
	}
}

// borrow returns the rest of an event if there is room to hold it, and otherwise a copy of its next piece.
func (l *largeEvents) borrow(ctx context.Context, key largeKey, from int, memory pageFunc) (piece []byte, release func(), err error) {
	e := l.join(key, memory)
	leave := func() { l.leave(key, e) }
	if err = l.db.Await(ctx, e.fetched); err == nil {
		err = e.err
	}
	if err != nil {
		leave()
		return nil, nil, err
	}
	if l.lend(e) {
		return e.data[from:], leave, nil
	}
	defer leave()
	to := min(from+max(key.size/largePieces+1, store.PageBytes), key.size)
	return slices.Clone(e.data[from:to]), func() {}, nil
}

func (l *largeEvents) join(key largeKey, memory pageFunc) *largeEvent {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.inUse[key]
	if e == nil {
		e = l.fetch(key, memory)
		l.inUse[key] = e
	}
	e.users++
	return e
}

func (l *largeEvents) fetch(key largeKey, memory pageFunc) *largeEvent {
	ctx, cancel := context.WithCancel(l.db.Open)
	e := &largeEvent{fetched: make(chan struct{}), cancel: cancel}
	if page, ok := memory(key.after); ok && len(page.Events) > 0 {
		e.data = page.Events[0]
		close(e.fetched)
		return e
	}
	l.db.largeReads.Start(query(ctx, key.run, driver.Query{After: key.after, MaxBytes: key.size}, func(s driver.Stream, err error) {
		defer close(e.fetched)
		switch {
		case err != nil:
			e.err = err
		case len(s.Entries) == 0 || len(s.Entries[0].Data) != key.size:
			e.err = store.ErrGone // the database has lost it since
		default:
			e.data = s.Entries[0].Data
		}
	}))
	return e
}

// lend reports whether an event may be held whole. One always may, however large it is.
func (l *largeEvents) lend(e *largeEvent) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !e.lent && (l.lent == 0 || l.lent+len(e.data) <= maxLent) {
		e.lent = true
		l.lent += len(e.data)
	}
	return e.lent
}

func (l *largeEvents) leave(key largeKey, e *largeEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e.users--; e.users > 0 {
		return
	}
	e.cancel()
	delete(l.inUse, key)
	if e.lent {
		l.lent -= key.size
	}
}
