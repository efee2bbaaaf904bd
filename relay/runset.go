package relay

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// cancelWait is how long Shutdown waits for the runs that it has cancelled. The
// process may exit next, and a run whose end is not stored keeps its readers
// waiting until its lease lapses.
const cancelWait = 250 * time.Millisecond

// A runSet holds the runs of one relay, so that Shutdown can wait for them.
type runSet struct {
	mu       sync.Mutex
	runs     map[string]*run // by mark
	draining bool
	drained  chan struct{} // closed when draining and no run is left
}

func newRunSet() *runSet {
	return &runSet{runs: map[string]*run{}, drained: make(chan struct{})}
}

// add fails once draining has begun.
func (s *runSet) add(r *run) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining {
		return ErrShutdown
	}
	s.runs[r.job.spec.Mark] = r
	return nil
}

func (s *runSet) remove(r *run) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.runs, r.job.spec.Mark)
	if s.draining && len(s.runs) == 0 {
		close(s.drained)
	}
}

// find returns the run with a mark, or nil if it is another instance's.
func (s *runSet) find(mark string) *run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[mark]
}

func (s *runSet) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.runs)
}

func (s *runSet) list() []RunInfo {
	s.mu.Lock()
	runs := slices.Collect(maps.Values(s.runs))
	s.mu.Unlock()

	slices.SortFunc(runs, func(a, b *run) int { return a.began.Compare(b.began) })
	list := make([]RunInfo, len(runs))
	for i, r := range runs {
		list[i] = RunInfo{
			LogID: r.job.spec.Mark, Path: r.job.path, Started: r.began,
			Ended: r.writeErr() != nil, Events: r.events.Load(), Bytes: r.bytes.Load(),
		}
	}
	return list
}

func (s *runSet) drain(ctx context.Context) error {
	s.startDraining()
	select {
	case <-s.drained:
		return nil
	case <-ctx.Done():
	}
	if s.failAll(ErrShutdown) == 0 {
		return nil
	}
	select {
	case <-s.drained:
	case <-time.After(cancelWait):
	}
	return ctx.Err()
}

func (s *runSet) startDraining() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.draining && len(s.runs) == 0 {
		close(s.drained)
	}
	s.draining = true
}

func (s *runSet) failAll(cause error) (failed int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.runs {
		r.fail(cause)
	}
	return len(s.runs)
}
