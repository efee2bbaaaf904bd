package batch

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/store/driver"
)

func TestOnlyATripThatWasSharedSpacesTheNext(t *testing.T) {
	for calls, want := range map[int]time.Duration{1: 0, 2: time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			b := New(&Health{Open: t.Context()}, func(_ context.Context, items []int, answer driver.Answer[time.Time]) error {
				for i := range items {
					answer(i, time.Now(), nil)
				}
				return nil
			})
			b.Spacing = time.Millisecond
			var first []*Call[int, time.Time]
			for range calls {
				first = append(first, &Call[int, time.Time]{Ctx: t.Context(), Done: func(time.Time, error) {}})
			}
			began := time.Now()
			b.Start(first...)
			synctest.Wait()
			sent, err := b.Do(t.Context(), 0, 0)
			assert.NoError(t, err)
			assert.Equal(t, want, sent.Sub(began))
		})
	}
}
