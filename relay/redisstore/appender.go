package redisstore

import (
	"bytes"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
)

const (
	// A trip takes all that waits, up to this size. A busy process hears of each
	// reply late, so a second trip would cost far more than its time in Redis.
	tripBytes = 4 << 20
	// A script is closed at this many events, so that it does not hold Redis up.
	scriptEvents = 256
)

// tripInterval spaces the trips while several streams are writing. A trip costs
// as much CPU as ten events do, so it pays to let some gather.
const tripInterval = 2 * time.Millisecond

// An appender stores the events of this process's streams on one master. Those that
// come during one trip share the next, so the cost of an event falls as the load
// rises, and a stream on its own waits for nothing.
type appender struct {
	server  *server
	pending *atomic.Int64 // bytes that are not stored yet, in all appenders
	work    chan struct{}
	pacer   *pacer

	mu    sync.Mutex
	queue []*outbox // each at most once
}

func (a *appender) enqueue(o *outbox) {
	a.mu.Lock()
	a.queue = append(a.queue, o)
	a.mu.Unlock()
	signal(a.work)
}

// run returns when the store is closed.
func (a *appender) run() {
	var queue []*outbox
	for {
		select {
		case <-a.work:
		case <-a.server.open.Done():
			return
		}
		began := time.Now()
		a.mu.Lock()
		queue, a.queue = a.queue, queue[:0]
		a.mu.Unlock()
		a.pacer.beginTrip(len(queue))
		a.storeAll(queue)
		if a.pacer.endTrip() {
			signal(a.work)
			runtime.Gosched() // so that those who have had their turn can use it
		}
		if len(queue) > 1 {
			time.Sleep(tripInterval - time.Since(began))
		}
		clear(queue)
	}
}

func (a *appender) storeAll(queue []*outbox) {
	for len(queue) > 0 {
		batch := make([]addition, 0, len(queue))
		for size := 0; len(queue) > 0 && size < tripBytes; queue = queue[1:] {
			item := queue[0].take()
			batch = append(batch, item)
			size += sizeOf(item.events)
		}
		for i, err := range a.send(batch) {
			batch[i].from.settle(batch[i], err)
		}
	}
}

// send makes one trip, and returns the result of each addition: ErrEnded if Redis refused it.
func (a *appender) send(batch []addition) []error {
	parts := a.split(batch)
	calls := make([]scriptCall, len(parts))
	for i, part := range parts {
		calls[i] = a.appendCall(part)
	}
	replies, err := a.server.runAll(a.server.open, calls)
	if err != nil {
		return slices.Repeat([]error{err}, len(batch))
	}
	results := make([]error, 0, len(batch))
	for i, reply := range replies {
		followers, err := reply.Int64Slice()
		for j, item := range parts[i] {
			switch {
			case err != nil:
				results = append(results, translate(err))
			case followers[j] < 0:
				results = append(results, store.ErrEnded)
			default:
				item.from.followed = followers[j] > 0
				results = append(results, nil)
			}
		}
	}
	return results
}

// split divides a batch among scripts. In a Cluster each stream has its own, since a script's keys must share a slot.
func (a *appender) split(batch []addition) (parts [][]addition) {
	first := 0
	events := 0
	for i, item := range batch {
		events += len(item.events)
		if a.server.cluster != nil || events >= scriptEvents || i == len(batch)-1 {
			parts = append(parts, batch[first:i+1])
			first = i + 1
			events = 0
		}
	}
	return parts
}

func (a *appender) appendCall(batch []addition) scriptCall {
	keys := make([]string, 2*len(batch))
	argCount := 1
	for _, item := range batch {
		argCount += 5 + len(item.events)
	}
	args := make([]any, 0, argCount)
	args = append(args, a.server.publishCommand())
	for i, item := range batch {
		names := &item.from.names
		keys[i] = names.events
		keys[len(batch)+i] = names.lease
		sendEvents := item.from.followed && fitsInMessage(item.events)
		args = append(args, &names.changed, &item.from.timeToLive, sendEvents, len(item.events), item.after)
		for _, event := range item.events {
			args = append(args, event)
		}
	}
	return scriptCall{appendScript, keys, args}
}

// fitsInMessage reports whether readers elsewhere are sent these events, or must fetch them.
func fitsInMessage(events [][]byte) bool {
	if len(events) > tailEvents || sizeOf(events) > tailBytes {
		return false
	}
	return !slices.ContainsFunc(events, func(e []byte) bool { return bytes.IndexByte(e, separator) >= 0 })
}

// signal wakes the receiver of c, which has a buffer of one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
