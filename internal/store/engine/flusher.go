package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// flushEvery is how often the events of all streams are stored, unless there is a reason to do it sooner.
const flushEvery = 100 * time.Millisecond

type appendCall = call[driver.Addition, driver.Added]

// A flusher stores the events of all outboxes in one batch.
type flusher struct {
	db      *database
	pending atomic.Int64 // the weight of the events that are not stored yet

	mu      sync.Mutex
	waiting []func() *appendCall
	last    time.Time
	next    alarm
}

func newFlusher(db *database) *flusher {
	f := &flusher{db: db}
	f.next = alarm{mu: &f.mu, ring: f.flush}
	return f
}

// later has take called for the next batch. After a quiet spell that is at once.
func (f *flusher) later(take func() *appendCall) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting = append(f.waiting, take); len(f.waiting) == 1 {
		f.next.setIfSooner(f.last.Add(flushEvery))
	}
}

// flush is called with the lock held, which an outbox takes while it holds its own.
func (f *flusher) flush() {
	waiting := f.waiting
	f.waiting = make([]func() *appendCall, 0, len(waiting))
	f.last = time.Now()
	f.mu.Unlock()
	defer f.mu.Lock()
	calls := make([]*appendCall, len(waiting))
	for i, take := range waiting {
		calls[i] = take()
	}
	f.send(calls...)
}

// send starts the calls that are not nil, and does not wait.
func (f *flusher) send(calls ...*appendCall) {
	small := calls[:0]
	for _, c := range calls {
		switch {
		case c == nil:
		case c.size > store.PageBytes:
			f.db.largeAppends.start(c)
		default:
			small = append(small, c)
		}
	}
	if len(small) > 0 {
		f.db.appends.start(small...)
	}
}
