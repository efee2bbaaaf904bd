package batch

import (
	"sync/atomic"
	"time"
)

// Turns has several batchers send one trip at a time. A database writes one commit to its log at a
// time anyway, and a batch that waits here still grows, so that there are fewer trips.
// Nothing waits for a database that is idle.
type Turns struct {
	taken    chan struct{} // full during a turn
	toUrgent chan struct{} // passes a turn on, ahead of those who wait to take one
	slow     atomic.Bool   // the last turn was too long to wait for
}

// NewTurns returns Turns that nobody has taken.
func NewTurns() *Turns { return &Turns{taken: make(chan struct{}, 1), toUrgent: make(chan struct{})} }

// take reports false if the trip should set off with no turn: the database is far away, or slow.
// One that is not urgent lets the others go first.
func (t *Turns) take(urgent bool) bool {
	select {
	case t.taken <- struct{}{}:
		return true
	default:
	}
	if t.slow.Load() {
		return false
	}
	var passed <-chan struct{}
	if urgent {
		passed = t.toUrgent
	}
	select {
	case t.taken <- struct{}{}:
	case <-passed:
	case <-time.After(minOverlapWait):
		return false
	}
	return true
}

// give ends a turn that began then.
func (t *Turns) give(began time.Time) {
	t.slow.Store(time.Since(began) > minOverlapWait)
	select {
	case t.toUrgent <- struct{}{}:
	default:
		<-t.taken
	}
}
