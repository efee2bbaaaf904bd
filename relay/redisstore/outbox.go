package redisstore

import (
	"sync"

	"github.com/stitch/stitch/internal/store"
)

// A handler waits for Redis once this many bytes of its events do, or of all events in the process.
const (
	maxPendingOfStream = 64 << 10
	maxPending         = 64 << 20
)

// An outbox holds a stream's events until Redis has them. At most one addition is
// on its way, so they are stored in order.
type outbox struct {
	appender   *appender
	names      streamNames
	timeToLive int64 // in milliseconds
	// One of these is told the result of each addition. After a failure nothing
	// more is sent, so there is no gap.
	stored func(after int64, events [][]byte)
	failed func(error)
	// drained is closed once the outbox is closed and all its events are stored.
	drained chan struct{}
	// followed says that another process heard of the last addition. Only the appender uses it.
	followed bool

	mu      sync.Mutex
	settled sync.Cond
	waiting [][]byte
	size    int  // of the events that wait or are on their way
	busy    bool // it is in the appender's queue or batch, or has failed
	count   int64
	closed  bool
}

// An addition is one stream's share of a batch.
type addition struct {
	from   *outbox
	after  int64
	events [][]byte
}

// add reports false if the outbox is closed. Once the stream has a place in the next
// trip, it waits only while too many events do: a handler that always waited would get
// one event stored for each trip, and under load would fall behind for good.
func (o *outbox) add(events [][]byte, size int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed && len(o.waiting) == 0 {
		o.mu.Unlock()
		o.appender.pacer.awaitTurn()
		o.mu.Lock()
	}
	if o.closed {
		return false
	}
	o.waiting = append(o.waiting, events...)
	o.resize(size)
	o.schedule()
	for !o.closed && o.isFull() {
		o.settled.Wait()
	}
	return !o.closed
}

// isFull, resize and schedule are called with the lock held.
func (o *outbox) isFull() bool {
	return o.size > maxPendingOfStream || (o.size > 0 && o.appender.pending.Load() > maxPending)
}

func (o *outbox) resize(by int) {
	o.size += by
	o.appender.pending.Add(int64(by))
}

func (o *outbox) schedule() {
	if !o.busy && len(o.waiting) > 0 {
		o.busy = true
		o.appender.enqueue(o)
	}
}

// take returns the next addition, which is no larger than a page.
func (o *outbox) take() addition {
	o.mu.Lock()
	defer o.mu.Unlock()
	events := store.FirstPage(o.waiting)
	o.waiting = o.waiting[len(events):]
	if len(o.waiting) == 0 {
		o.waiting = nil // so that the events are not held once they are stored
	}
	return addition{o, o.count, events}
}

// settle takes Redis's answer to an addition.
func (o *outbox) settle(a addition, err error) {
	if err != nil {
		o.failed(err)
	} else {
		o.stored(a.after, a.events)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resize(-sizeOf(a.events))
	if err != nil {
		return
	}
	o.count += int64(len(a.events))
	o.busy = false
	o.schedule()
	o.settled.Broadcast()
	if o.closed && !o.busy {
		close(o.drained)
	}
}

func (o *outbox) storedCount() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.count
}

// close refuses further events, and lets a waiting handler go.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return
	}
	o.closed = true
	o.settled.Broadcast()
	if !o.busy {
		close(o.drained)
	}
}

// discard closes the outbox, and drops the events that are not on their way.
func (o *outbox) discard() {
	o.close()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resize(-sizeOf(o.waiting))
	o.waiting = nil
}
