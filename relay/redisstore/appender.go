package redisstore

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// A batch is closed at this many streams or bytes, so that one script does not hold Redis up.
const (
	batchStreams = 256
	batchSize    = 1 << 20
)

var errClosed = errors.New("the store is closed")

// An appender stores the events of all of a process's streams. Those that come
// during one trip to Redis share the next, so the cost of an event falls as the
// load rises, and an event on its own waits for nothing.
type appender struct {
	client  *redis.Client
	queue   chan *addition
	ctx     context.Context
	cancel  context.CancelFunc
	working sync.WaitGroup
}

type addition struct {
	producer *producer
	had      int64
	events   [][]byte
	done     chan error
}

func newAppender(client *redis.Client) *appender {
	a := &appender{client: client, queue: make(chan *addition)}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	a.working.Go(a.work)
	return a
}

func (a *appender) close() {
	a.cancel()
	a.working.Wait()
}

func (a *appender) add(p *producer, had int64, events [][]byte) error {
	item := &addition{p, had, events, make(chan error, 1)}
	select {
	case a.queue <- item:
		return <-item.done
	case <-a.ctx.Done():
		return errClosed
	}
}

func (a *appender) work() {
	for {
		select {
		case first := <-a.queue:
			a.store(a.gather(first))
		case <-a.ctx.Done():
			return
		}
	}
}

func (a *appender) gather(item *addition) (batch []*addition) {
	for size := 0; ; {
		batch = append(batch, item)
		for _, e := range item.events {
			size += len(e)
		}
		if len(batch) == batchStreams || size >= batchSize {
			return batch
		}
		select {
		case item = <-a.queue:
		default:
			return batch
		}
	}
}

func (a *appender) store(batch []*addition) {
	keys, args := make([]string, 0, 2*len(batch)), make([]any, 0, 5*len(batch))
	for _, item := range batch {
		p := item.producer
		keys = append(keys, p.names.events, p.names.lease)
		args = append(args, p.names.changed, (p.backend.lease + p.run.Keep).Milliseconds(), item.had, len(item.events))
		for _, e := range item.events {
			args = append(args, e)
		}
	}
	stored, err := appendScript.Run(a.ctx, a.client, keys, args...).Int64Slice()
	for i, item := range batch {
		if err == nil && stored[i] == 0 {
			item.done <- store.ErrEnded
		} else {
			item.done <- translate(err, store.ErrEnded)
		}
	}
}
