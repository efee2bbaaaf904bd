package batch

import (
	"slices"
	"sync"
	"time"
)

// Turns has several batchers send one trip at a time. A database writes one commit to its log at a
// time anyway, and a batch that waits here still grows, so that there are fewer trips.
// Nothing waits for a database that is idle. The zero value works.
type Turns struct {
	mu      sync.Mutex
	taken   bool
	slow    bool // the last turn was too long to wait for
	waiting []chan struct{}
}

// take reports false if the trip should set off with no turn: the database is far away, or slow.
// One that is not urgent lets the others go first.
func (t *Turns) take(urgent bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.taken {
		t.taken = true
		return true
	}
	if t.slow {
		return false
	}
	given := make(chan struct{})
	if urgent {
		t.waiting = slices.Insert(t.waiting, 0, given)
	} else {
		t.waiting = append(t.waiting, given)
	}
	t.mu.Unlock()
	select {
	case <-given:
	case <-time.After(minOverlapWait):
	}
	t.mu.Lock()
	i := slices.Index(t.waiting, given)
	if i >= 0 {
		t.waiting = slices.Delete(t.waiting, i, i+1)
	}
	return i < 0
}

// give ends a turn that began then.
func (t *Turns) give(began time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.slow = time.Since(began) > minOverlapWait
	if t.taken = len(t.waiting) > 0; t.taken {
		close(t.waiting[0])
		t.waiting = slices.Delete(t.waiting, 0, 1)
	}
}
