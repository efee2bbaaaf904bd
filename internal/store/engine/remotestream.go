package engine

import (
	"context"
	"sync"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/store/notices"
)

// A remoteStream is the store.Stream of a run that only the database knows: another process's, or one that has ended.
type remoteStream struct {
	db     *database
	large  *largeEvents
	caches *tailCaches
	run    driver.RunID
	ended  bool // when it was found
}

func (s *remoteStream) Describe(ctx context.Context) (store.Info, error) {
	return s.db.describe(ctx, s.run)
}

func (s *remoteStream) Read(ctx context.Context, after int64) (store.Page, error) {
	if c := s.caches.find(s.run); c != nil && !s.ended { // the cache may not know yet, and would not signal
		if page, ok := c.page(after); ok {
			return s.large.guard(page, s.run, after, c.page), nil
		}
	}
	return s.large.read(ctx, s.run, after)
}

func (s *remoteStream) Watch() (changed <-chan struct{}, release func()) {
	if s.ended {
		return nil, func() {}
	}
	return s.caches.watch(s.run)
}

func (s *remoteStream) NoteReader() { s.note(driver.Query{Reader: true}) }

func (s *remoteStream) NoteResume() { s.note(driver.Query{Resumed: true}) }

// note sends a query for what it writes. That goes by the id, so none is sent once the run is known to be over.
func (s *remoteStream) note(q driver.Query) {
	if c := s.caches.find(s.run); !s.ended && (c == nil || !c.isOver()) {
		s.db.reads.Start(query(s.db.Open, s.run, q, func(driver.Stream, error) {}))
	}
}

func (s *remoteStream) Stop(ctx context.Context) error {
	_, err := s.db.stops.Do(ctx, s.run, 0)
	return err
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
		c = newTailCache(s.db, run, s.notices)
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
