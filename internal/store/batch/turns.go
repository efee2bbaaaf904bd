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

// take returns without a turn if the database is far away or slow, or if t is nil.
// One that is not urgent lets the others go first.
func (t *Turns) take(urgent bool) (end func()) {
	if t == nil || (t.slow.Load() && len(t.taken) > 0) {
		return func() {}
	}
	var passed <-chan struct{}
	if urgent {
		passed = t.toUrgent
	}
	select {
	case t.taken <- struct{}{}:
	case <-passed:
	case <-time.After(overlapWait):
		return func() {}
	}
	began := time.Now()
	return func() {
		t.slow.Store(time.Since(began) > overlapWait)
		select {
		case t.toUrgent <- struct{}{}:
		default:
			<-t.taken
		}
	}
}
