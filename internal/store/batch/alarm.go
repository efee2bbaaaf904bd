package batch

import (
	"sync"
	"time"
)

// An alarm calls ring once at a set time, with its owner's lock held. Its methods are called with that lock held too.
type alarm struct {
	mu   *sync.Mutex
	ring func()

	timer *time.Timer
	due   time.Time // zero while it is not set
}

func (a *alarm) setIfSooner(due time.Time) {
	if !a.due.IsZero() && !due.Before(a.due) {
		return
	}
	a.due = due
	if a.timer != nil {
		a.timer.Reset(time.Until(due))
		return
	}
	a.timer = time.AfterFunc(time.Until(due), func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.due = time.Time{}
		a.ring()
	})
}
