package engine

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// pastTheEnd is a position that no stream reaches, and that is exact as a float.
const pastTheEnd = 1 << 52

// A view is one stream as this process's readers see it. It is fed by the stream's
// producer with what the database has acknowledged, or else by notices and queries.
// Readers go to the database themselves for whatever it lacks.
type view struct {
	id  string
	db  *database
	hub *store.Hub

	// These change under the lock of views.
	producer  atomic.Pointer[producer]
	watchers  atomic.Int64
	following *subscription

	mu    sync.Mutex
	tail  tail
	known bool // the tail can be trusted
	// The rest is for a stream that is followed.
	opened    bool
	gone      bool
	listening bool      // notices come, so queries ask for them
	heard     bool      // there has been news since the last quiet check
	asked     time.Time // when the query that is on its way began, or zero
	askAgain  bool
	restarts  int
}

func (v *view) wake() { v.hub.Wake(v.id) }

// page also returns the stream's producer, if this process has it.
func (v *view) page(after int64) (page store.Page, p *producer, ok bool) {
	p = v.producer.Load()
	if p != nil {
		p.noteReader()
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.known {
		page, ok = v.tail.page(after)
		v.tail.trim()
	}
	return page, p, ok
}

func (v *view) progress() (store.Progress, format) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.tail.progress, v.tail.format
}

func (v *view) isFinal() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.known && v.tail.progress.State != store.Running
}

// restart forgets the stream, which is now a new one of p, or else the database's to tell of.
func (v *view) restart(p *producer) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.producer.Store(p)
	v.known = p != nil
	v.restarts++
	if p != nil {
		v.tail = tail{}
	} else if v.following != nil {
		v.ask()
	}
}

// update applies a producer's edit, unless the view is another's by now.
func (v *view) update(p *producer, edit func(*tail)) {
	defer v.wake()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.producer.Load() == p {
		edit(&v.tail)
	}
}

func (v *view) add(p *producer, after int64, events [][]byte) {
	v.update(p, func(t *tail) {
		if t.progress.State == store.Running {
			t.add(after, events)
		}
		if v.watchers.Load() == 0 {
			t.trim()
		}
	})
}

// end takes a producer's last state from the database. Only that knows whether it has stored a trailer.
func (v *view) end(p *producer, final store.Progress, hasTrailer bool) {
	v.update(p, func(t *tail) {
		t.setCount(final.Count)
		t.progress = final
		v.known = !hasTrailer
	})
}

// changed implements subscriber.
func (v *view) changed(n driver.Notice) {
	v.mu.Lock()
	if len(n.Entries) == 0 || !v.known || !v.opened || v.producer.Load() != nil || v.tail.progress.State != store.Running {
		v.ask()
		v.mu.Unlock()
		return
	}
	events, _ := v.tail.format.events(n.After, n.Entries)
	v.tail.add(n.After, events)
	v.heard = true
	v.mu.Unlock()
	v.wake()
}

// check implements subscriber.
func (v *view) check(reason checkReason) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.known && !v.asked.IsZero() && time.Since(v.asked) > answerWait && v.producer.Load() == nil {
		v.known = false // so that readers meet the outage, and do not wait for ever
		v.wake()
	}
	v.listening = reason != deaf
	if reason != quiet || !v.heard {
		v.ask()
	}
	v.heard = false
}

// ask brings a followed stream up to date, by one query at a time. It is called with the lock held.
func (v *view) ask() {
	if v.producer.Load() != nil || v.watchers.Load() == 0 || (v.known && v.tail.progress.State != store.Running) {
		return
	}
	if !v.asked.IsZero() {
		v.askAgain = true
		return
	}
	v.asked = time.Now()
	query := driver.Query{ID: v.id, After: pastTheEnd, MaxBytes: tailBytes, Follow: v.listening}
	if v.known {
		query.After = v.tail.progress.Count
	}
	restarts := v.restarts
	v.db.reads.start(&call[driver.Query, driver.Stream]{ctx: v.db.open, in: query, size: tailBytes, done: func(s driver.Stream, err error) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.asked = time.Time{}
		if restarts == v.restarts && v.learn(query.After, s, err) {
			v.wake()
		}
		if v.askAgain && !errors.Is(err, errClosed) {
			v.askAgain = false
			v.ask()
		}
	}})
}

// learn takes the answer to a query, and reports whether it is news. It is called with the lock held.
func (v *view) learn(after int64, s driver.Stream, err error) (news bool) {
	if err != nil {
		news = v.known || !v.gone
		v.known = false
		v.gone = true
		return news
	}
	t := &v.tail
	before := t.progress
	news = !v.known || v.opened != s.Opened
	if !v.known || (after != pastTheEnd && s.Count < after) { // the database may have lost events
		*t = tail{}
	}
	v.known = true
	v.gone = false
	v.opened = s.Opened
	t.format = format(s.Format)
	events, end := t.format.events(after, s.Entries)
	if len(events) > 0 {
		t.add(after, events)
	}
	t.skipTo(s.Count)
	t.progress.Stopped = s.Stopped
	switch {
	case s.State == store.Running:
	case end < s.Count:
		v.askAgain = true // the trailer comes with a query from the end
	default:
		t.setCount(s.Count)
		t.progress.State = s.State
		t.trailer = s.Trailer
	}
	return news || t.progress != before
}
