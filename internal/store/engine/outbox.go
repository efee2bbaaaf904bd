package engine

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// A stream's events do not wait for the next batch once they have this weight.
	flushWeight = 64 << 10
	// A handler waits for the database once its unstored events have this weight, or all in the process do.
	maxPendingOfStream = 1 << 20
	maxPending         = 64 << 20
	// closingBytes is what a stopped run may still write to a full database, and what may go with a run's end.
	closingBytes = 16 << 10
)

// An outbox is a stream in its producer's process. It shows events to readers at once,
// and holds them until the database has them. At most one addition is on its way, so
// they are stored in order, and after one has failed no more are sent, so there is no gap.
type outbox struct {
	alive     context.Context // once it has ended, nothing is sent
	run       *driver.Run
	flusher   *flusher
	notStored func(error)
	watchers  store.Watchers
	// drained is closed once the outbox is closed, and what is not stored can go with the run's end.
	drained chan struct{}

	mu     sync.Mutex
	room   sync.Cond
	header http.Header
	tail   tail
	readTo int64 // the furthest position that a reader has asked from
	closed bool

	// These are about the events at the tail's end that are not stored yet.
	unstored, weight int
	sending          bool       // some are on their way, or no more will be sent
	queuedFor        *nextBatch // it will come for them
	followed         bool       // another instance waits for them
	dueTo            int64      // those up to this position are sent without waiting for the flusher

	stored, storedBytes int64
	// Once the run is stopped, additions up to this many bytes of the stream are Closing.
	closingUntil int64
}

func newOutbox(alive context.Context, run *driver.Run, f *flusher, notStored func(error)) *outbox {
	o := &outbox{alive: alive, run: run, flusher: f, notStored: notStored, drained: make(chan struct{})}
	o.room.L = &o.mu
	return o
}

// show changes what readers see.
func (o *outbox) show(edit func()) {
	o.mu.Lock()
	edit()
	o.mu.Unlock()
	o.watchers.Wake()
}

func (o *outbox) open(header http.Header, f format) {
	o.show(func() { o.header, o.tail.format = header, f })
}

func (o *outbox) noteStop() {
	o.show(func() {
		o.tail.progress.Stopped = true
		o.closingUntil = o.storedBytes + closingBytes
	})
}

// end ends the stream for its readers, unless it has ended.
func (o *outbox) end(state store.State, trailer []byte) {
	o.show(func() {
		if o.tail.progress.State == store.Running {
			o.tail.progress.State, o.tail.trailer = state, trailer
		}
	})
}

// page reports false if the events that follow the first after are only in the database.
func (o *outbox) page(after int64) (store.Page, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.readTo = max(o.readTo, after)
	return o.tail.page(after)
}

func (o *outbox) info() store.Info {
	o.mu.Lock()
	defer o.mu.Unlock()
	return store.Info{
		Progress: o.tail.progress, Header: o.header, ByByte: o.tail.format.byByte(),
		Mark: o.run.Mark, Owner: o.run.Owner, Request: o.run.Request, Bare: o.run.Bare,
	}
}

// position is how far the database has acknowledged.
func (o *outbox) position() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stored
}

// add reports false if the outbox is closed. It waits while too many events are not stored.
func (o *outbox) add(events [][]byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return false
	}
	o.tail.append(events)
	o.unstored += len(events)
	o.addWeight(weightOf(events...))
	o.watchers.Wake()
	if o.weight >= flushWeight || o.isFull() {
		o.sendAll()
	} else if next := o.flusher.nextBatch(o.followed); o.queuedFor != next {
		o.queuedFor = next
		next.add(o)
	}
	for !o.closed && o.isFull() {
		o.room.Wait()
	}
	return !o.closed
}

// flush sends what waits, and takes the stream to be followed until the database says otherwise.
func (o *outbox) flush() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.followed = true
	o.sendAll()
}

// close refuses further events, and lets a waiting handler go.
func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
	o.room.Broadcast()
	o.sendAll()
}

// abandon closes the outbox, and gives up storing its events. Readers still get them.
func (o *outbox) abandon() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed, o.sending = true, true
	o.room.Broadcast()
	o.addWeight(-o.weight)
}

