package server

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReadyzRidesOutAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h health
		var log strings.Builder
		var down atomic.Bool
		go h.watchStore(t.Context(), func(ctx context.Context) error {
			if !down.Load() {
				return nil
			}
			<-ctx.Done()
			return errors.New("timeout")
		}, slog.New(slog.NewTextHandler(&log, nil)))

		down.Store(true)
		time.Sleep(15 * time.Second)
		assert.NoError(t, h.unready())
		time.Sleep(time.Second)
		assert.Error(t, h.unready())
		h.worksWithoutStore = true
		assert.NoError(t, h.unready())
		h.worksWithoutStore = false
		down.Store(false)
		time.Sleep(3 * time.Second)
		assert.NoError(t, h.unready())
		synctest.Wait()
		assert.Regexp(t, `^.*takes no writes.*\n.*takes writes again.*\n$`, log.String())
	})
}
