package pgstore

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	askEvery   = 250 * time.Millisecond
	askTimeout = 2 * time.Second
	// firstBlindCut is how long no question may be answered before a connection is cut on a guess.
	firstBlindCut = 5 * time.Second
)

// A watchdog decides what becomes of a connection whose call is overdue.
//
// To close it is wrong while the server still works on it. A process that waits for the
// disk lives on, so each new connection would add one, until none was left for others.
// To cancel it is worse: a commit that waits for a synchronous standby then counts without it.
// But a connection to a server that has vanished must go. So the watchdog asks the primary,
// on another connection, whether the transaction is alive there, and cuts it only if not.
type watchdog struct {
	// ended returns those of the locks that no transaction holds.
	ended func(ctx context.Context, locks []int64) ([]int64, error)
	open  context.Context
	close context.CancelFunc

	mu      sync.Mutex
	overdue []*call // oldest first
	running bool
}

// A call is one use of a connection.
type call struct {
	lock int64 // that its transactions hold
	cut  func()
	// These are guarded by watchdog.mu.
	done, wasCut bool
}

func newWatchdog(ended func(context.Context, []int64) ([]int64, error)) *watchdog {
	w := &watchdog{ended: ended}
	w.open, w.close = context.WithCancel(context.Background())
	return w
}

// watch takes charge of a call once ctx has ended, until done is called.
func (w *watchdog) watch(ctx context.Context, lock int64, cut func()) (done func() (wasCut bool)) {
	c := &call{lock: lock, cut: cut}
	stop := context.AfterFunc(ctx, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.overdue = append(w.overdue, c)
		if !w.running {
			w.running = true
			go w.run()
		}
	})
	return func() bool {
		if stop() {
			return false
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		c.done = true
		return c.wasCut
	}
}

// run returns once no call is overdue.
func (w *watchdog) run() {
	wait, since := firstBlindCut, time.Now()
	for calls := w.pending(); len(calls) > 0; calls = w.pending() {
		ctx, cancel := context.WithTimeout(w.open, askTimeout)
		ended, err := w.ended(ctx, column(calls, func(c *call) int64 { return c.lock }))
		cancel()
		switch {
		case w.open.Err() != nil:
			w.cut(calls)
		case err == nil:
			w.cut(slices.DeleteFunc(calls, func(c *call) bool { return !slices.Contains(ended, c.lock) }))
			wait, since = firstBlindCut, time.Now()
		case time.Since(since) > wait:
			// The question may be queued in a pooler, whose connections the overdue calls have taken.
			w.cut(calls[:1])
			wait, since = 2*wait, time.Now()
		}
		select {
		case <-time.After(askEvery):
		case <-w.open.Done():
		}
	}
}

// pending returns the calls that are still overdue. If there is none, run must return.
func (w *watchdog) pending() []*call {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.overdue = slices.DeleteFunc(w.overdue, func(c *call) bool { return c.done || c.wasCut })
	w.running = len(w.overdue) > 0
	return slices.Clone(w.overdue)
}

func (w *watchdog) cut(calls []*call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range calls {
		if !c.done {
			c.wasCut = true
			c.cut()
		}
	}
}
