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
		return s.large.guard(page, s.run, after, s.outbox.page), nil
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

func (s *localStream) Stop(ctx context.Context) error {
	wasRunning, err := s.lease.db.stops.Do(ctx, s.run, 0)
	if wasRunning {
		s.lease.noteStop()
	}
	return err
}
