package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

// flushEvery is how often the events of all streams are stored, unless there is a reason to do it sooner.
const flushEvery = 100 * time.Millisecond

type appendCall = batch.Call[driver.Addition, driver.Added]

// A flusher stores the events of all outboxes in one batch.
type flusher struct {
	db      *database
	pending atomic.Int64 // the weight of the events that are not stored yet

	mu      sync.Mutex
	waiting []func() *appendCall
	last    time.Time
}

// later has take called for the next batch. After a quiet spell that is at once.
func (f *flusher) later(take func() *appendCall) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.waiting = append(f.waiting, take); len(f.waiting) == 1 {
		time.AfterFunc(time.Until(f.last.Add(flushEvery)), f.flush)
	}
}

func (f *flusher) flush() {
	f.mu.Lock()
	waiting := f.waiting
	f.waiting, f.last = nil, time.Now()
	f.mu.Unlock()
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
		case c.Size > store.PageBytes:
			f.db.largeAppends.Start(c)
		default:
			small = append(small, c)
		}
	}
	if len(small) > 0 {
		f.db.appends.Start(small...)
	}
}
