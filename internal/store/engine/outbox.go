package engine

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// A stream's events wait for the next batch of all streams, until they have this weight.
	flushEvery  = 100 * time.Millisecond
	flushWeight = 64 << 10
	// A handler waits for the database once its unstored events have this weight, or all in the process do.
	maxPendingOfStream = 1 << 20
	maxPending         = 64 << 20
	// closingBytes is what a stopped run may still write to a full database, and what may go with a run's end.
	closingBytes = 16 << 10
)

type appendCall = batch.Call[driver.Addition, driver.Added]

// An outbox is a stream in its producer's process. It shows events to readers at once,
// and holds them until the database has them. At most one addition is on its way, so
// they are stored in order, and after one has failed no more are sent, so there is no gap.
type outbox struct {
	alive     context.Context // once it has ended, nothing is sent
	db        *database
	run       *driver.Run
	notStored func(context.Context, error)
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
	weight   int
	sending  bool  // some are on their way, or no more will be sent
	followed bool  // another instance waits for them
	dueTo    int64 // those up to this position are sent without waiting for the next batch

	stored, storedBytes int64
	// Once the run is stopped, additions up to this many bytes of the stream are Closing.
	closingUntil int64
}

func newOutbox(alive context.Context, db *database, run *driver.Run, notStored func(context.Context, error)) *outbox {
	o := &outbox{alive: alive, db: db, run: run, notStored: notStored, drained: make(chan struct{})}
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

func (o *outbox) open(header http.Header, f driver.Format) {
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
		Progress: o.tail.progress, Header: o.header, ByByte: o.tail.format == driver.Bytes,
		Mark: o.run.Mark, Owner: o.run.Owner, Request: o.run.Request, Bare: o.run.Bare,
	}
}

// position is how far the database has acknowledged.
func (o *outbox) position() int64 {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.stored
}

// add first waits while too many events are not stored. It reports false if the outbox is closed.
func (o *outbox) add(events [][]byte) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for !o.closed && o.isFull() {
		o.sendAll()
		o.room.Wait()
	}
	if o.closed {
		return false
	}
	before := o.tail.weight
	for _, event := range events {
		o.tail.append(driver.Entry{End: o.tail.progress.Count + o.tail.width(event), Data: event})
	}
	o.addWeight(o.tail.weight - before)
	o.watchers.Wake()
	if o.followed || o.weight >= flushWeight {
		o.sendAll()
	}
	return true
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
	if o.stored < o.tail.progress.Count {
		last = new(o.nextAddition())
	}
	return last, o.tail.progress.Count
}

// takeForBatch returns the call that stores what waits, or nil.
func (o *outbox) takeForBatch() *appendCall {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.dueTo = o.tail.progress.Count
	return o.take()
}

// settle takes the database's answer to an addition.
func (o *outbox) settle(a *driver.Addition, added driver.Added, err error) {
	if err != nil {
		go o.notStored(o.alive, err)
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
	o.room.Broadcast()

	kept := tailWeight
	if o.readTo < o.stored && o.watchers.Len() > 0 {
		kept = store.PageBytes // or a reader in a burst would need the database
	}
	o.tail.trim(o.weight + kept)
	if o.followed {
		o.dueTo = o.tail.progress.Count
	}
	o.sendDue()
}

// The methods below are called with the lock held.

func (o *outbox) isFull() bool {
	return o.weight > maxPendingOfStream || (o.weight > 0 && o.db.pending.Load() > maxPending)
}

func (o *outbox) addWeight(by int) {
	o.weight += by
	o.db.pending.Add(int64(by))
}

func (o *outbox) sendAll() {
	o.dueTo = o.tail.progress.Count
	o.sendDue()
}

func (o *outbox) sendDue() {
	switch c := o.take(); {
	case c == nil:
	case c.Size > store.PageBytes:
		o.db.largeAppends.Start(c)
	default:
		o.db.appends.Start(c)
	}
}

// take returns the call that stores the next events, or nil if none is due.
func (o *outbox) take() *appendCall {
	switch {
	case o.sending:
		return nil
	case o.closed && o.weight <= closingBytes && len(endingPast(o.stored, o.tail.entries)) <= store.PageEvents:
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
	page, _ := o.tail.page(o.stored)
	entries := slices.Clone(endingPast(o.stored, o.tail.entries)[:len(page.Events)])
	total := o.storedBytes + int64(sizeOf(page.Events))
	return driver.Addition{
		Run: o.run, Format: o.tail.format, After: o.stored, Entries: entries,
		Followed: o.followed, Closing: total <= o.closingUntil, Size: total,
	}
}
