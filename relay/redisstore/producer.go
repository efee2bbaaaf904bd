package redisstore

import (
	"cmp"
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
	recentEvents = 64
	recentSize   = 32 << 10
)

// mostPending is how many bytes may wait for Redis before a handler must too.
const mostPending = 64 << 10

type producer struct {
	backend *backend
	run     store.Run
	names   names
	keys    []string
	stopped <-chan struct{}
	release func()

	mu          sync.Mutex
	settled     sync.Cond
	pending     [][]byte
	pendingSize int
	busy        bool     // it is in the appender's queue, or in its batch
	err         error    // why an addition failed
	count       int64    // events stored
	last        [][]byte // stored already; the newest is event number count
	lastSize    int
	read        time.Time // when a reader here was last served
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
	return p.orStopped(ctx, translate(p.call(ctx, openScript, encoded).Err(), store.ErrEnded))
}

// Append does not wait for Redis. A handler that did would get one event stored
// for each trip, and under load would fall behind for good.
func (p *producer) Append(events [][]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err == nil && p.pendingSize > mostPending {
		p.settled.Wait()
	}
	if p.err == nil {
		p.pending, p.pendingSize = append(p.pending, events...), p.pendingSize+sizeOf(events)
		p.schedule()
	}
	return p.err
}

// schedule is called with the lock held.
func (p *producer) schedule() {
	if !p.busy && p.err == nil && len(p.pending) > 0 {
		p.err = p.backend.appends.enqueue(p)
		p.busy = p.err == nil
	}
}

func (p *producer) takePending() addition {
	p.mu.Lock()
	defer p.mu.Unlock()
	item := addition{p, p.count, p.pending}
	p.pending, p.pendingSize = nil, 0
	return item
}

// settle takes Redis's answer to an addition. After a failure nothing more is stored, so there is no gap.
func (p *producer) settle(events [][]byte, err error) {
	defer p.wake()
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.settled.Broadcast()
	if p.busy, p.err = false, err; err != nil {
		p.backend.signals.hub.Wake(p.names.stop)
		return
	}
	p.count += int64(len(events))
	p.last, p.lastSize = append(p.last, events...), p.lastSize+sizeOf(events)
	for len(p.last) > recentEvents || p.lastSize > recentSize {
		p.lastSize -= len(p.last[0])
		p.last[0], p.last = nil, p.last[1:]
	}
	p.schedule()
}

// drain waits until all that was appended is stored, or has failed.
func (p *producer) drain() (count int64, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.busy {
		p.settled.Wait()
	}
	return p.count, p.err
}

// recent serves a reader from memory, if it is near the end.
func (p *producer) recent(after int64) (store.Page, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A reader may be ahead of count, having seen in Redis what settle is yet to hear of.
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
	p.holdName(ctx, p.backend.lease)
	err = p.orStopped(ctx, err)
	p.mu.Lock()
	defer p.mu.Unlock()
	return min(time.Duration(unread)*time.Millisecond, time.Since(p.read)), cmp.Or(translate(err, store.ErrEnded), p.err)
}

func (p *producer) orStopped(ctx context.Context, err error) error {
	if p.backend.client.HExists(ctx, p.names.meta, "stopped").Val() {
		return store.ErrStopped
	}
	return err
}

func (p *producer) holdName(ctx context.Context, d time.Duration) error {
	if p.run.Name == "" {
		return nil
	}
	return nameScript.Run(ctx, p.backend.client, []string{p.backend.prefix + "name:" + p.run.Name}, p.run.ID, d.Milliseconds()).Err()
}

func (p *producer) Release(ctx context.Context) error { return p.holdName(ctx, 0) }

func (p *producer) Stopped() <-chan struct{} { return p.stopped }

func (p *producer) Finish(ctx context.Context, complete bool) error {
	count, failed := p.drain()
	if !complete || failed != nil {
		count = -1
	}
	stopped := p.orStopped(ctx, nil)
	err := p.call(ctx, finishScript, count).Err()
	if err != nil && stopped != nil {
		failed = stopped
	}
	p.backend.producers.Delete(p.run.ID)
	p.release()
	p.wake()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = store.ErrEnded
	return cmp.Or(failed, translate(err, store.ErrEnded))
}