// rest returns what a drained outbox has not stored, or nil, and the stream's position after that.
func (o *outbox) rest() (last *driver.Addition, position int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unstored > 0 {
		last = new(o.nextAddition())
	}
	return last, o.tail.progress.Count
}

func (o *outbox) takeForBatch() *appendCall {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.queuedFor = nil
	o.dueTo = o.tail.progress.Count
	return o.take()
}

// settle takes the database's answer to an addition.
func (o *outbox) settle(a *driver.Addition, added driver.Added, err error) {
	if err != nil {
		o.notStored(err)
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.alive.Err() != nil {
		return
	}
	o.sending = false
	o.followed = added.Followed
	o.stored = a.Entries[len(a.Entries)-1].End
	o.addWeight(-int(a.Size-o.storedBytes) - len(a.Entries)*eventOverhead)
	o.storedBytes = a.Size
	o.unstored -= len(a.Entries)
	o.room.Broadcast()

	kept := tailWeight
	if o.readTo < o.stored && o.watchers.Len() > 0 {
		kept = store.PageBytes // or a reader in a burst would need the database
	}
	o.tail.trim(o.weight + kept)
	if o.followed {
		o.dueTo = o.tail.progress.Count
	}
	o.flusher.send(o.take())
}

// The methods below are called with the lock held.

func (o *outbox) isFull() bool {
	return o.weight > maxPendingOfStream || (o.weight > 0 && o.flusher.pending.Load() > maxPending)
}

func (o *outbox) addWeight(by int) {
	o.weight += by
	o.flusher.pending.Add(int64(by))
}

func (o *outbox) sendAll() {
	o.dueTo = o.tail.progress.Count
	o.flusher.send(o.take())
}

// take returns the call that stores the next events, or nil if none is due.
func (o *outbox) take() *appendCall {
	switch {
	case o.sending:
		return nil
	case o.closed && o.weight <= closingBytes && o.unstored <= store.PageEvents:
		o.sending = true
		close(o.drained)
		return nil
	case o.stored >= o.dueTo:
		return nil
	}
	o.sending = true
	c := &appendCall{Ctx: o.alive, In: o.nextAddition()}
	c.Size = int(c.In.Size - o.storedBytes)
	c.Done = func(added driver.Added, err error) { o.settle(&c.In, added, err) }
	return c
}

func (o *outbox) nextAddition() driver.Addition {
	events := store.FirstPage(o.tail.events[len(o.tail.events)-o.unstored:])
	total := o.storedBytes + int64(sizeOf(events))
	return driver.Addition{
		Run: o.run, Format: driver.Format(o.tail.format), After: o.stored, Entries: o.tail.format.entries(o.stored, events),
		Followed: o.followed, Closing: total <= o.closingUntil, Size: total,
	}
}

// Batches of events are at least this far apart. For streams that other instances follow, that
// is shorter than any reader notices, and halves the trips of a busy process.
const (
	flushEvery         = 100 * time.Millisecond
	flushFollowedEvery = time.Millisecond
)

type appendCall = batch.Call[driver.Addition, driver.Added]

// A flusher stores the events of many outboxes in one batch.
type flusher struct {
	db                   *database
	pending              atomic.Int64 // the weight of the events that are not stored yet
	followed, unfollowed nextBatch
}

func newFlusher(db *database) *flusher {
	f := &flusher{db: db}
	f.followed.every, f.unfollowed.every = flushFollowedEvery, flushEvery
	return f
}

func (f *flusher) nextBatch(followed bool) *nextBatch {
	if followed {
		return &f.followed
	}
	return &f.unfollowed
}

// A nextBatch is the outboxes that wait until some time has passed since the last. After a quiet spell they wait for nothing.
type nextBatch struct {
	every time.Duration

	mu      sync.Mutex
	waiting []*outbox
	last    time.Time
}

func (b *nextBatch) add(o *outbox) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting = append(b.waiting, o); len(b.waiting) == 1 {
		time.AfterFunc(time.Until(b.last.Add(b.every)), func() { o.flusher.send(b.take()...) })
	}
}

func (b *nextBatch) take() (calls []*appendCall) {
	b.mu.Lock()
	waiting := b.waiting
	b.waiting, b.last = nil, time.Now()
	b.mu.Unlock()
	for _, o := range waiting {
		calls = append(calls, o.takeForBatch())
	}
	return calls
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
