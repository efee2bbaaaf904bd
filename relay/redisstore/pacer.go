package redisstore

import (
	"sync"
	"time"
)

const (
	// A trip is late once it has taken this much longer than the fastest did.
	lateAfter = 2 * time.Millisecond
	// The fastest trip counts as this much slower with each trip, since Redis may have moved further away.
	forget = time.Microsecond
	// At least this many handlers get their turn with each trip.
	minTurns = 48
	// maxPause ends a pause that has met an outage, which it would not shorten.
	maxPause = 200 * time.Millisecond
)

// A pacer makes handlers take turns while trips to Redis are late. In a process that
// is short of CPU, Redis's reply waits in Go's scheduler behind every handler that has
// an event to write, and no event can leave before it is read. With only a few handlers
// running, their events reach readers soon, while those of the others gather upstream
// and are then read together, which costs less.
type pacer struct {
	turn chan struct{} // paused handlers receive from it, in the order that they came

	mu       sync.Mutex
	paused   int
	began    time.Time // zero between trips
	fastest  time.Duration
	lastLate bool
}

func newPacer() *pacer { return &pacer{turn: make(chan struct{}), fastest: maxPause} }

// awaitTurn returns at once, unless a trip is late or other handlers are paused.
func (p *pacer) awaitTurn() {
	p.mu.Lock()
	if p.paused == 0 && !p.isLate() {
		p.mu.Unlock()
		return
	}
	p.paused++
	p.mu.Unlock()
	select {
	case <-p.turn:
	case <-time.After(maxPause):
		p.mu.Lock()
		p.paused--
		p.mu.Unlock()
	}
}

// isLate is called with the lock held.
func (p *pacer) isLate() bool {
	return !p.began.IsZero() && time.Since(p.began) > p.fastest+lateAfter
}

// beginTrip lets handlers fill the next trip: a quarter more than this one carries
// streams, or half as many if the last was late. A trip with no streams only gives turns.
func (p *pacer) beginTrip(streams int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if streams > 0 {
		p.began = time.Now()
	}
	turns := streams + streams/4
	if p.lastLate {
		turns = streams / 2
	}
	for range max(turns, minTurns) {
		select {
		case p.turn <- struct{}{}:
			p.paused--
		default:
			return
		}
	}
}

// endTrip reports whether handlers are paused, and so need another trip.
func (p *pacer) endTrip() (paused bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastLate = p.isLate()
	if !p.began.IsZero() {
		p.fastest = min(p.fastest+forget, time.Since(p.began))
		p.began = time.Time{}
	}
	return p.paused > 0
}
