package redisstore

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// A trip is late once it has taken this long.
	lateAfter = 5 * time.Millisecond
	// maxPause ends a pause that has met an outage, which it would not shorten.
	maxPause = 200 * time.Millisecond
)

// A pacer pauses handlers while a trip to Redis is late. In a process that is short
// of CPU, the reply waits in Go's scheduler behind every handler that has an event
// to write, and none of those events can leave before it is read. A handler that has
// paused also reads its upstream's events together, which costs less.
type pacer struct {
	trip atomic.Pointer[trip] // nil between trips
}

type trip struct {
	began time.Time
	over  context.Context
	end   context.CancelFunc
}

func (p *pacer) beginTrip() {
	t := &trip{began: time.Now()}
	t.over, t.end = context.WithTimeout(context.Background(), maxPause)
	p.trip.Store(t)
}

func (p *pacer) endTrip() { p.trip.Swap(nil).end() }

// pause returns at once, unless a trip is late.
func (p *pacer) pause() {
	if t := p.trip.Load(); t != nil && time.Since(t.began) > lateAfter {
		<-t.over.Done()
	}
}
