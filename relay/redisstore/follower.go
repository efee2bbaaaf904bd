package redisstore

import (
	"context"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store"
)

// quietCheck is how often Redis is asked about a stream that sends nothing, since
// no message tells of a lease that lapses.
const quietCheck = 5 * time.Second

// A follower serves this process's readers of a stream that another process
// produces. It learns of events from the messages that Redis sends as it stores them.
type follower struct {
	stream remoteStream
	wake   func()

	mu   sync.Mutex
	tail tail
	// The tail is up to date while checked equals doubts. Whatever may have changed
	// the stream unseen adds a doubt, and a read from Redis clears those before it.
	doubts, checked int
	heard           bool // events have come since the timer last fired
	timer           *time.Timer
}

func newFollower(stream remoteStream, wake func()) *follower {
	f := &follower{stream: stream, wake: wake, doubts: 1}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timer = time.AfterFunc(quietCheck, f.checkIfQuiet)
	return f
}

func (f *follower) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.timer.Stop()
	f.timer = nil
}

func (f *follower) checkIfQuiet() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.timer == nil {
		return
	}
	if !f.heard {
		f.doubts++
		f.wake()
	}
	f.heard = false
	f.timer.Reset(quietCheck)
}

func (f *follower) subscribed() { f.received("") }

func (f *follower) received(message string) {
	after, events := parseMessage(message)
	f.mu.Lock()
	if events == nil {
		f.doubts++
	} else {
		f.tail.add(after, events)
		f.heard = true
	}
	f.mu.Unlock()
	f.wake()
}

func (f *follower) read(ctx context.Context, after int64) (store.Page, error) {
	f.mu.Lock()
	page, ok := f.tail.page(after)
	upToDate := f.checked == f.doubts
	doubts := f.doubts
	count := f.tail.progress.Count
	f.mu.Unlock()
	if ok && upToDate {
		return page, nil
	}

	page, err := f.stream.read(ctx, after)
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil || page.State != store.Running || page.Count < count {
		f.doubts++ // only Redis can say what is left of a stream that has ended or lost events
		return page, err
	}
	f.tail.skipTo(page.Count)
	f.tail.progress.Stopped = f.tail.progress.Stopped || page.Stopped
	f.checked = max(f.checked, doubts)
	return page, nil
}
