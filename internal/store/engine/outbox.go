package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A handler waits for the database once this many bytes of its events do, or of all events in the process.
const (
	maxPendingOfStream = 64 << 10
	maxPending         = 64 << 20
)

// closingBytes is what a stopped run may still write to a full database.
const closingBytes = 16 << 10

// An outcome is told the result of each addition. After a failure nothing more is sent, so there is no gap.
type outcome interface {
	stored(after int64, events [][]byte)
	notStored(error)
}

// An outbox holds a stream's events until the database has them. At most one addition
// is on its way, so they are stored in order.
type outbox struct {
	alive   context.Context
	db      *database
	run     *driver.Run
	pending *atomic.Int64 // bytes in all outboxes
	outcome outcome
	// drained is closed once the outbox is closed and all its events are stored.
	drained chan struct{}
	// These are take and settle, bound once since each addition needs them.
	fill func() (driver.Addition, int)
	done func(driver.Added, error)

	mu       sync.Mutex
	settled  sync.Cond
	waiting  [][]byte
	sent     [][]byte
	size     int  // of the events that wait or were sent
	busy     bool // a lane has its call, or that has failed
	closed   bool
	followed bool
	format   format
	// These are the places of the events that wait, and of those that were sent.
	waitingPlace, sentPlace place
	// These measure what is stored.
	count, bytes int64
	// Once the run is stopped, additions up to this many bytes of the stream are Closing.
	closingUntil int64
}

func newOutbox(alive context.Context, db *database, run *driver.Run, pending *atomic.Int64, outcome outcome) *outbox {
	o := &outbox{alive: alive, db: db, run: run, pending: pending, outcome: outcome, drained: make(chan struct{})}
	o.settled.L = &o.mu
	o.fill = o.take
	o.done = o.settle
	return o
}

// add reports false if the outbox is closed. It waits only while too many events do: a handler
// that always waited would get one event stored for each trip, and under load would fall behind for good.
func (o *outbox) add(events [][]byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.closed && len(o.waiting) == 0 {
		o.awaitPlace()
	}
	if o.closed {
		return false
	}
	o.waiting = append(o.waiting, events...)
	o.resize(sizeOf(events))
	o.schedule()
	for !o.closed && o.isFull() {
		o.settled.Wait()
	}
	return !o.closed
}

// awaitPlace lets go of the lock meanwhile. It, isFull, resize and schedule are called with the lock held.
func (o *outbox) awaitPlace() {
	o.mu.Unlock()
	p := o.db.admission.enter()
	o.mu.Lock()
	o.waitingPlace = p
}

func (o *outbox) isFull() bool {
	return o.size > maxPendingOfStream || (o.size > 0 && o.pending.Load() > maxPending)
}

func (o *outbox) resize(by int) {
	o.size += by
	o.pending.Add(int64(by))
}

// schedule lets go of the lock meanwhile, since the lane calls take with its own held.
func (o *outbox) schedule() {
	if o.busy || len(o.waiting) == 0 {
		return
	}
	o.busy = true
	lane := o.db.appends
	if len(o.waiting[0]) > store.PageBytes {
		lane = o.db.largeAppends
	}
	o.mu.Unlock()
	defer o.mu.Lock()
	lane.start(&call[driver.Addition, driver.Added]{ctx: o.alive, fill: o.fill, done: o.done})
}

// take returns the next addition, and its size. It is called as late as can be, so that it holds all that has come.
func (o *outbox) take() (driver.Addition, int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sent = store.FirstPage(o.waiting)
	o.sentPlace, o.waitingPlace = o.waitingPlace, place{}
	o.waiting = o.waiting[len(o.sent):]
	if len(o.waiting) == 0 {
		o.waiting = nil // so that the events are not held once they are stored
	}
	size := sizeOf(o.sent)
	total := o.bytes + int64(size)
	return driver.Addition{
		Run: o.run, Format: driver.Format(o.format), After: o.count, Entries: o.format.entries(o.count, o.sent),
		Followed: o.followed, Closing: total <= o.closingUntil, Size: total,
	}, size
}

// settle takes the database's answer to an addition. Until it takes the lock, nothing else changes what it reads.
func (o *outbox) settle(added driver.Added, err error) {
	if err != nil {
		o.outcome.notStored(err)
	} else {
		o.outcome.stored(o.count, o.sent)
	}
	o.db.admission.leave(o.sentPlace)
	o.mu.Lock()
	defer o.mu.Unlock()
	width, size := o.format.width(o.sent...), sizeOf(o.sent)
	o.sent = nil
	o.resize(-size)
	if err != nil {
		return
	}
	o.count += width
	o.bytes += int64(size)
	o.followed = added.Followed
	o.busy = false
	o.settled.Broadcast()
	if o.closed && len(o.waiting) == 0 {
		close(o.drained)
	}
	o.schedule()
}

// position is how far the database has acknowledged.
func (o *outbox) position() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.count
}

func (o *outbox) open(f format) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.format = f
}

func (o *outbox) beginClosing() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closingUntil = o.bytes + closingBytes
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

// discard closes the outbox, and drops the events that are not on their way. The run's context must have ended.
func (o *outbox) discard() {
	o.close()
	o.mu.Lock()
	defer o.mu.Unlock()
	o.resize(-sizeOf(o.waiting))
	o.waiting = nil
}
