package engine

import (
	"context"
	"runtime"
	"sync"
	"unsafe"
	"weak"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// largeEvents gives all readers one copy of an event that is larger than a page. A
// reader does not say when it is done with an event, so the garbage collector does.
type largeEvents struct {
	reads *lane[driver.Query, driver.Stream]

	mu   sync.Mutex
	held map[largeKey]*largeEvent
}

// A largeKey has the owner, since another may choose the id of a stream that has expired.
type largeKey struct {
	id, owner string
	after     int64
	size      int
}

// A largeEvent is being fetched, or else may still be in use.
type largeEvent struct {
	fetch *fetch
	first weak.Pointer[byte]
}

type fetch struct {
	done  chan struct{}
	event []byte
	err   error
}

// fetch goes on when ctx ends, since the event may take longer than a reader waits between heartbeats.
func (l *largeEvents) fetch(ctx context.Context, key largeKey) ([]byte, error) {
	event, f := l.find(key)
	if event != nil {
		return event, nil
	}
	if err := l.reads.await(ctx, f.done); err != nil {
		return nil, err
	}
	return f.event, f.err
}

// find returns the event, or else a fetch of it.
func (l *largeEvents) find(key largeKey) ([]byte, *fetch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if held := l.held[key]; held != nil {
		if held.fetch != nil {
			return nil, held.fetch
		}
		if first := held.first.Value(); first != nil {
			return unsafe.Slice(first, key.size), nil //nolint:gosec // share was given a slice of this size
		}
	}

	f := &fetch{done: make(chan struct{})}
	held := &largeEvent{fetch: f}
	l.held[key] = held
	query := driver.Query{ID: key.id, After: key.after, MaxBytes: key.size}
	l.reads.start(&call[driver.Query, driver.Stream]{ctx: l.reads.open, in: query, size: key.size, done: func(s driver.Stream, err error) {
		defer close(f.done)
		if err == nil && (len(s.Entries) == 0 || len(s.Entries[0].Data) != key.size) {
			err = store.ErrGone // the database has lost it since
		}
		if err != nil {
			f.err = err
			l.forget(key, held)
			return
		}
		f.event = s.Entries[0].Data
		l.share(key, f.event)
	}})
	return nil, f
}

// share offers an event to later readers, for as long as anyone holds it.
func (l *largeEvents) share(key largeKey, event []byte) {
	held := &largeEvent{first: weak.Make(&event[0])}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held[key] = held
	runtime.AddCleanup(&event[0], func(held *largeEvent) { l.forget(key, held) }, held)
}

func (l *largeEvents) forget(key largeKey, held *largeEvent) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[key] == held {
		delete(l.held, key)
	}
}
