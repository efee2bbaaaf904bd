package engine

import (
	"context"
	"sync/atomic"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A localStream is the store.Stream of a run of this process. Only a reader that has fallen behind needs the database.
type localStream struct {
	large   *largeEvents
	run     driver.RunID
	lease   *lease
	outbox  *outbox
	resumes atomic.Int64
}

func (s *localStream) Describe(context.Context) (store.Info, error) {
	info := s.outbox.info()
	if info.State != store.Running && info.Header == nil && !info.Stopped {
		return store.Info{}, store.ErrGone
	}
	return info, nil
}

func (s *localStream) Read(ctx context.Context, after int64) (store.Page, error) {
	page, ok := s.outbox.page(after)
	if ok {
		return s.large.guard(page, largeKey{s.run, after, sizeOf(page.Events)}, s.outbox.page), nil
	}
	stored, err := s.large.read(ctx, s.run, after)
	if err == nil && len(stored.Events) == 0 && stored.Large == nil {
		return store.Page{}, store.ErrGone // the database has lost them
	}
	stored.Progress = page.Progress
	return stored, err
}

func (s *localStream) Watch() (changed <-chan struct{}, release func()) {
	changed = s.outbox.watchers.Add()
	return changed, func() { s.outbox.watchers.Remove(changed) }
}

func (s *localStream) NoteReader() { s.lease.noteReader() }

func (s *localStream) NoteResume() { s.resumes.Add(1) }

// Stop tells the producer first: the run goes on through an outage, so a stop must too.
func (s *localStream) Stop(ctx context.Context) error {
	if !s.lease.ending.Load() {
		s.lease.noteStop()
	}
	return errorOf(s.lease.db.stops.Do(ctx, s.run, 0))
}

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
			return s.large.guard(page, largeKey{s.run, after, sizeOf(page.Events)}, c.page), nil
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
	return errorOf(s.db.stops.Do(ctx, s.run, 0))
}
