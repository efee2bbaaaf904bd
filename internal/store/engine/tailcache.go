package engine

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/batch"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/notices"
)

const (
	// pastTheEnd is a position that no stream reaches, and that is exact as a float.
	pastTheEnd = 1 << 52
	// maxHeld is how many entries of notices wait for the answer to a query. After that, another query does for them all.
	maxHeld = 64
)

// A tailCache follows the end of a run that another process writes, by notices and by queries. It saves
// readers that keep up a trip to the database for each event. They go there themselves for what it lacks.
//
// A query's answer says which run it is about, and a notice may not. But a later run with the id then
// tells of its header before its entries, and that causes a query. So a notice's entries are
// taken only while no query is needed, or else once its answer has shown that this run goes on.
type tailCache struct {
	db       *database
	run      driver.RunID
	watchers store.Watchers
	open     context.Context
	close    context.CancelFunc

	mu     sync.Mutex
	tail   tail
	known  bool // the tail can be trusted
	opened bool
	gone   bool
	woken  bool // the producer has been told of this follower

	asked    time.Time // when the query that is on its way began, or zero
	askAgain bool
	held     []driver.Entry
}

// page reports false if the database must be asked.
func (c *tailCache) page(after int64) (store.Page, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.known {
		return store.Page{}, false
	}
	return c.tail.page(after)
}

func (c *tailCache) isOver() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.over()
}

// Changed implements notices.Subscriber.
func (c *tailCache) Changed(n driver.Notice) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case len(n.Entries) == 0 || (n.Token != "" && n.Token != c.run.Token):
		c.ask()
	case !c.asked.IsZero() && len(c.held) < maxHeld:
		c.held = append(c.held, n.Entries...)
	case c.asked.IsZero() && c.isLive():
		c.tail.merge(n.Entries)
		c.watchers.Wake()
	default:
		c.ask()
	}
}

// Check implements notices.Subscriber.
func (c *tailCache) Check() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.known && !c.asked.IsZero() && time.Since(c.asked) > batch.AnswerWait {
		c.known = false // so that readers meet the outage, and do not wait for ever
		c.watchers.Wake()
	}
	c.ask()
}

func (c *tailCache) answered(after int64, s driver.Stream, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asked = time.Time{}
	held, before, wasKnown, wasOpened := c.held, c.tail.progress, c.known, c.opened
	c.held = nil
	if err == nil {
		c.learn(after, s)
	} else {
		c.known, c.gone = false, errors.Is(err, store.ErrGone)
	}
	switch {
	case c.askAgain, len(held) > 0 && !c.isLive():
		c.ask()
	default:
		c.tail.merge(held)
	}
	if !wasKnown || !c.known || c.opened != wasOpened || c.tail.progress != before {
		c.watchers.Wake()
	}
}

// The methods below are called with the lock held.

func (c *tailCache) over() bool { return c.gone || (c.known && c.tail.progress.State != store.Running) }

func (c *tailCache) isLive() bool { return c.known && c.opened && !c.over() }

// ask brings the tail up to date, by one query at a time.
func (c *tailCache) ask() {
	if c.askAgain = !c.asked.IsZero(); c.askAgain || c.over() || c.open.Err() != nil {
		return
	}
	c.asked = time.Now()
	q := driver.Query{After: pastTheEnd, MaxBytes: tailWeight, Follow: true}
	if c.known {
		q.After = c.tail.progress.Count
	}
	if _, ok := markOf(c.run.Token); ok && !c.woken { // a release with no marks would take it for a stop
		q.Wake, c.woken = c.run.Token, true
	}
	c.db.reads.Start(query(c.open, c.run, q, func(s driver.Stream, err error) { c.answered(q.After, s, err) }))
}

// learn takes the answer to a query.
func (c *tailCache) learn(after int64, s driver.Stream) {
	t := &c.tail
	if !c.known || s.Count < t.progress.Count { // the database may have lost events
		*t = tail{}
	}
	c.known, c.opened = true, s.Opened
	t.format = s.Format
	t.merge(s.Entries)
	reached := max(after, t.progress.Count)
	t.progress.Count = max(t.progress.Count, s.Count)
	t.progress.Stopped = s.Stopped
	switch {
	case s.State == store.Running:
	case reached < s.Count:
		c.askAgain = true // the trailer comes with a query from the end
	default:
		t.progress.State, t.trailer = s.State, s.Trailer
	}
}

// tailCaches has a tailCache for each remote stream that is watched.
type tailCaches struct {
	db      *database
	notices *notices.Hub

	mu    sync.RWMutex
	byRun map[driver.RunID]*tailCache
}

// find returns nil unless the stream is watched.
func (s *tailCaches) find(run driver.RunID) *tailCache {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.byRun[run]
}

func (s *tailCaches) watch(run driver.RunID) (changed <-chan struct{}, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c := s.byRun[run]
	if c == nil {
		c = &tailCache{db: s.db, run: run}
		c.open, c.close = context.WithCancel(s.db.Open)
		s.notices.Subscribe(c.open, driver.Topic{ID: run.ID}, c)
		s.byRun[run] = c
	}
	changed = c.watchers.Add()
	return changed, sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if c.watchers.Remove(changed); c.watchers.Len() == 0 {
			c.close()
			delete(s.byRun, run)
		}
	})
}
