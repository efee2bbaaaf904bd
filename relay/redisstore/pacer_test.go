package redisstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestHandlersPauseOnlyForALateTripAndNotForAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pacer
		paused := func() time.Duration {
			began := time.Now()
			p.pause()
			return time.Since(began)
		}
		assert.Zero(t, paused(), "between trips")

		p.beginTrip()
		assert.Zero(t, paused(), "on time")
		time.Sleep(2 * lateAfter)
		time.AfterFunc(time.Millisecond, p.endTrip)
		assert.Equal(t, time.Millisecond, paused(), "until the trip is back")

		p.beginTrip()
		defer p.endTrip()
		time.Sleep(2 * lateAfter)
		assert.Equal(t, maxPause-2*lateAfter, paused())
		assert.Zero(t, paused(), "in an outage")
	})
}
