package engine_test

import (
	"bytes"
	"crypto/rand"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

// A pausedWriter holds its first write until goOn is closed, and checks all against want.
type pausedWriter struct {
	held    []byte
	goOn    <-chan struct{}
	want    []byte
	differs bool
}

func (w *pausedWriter) Write(p []byte) (int, error) {
	w.held = p
	<-w.goOn
	rest, same := bytes.CutPrefix(w.want, p)
	w.want, w.differs = rest, w.differs || !same
	return len(p), nil
}

func TestSlowReadersOfLargeEventsHoldLittleAndHoldUpNobody(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		event := make([]byte, 24<<20)
		rand.Read(event)
		f := newFake(withEntries)
		a, b := f.instance(t), f.instance(t)
		stored := func() store.Stream {
			run := storetest.NewRun()
			require.True(t, produce(storetest.Open(t, a, run), [][]byte{event}, 0))
			return storetest.Find(t, b, run.ID)
		}
		var reading sync.WaitGroup
		goOn := make(chan struct{})
		pause := func(s store.Stream) (held []byte) {
			page, err := s.Read(t.Context(), 0)
			require.NoError(t, err)
			w := &pausedWriter{goOn: goOn, want: event}
			reading.Go(func() {
				assert.NoError(t, page.Large(t.Context(), w))
				assert.False(t, w.differs || len(w.want) > 0)
			})
			synctest.Wait()
			return w.held
		}

		first := stored()
		require.Same(t, &pause(first)[0], &pause(first)[0], "readers of one event share it")
		assert.Equal(t, len(event), len(pause(stored())))
		assert.Less(t, cap(pause(stored())), len(event)/10, "past 64 MiB")
		events, whole := follow(t.Context(), stored(), nil)
		assert.True(t, whole && bytes.Equal(event, events[0]))
		close(goOn)
		reading.Wait()
		assert.Equal(t, len(event), len(pause(first)), "there is room again")
		reading.Wait()
	})
}
