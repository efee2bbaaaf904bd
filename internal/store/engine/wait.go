package engine

import (
	"context"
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

// signal wakes the receiver of c, which has a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// untilEither returns a context that ends with ctx or with other.
func untilEither(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}
