package redisstore

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// A batch is closed at this many events or bytes, so that one script does not hold Redis up.
const (
	batchEvents = 4096
	batchSize   = 1 << 20
)

var errClosed = errors.New("the store is closed")

// An appender stores the events of all of a process's streams. Those that come
// during one trip to Redis share the next, so the cost of an event falls as the
// load rises, and an event on its own waits for nothing.
type appender struct {
	client  *redis.Client
	work    chan struct{}
	working sync.WaitGroup

	mu     sync.Mutex
	queue  []*producer // with events to store; each at most once
	closed bool
}

// An addition is one stream's share of a batch.
type addition struct {
	producer *producer
	had      int64
	events   [][]byte
}

func newAppender(client *redis.Client) *appender {
	a := &appender{client: client, work: make(chan struct{}, 1)}
	a.working.Go(func() {
		for range a.work {
			for batch := a.gather(); batch != nil; batch = a.gather() {
				a.store(batch)
			}
		}
	})
	return a
}

func (a *appender) close() {
	a.mu.Lock()
	if !a.closed {
		a.closed = true
		close(a.work)
	}
	a.mu.Unlock()
	a.working.Wait()
}

func (a *appender) enqueue(p *producer) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.closed {
		return errClosed
	}
	a.queue = append(a.queue, p)
	select {
	case a.work <- struct{}{}:
	default:
	}
	return nil
}

func (a *appender) dequeue() (p *producer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queue) > 0 {
		p, a.queue[0], a.queue = a.queue[0], nil, a.queue[1:]
	}
	return p
}

func (a *appender) gather() (batch []addition) {
	for events, size := 0, 0; events < batchEvents && size < batchSize; {
		p := a.dequeue()
		if p == nil {
			break
		}
		item := p.takePending()
		batch, events, size = append(batch, item), events+len(item.events), size+sizeOf(item.events)
	}
	return batch
}

func (a *appender) store(batch []addition) {
	stored, err := a.send(batch)
	for i, item := range batch {
		if err == nil && stored[i] == 0 {
			item.producer.settle(item.events, store.ErrEnded)
		} else {
			item.producer.settle(item.events, translate(err, store.ErrEnded))
		}
	}
}

// send is bounded by the client's own timeouts.
func (a *appender) send(batch []addition) ([]int64, error) {
	keys, args := make([]string, 0, 2*len(batch)), make([]any, 0, 5*len(batch))
	for _, item := range batch {
		p := item.producer
		keys = append(keys, p.names.events, p.names.lease)
		args = append(args, p.names.changed, (p.backend.lease + p.run.Keep).Milliseconds(), item.had, len(item.events))
		for _, e := range item.events {
			args = append(args, e)
		}
	}
	return appendScript.Run(context.Background(), a.client, keys, args...).Int64Slice()
}

func sizeOf(events [][]byte) (size int) {
	for _, e := range events {
		size += len(e)
	}
	return size
}
