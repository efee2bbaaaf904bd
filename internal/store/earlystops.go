package store

import (
	"fmt"
	"sync"
	"time"
)

// EarlyStopFor is how long a stop waits for the run that it has overtaken.
const EarlyStopFor = time.Minute

// Anyone can send a stop for any id, so a process remembers only this many.
const (
	maxEarlyStops        = 10_000
	maxEarlyStopsOfOwner = 100
)

var errTooManyStops = fmt.Errorf("%w of stops that wait for their runs", ErrFull)

// EarlyStops are the stops that this process has taken for runs that had not begun. The zero value is ready to use.
type EarlyStops struct {
	mu      sync.Mutex
	waiting map[earlyStop]bool
	ofOwner map[string]int
}

type earlyStop struct{ id, owner string }

// Add remembers a stop for EarlyStopFor from when it first came, or returns ErrFull.
func (e *EarlyStops) Add(id, owner string) error {
	stop := earlyStop{id, owner}
	e.mu.Lock()
	defer e.mu.Unlock()
	switch {
	case e.waiting[stop]:
		return nil
	case len(e.waiting) >= maxEarlyStops, e.ofOwner[owner] >= maxEarlyStopsOfOwner:
		return errTooManyStops
	case e.waiting == nil:
		e.waiting, e.ofOwner = map[earlyStop]bool{}, map[string]int{}
	}
	e.waiting[stop] = true
	e.ofOwner[owner]++
	time.AfterFunc(EarlyStopFor, func() { e.forget(stop) })
	return nil
}

// Has reports whether an owner's stop of an id is remembered.
func (e *EarlyStops) Has(id, owner string) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.waiting[earlyStop{id, owner}]
}

func (e *EarlyStops) forget(stop earlyStop) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.waiting, stop)
	if e.ofOwner[stop.owner]--; e.ofOwner[stop.owner] == 0 {
		delete(e.ofOwner, stop.owner)
	}
}
