package engine

import (
	"runtime"
	"sync"
	"time"
)

const (
	placesPerCore = 56
	// A place lapses after one to two rounds, so that streams which are stuck hold up no others.
	placeRound = 25 * time.Millisecond
	// A write that begins with fewer places than this held takes the network's time, and not the CPU's.
	calmPlaces = 8
)

// An admission bounds the additions that are not stored yet, for when the CPU is full.
// The database's answer then waits in Go's scheduler behind every handler that has an
// event to write, and no event can leave before it is read. With most handlers held
// here, the events of the rest reach their readers soon, while theirs gather upstream
// and are then read together, which costs less.
//
// A database that is not near has many additions on their way at any load, so it gets no bound.
type admission struct {
	places int

	mu        sync.Mutex
	round     int
	held      [2]int // the places of this round and of the last, each at its round%2
	waiting   []chan place
	nextRound alarm
	distance  distance
}

// A place is for one addition. The zero value is none.
type place struct {
	round int
	taken time.Time
	calm  bool
}

func newAdmission() *admission {
	a := &admission{places: placesPerCore * runtime.GOMAXPROCS(0)}
	a.nextRound = alarm{mu: &a.mu, ring: a.beginRound}
	return a
}

// enter waits for a place. Callers get theirs in the order that they came.
func (a *admission) enter() place {
	a.mu.Lock()
	if a.hasRoom() {
		defer a.mu.Unlock()
		return a.take()
	}
	given := make(chan place, 1)
	a.waiting = append(a.waiting, given)
	a.nextRound.setIfSooner(time.Now().Add(placeRound))
	a.mu.Unlock()
	return <-given
}

// leave gives back the place of an addition that has had its answer. Any other lapses.
func (a *admission) leave(p place) {
	if p.taken.IsZero() {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if p.round >= a.round-1 {
		a.held[p.round%2]--
	}
	a.distance.note(time.Since(p.taken), p.calm)
	a.admit()
}

// noteOpening tells how long it took to open a stream, which is known before its events come.
func (a *admission) noteOpening(took time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.distance.note(took, a.isCalm())
	a.admit()
}

// The methods below are called with the lock held.

func (a *admission) isCalm() bool  { return a.held[0]+a.held[1] < calmPlaces }
func (a *admission) hasRoom() bool { return a.held[0]+a.held[1] < a.places || !a.distance.isNear() }

func (a *admission) take() place {
	p := place{a.round, time.Now(), a.isCalm()}
	a.held[a.round%2]++
	return p
}

func (a *admission) admit() {
	for len(a.waiting) > 0 && a.hasRoom() {
		a.waiting[0] <- a.take()
		a.waiting = a.waiting[1:]
	}
}

func (a *admission) beginRound() {
	a.round++
	if lapsed := &a.held[a.round%2]; *lapsed > 0 {
		*lapsed = 0
		a.distance.note(placeRound, false)
	}
	a.admit()
	if len(a.waiting) > 0 {
		a.nextRound.setIfSooner(time.Now().Add(placeRound))
	}
}
