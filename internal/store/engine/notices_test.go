package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

// In a silencer the newest connection for notices can be made to bring nothing, with no error.
type silencer struct {
	*fake
	newest atomic.Pointer[silencedListener]
}

func (s *silencer) Listen(ctx context.Context, node string) (driver.Listener, error) {
	inner, err := s.fake.Listen(ctx, node)
	l := &silencedListener{Listener: inner}
	s.newest.Store(l)
	return l, err
}

type silencedListener struct {
	driver.Listener
	silent atomic.Bool
}

func (l *silencedListener) Receive(ctx context.Context) ([]driver.Notice, error) {
	notices, err := l.Listener.Receive(ctx)
	if l.silent.Load() {
		return nil, err
	}
	return notices, err
}

func TestAConnectionForNoticesIsReplacedOnceItFallsSilent(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		d, run := &silencer{fake: newFake(withEntries)}, storetest.NewRun()
		p := storetest.Open(t, d.instance(t), run)
		follower := instanceOf(t, d)
		w := watch(t, follower, run.ID)
		time.Sleep(time.Second)
		first := d.newest.Load()
		time.Sleep(time.Minute)
		assert.Same(t, first, d.newest.Load(), "a quiet stream is no silence")

		first.silent.Store(true)
		time.Sleep(6 * time.Second)
		assert.NotSame(t, first, d.newest.Load())
		assert.EqualValues(t, 1, follower.Stats().Failures)
		assert.Zero(t, w.lateness(t, p))
	})
}
