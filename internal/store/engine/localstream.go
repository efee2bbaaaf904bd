package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

// A localStream is the store.Stream of a run of this process. Only a reader that has fallen behind needs the database.
type localStream struct {
	db      *database
	large   *largeEvents
	run     driver.RunID
	lease   *lease
	outbox  *outbox
	resumes atomic.Int64

	mu       sync.Mutex
	lastRead time.Time
	newRead  bool // since the last takeUnread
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

func (s *localStream) NoteReader() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastRead, s.newRead = time.Now(), true
}

// takeUnread returns how long this process has had no reader, and whether it has had one since the last call.
func (s *localStream) takeUnread() (unread time.Duration, readSince bool) {
	if s.outbox.watchers.Len() > 0 {
		return 0, true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	readSince, s.newRead = s.newRead, false
	return time.Since(s.lastRead), readSince
}

func (s *localStream) NoteResume() { s.resumes.Add(1) }

func (s *localStream) Stop(ctx context.Context) error {
	wasRunning, err := s.db.stops.Do(ctx, s.run, 0)
	if wasRunning {
		s.lease.noteStop()
	}
	return err
}
