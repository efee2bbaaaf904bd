package relay

import (
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// showPresence tells the store at each pulse that a stream has a reader, until
// leave is called. It runs on a timer, since a slow reader is stuck in a write.
func showPresence(backend store.Backend, stream string, pulse time.Duration) (leave func()) {
	var (
		mu    sync.Mutex
		timer *time.Timer // nil once the reader has left
	)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(pulse, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			backend.NoteReader(stream)
			timer.Reset(pulse)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}
