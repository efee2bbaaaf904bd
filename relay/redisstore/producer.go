package redisstore

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// A producer keeps its last events for readers in this process, which saves a
// reader that keeps up a trip to Redis for each: this many, within this size.
const (
	recentEvents = 32
	recentSize   = 32 << 10
)

type producer struct {
	backend *backend
	run     store.Run
	names   names
	keys    []string
	stopped <-chan struct{}
	release func()

	mu       sync.Mutex
	count    int64
	last     [][]byte // stored already; the newest is event number count
	lastSize int
	read     time.Time // when a reader here was last served
}

func (p *producer) call(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	common := []any{p.run.ID, p.names.changed, p.backend.lease.Milliseconds(), max(p.run.Keep.Milliseconds(), 1)}
	return script.Run(ctx, p.backend.client, p.keys, append(common, args...)...)
}

func (p *producer) wake() { p.backend.signals.hub.Wake(p.names.changed) }

func (p *producer) stored() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.count
}

func (p *producer) Open(ctx context.Context, header http.Header) error {
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	defer p.wake()
	return translate(p.call(ctx, openScript, encoded).Err(), store.ErrEnded)
}

func (p *producer) Append(events [][]byte) error {
	if err := p.backend.appends.add(p, p.stored(), events); err != nil {
		return err
	}
	defer p.wake()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.count += int64(len(events))
	for _, e := range events {
		p.last, p.lastSize = append(p.last, e), p.lastSize+len(e)
		for len(p.last) > recentEvents || p.lastSize > recentSize {
			p.lastSize -= len(p.last[0])
			p.last[0], p.last = nil, p.last[1:]
		}
	}
	return nil
}

// recent serves a reader from memory, if it is near the end.
func (p *producer) recent(after int64) (store.Page, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A reader may be ahead of count, having seen in Redis what Append is yet to hear of.
	missing := p.count - after
	if missing < 0 || missing > int64(len(p.last)) {
		return store.Page{}, false
	}
	p.read = time.Now()
	events := slices.Clone(p.last[len(p.last)-int(missing):])
	return store.Page{Progress: store.Progress{State: store.Running, Count: p.count}, Events: events}, true
}

func (p *producer) Renew(ctx context.Context) (time.Duration, error) {
	unread, err := p.call(ctx, renewScript, p.stored()).Int64()
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(time.Duration(unread)*time.Millisecond, time.Since(p.read)), translate(err, store.ErrEnded)
}

func (p *producer) Stopped() <-chan struct{} { return p.stopped }

func (p *producer) Finish(ctx context.Context, complete bool) error {
	count := int64(-1)
	if complete {
		count = p.stored()
	}
	err := p.call(ctx, finishScript, count).Err()
	p.backend.producers.Delete(p.run.ID)
	p.release()
	p.wake()
	return translate(err, store.ErrEnded)
}
