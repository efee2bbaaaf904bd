package redisstore

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func timeOfTurn(p *pacer) time.Duration {
	began := time.Now()
	p.awaitTurn()
	return time.Since(began)
}

// pacerAt returns a pacer whose fastest trip took this long.
func pacerAt(fastest time.Duration) *pacer {
	p := newPacer()
	p.beginTrip(1)
	time.Sleep(fastest)
	p.endTrip()
	return p
}

func TestHandlersPauseOnlyForALateTripAndNotForAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pacerAt(time.Millisecond)
		assert.Zero(t, timeOfTurn(p), "between trips")

		p.beginTrip(1)
		time.Sleep(lateAfter)
		assert.Zero(t, timeOfTurn(p), "on time")
		time.Sleep(lateAfter)
		time.AfterFunc(time.Millisecond, func() {
			assert.True(t, p.endTrip(), "it asks for another trip")
			p.beginTrip(1)
		})
		assert.Equal(t, time.Millisecond, timeOfTurn(p), "until the next trip")

		time.Sleep(time.Second)
		assert.Equal(t, maxPause, timeOfTurn(p), "in an outage")
		assert.False(t, p.endTrip())
	})
}

func TestARedisThatIsFarAwayIsNotLate(t *testing.T) {
	const far = 10 * time.Millisecond
	for name, tc := range map[string]struct {
		fastest time.Duration
		trips   int
	}{
		"from the start":   {far, 0},
		"after a failover": {0, int(far / forget)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := pacerAt(tc.fastest)
				for range tc.trips {
					p.beginTrip(1)
					time.Sleep(far)
					p.endTrip()
				}
				p.beginTrip(1)
				time.Sleep(far)
				assert.Zero(t, timeOfTurn(p))
			})
		})
	}
}

func TestPausedHandlersGoOnInOrderAndInGroupsThatFollowTheTrips(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pacerAt(0)
		p.beginTrip(400)
		time.Sleep(2 * lateAfter)
		var resumed [600]atomic.Bool
		for i := range resumed {
			go func() {
				p.awaitTurn()
				resumed[i].Store(true)
			}()
			synctest.Wait()
		}
		first := 0
		nextTrip := func(streams, turns int) {
			t.Helper()
			assert.True(t, p.endTrip())
			p.beginTrip(streams)
			synctest.Wait()
			first += turns
			for i := range resumed {
				assert.Equal(t, i < first, resumed[i].Load(), "handler %d", i)
			}
		}
		nextTrip(400, 200) // after a late trip
		nextTrip(200, 250)
		nextTrip(0, minTurns)
		nextTrip(400, len(resumed)-first)
		assert.False(t, p.endTrip())
		assert.Zero(t, timeOfTurn(p))
	})
}

func TestAStreamWithAPlaceInTheNextTripWritesFreely(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &appender{pending: new(atomic.Int64), work: make(chan struct{}, 1), pacer: pacerAt(0)}
		o := &outbox{appender: a}
		a.pacer.beginTrip(1)
		time.Sleep(2 * lateAfter)
		began := time.Now()
		for range 100 {
			assert.True(t, o.add([][]byte{{'x'}}, 1))
		}
		assert.Equal(t, maxPause, time.Since(began), "only the first event waits")
		assert.Len(t, o.take().events, 100)
	})
}
