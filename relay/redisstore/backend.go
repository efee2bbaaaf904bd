package redisstore

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// closeWait is how long close waits for the ends of runs to be stored, and again for its goroutines.
const closeWait = 250 * time.Millisecond

// backend is the store.Backend. The way of an event through it is:
//
//	producer → outbox → appender → Redis → localStream, for readers in this process
//	                                     → subscriber → follower, for readers in another
type backend struct {
	server     *server
	layout     layout
	lease      time.Duration
	subscriber *subscriber
	sources    *sources
	pending    atomic.Int64 // bytes of events that are not stored yet

	cancel  context.CancelFunc // ends server.open
	workers sync.WaitGroup
	keepers atomic.Int64

	mu        sync.Mutex
	appenders map[*redis.Client]*appender // by master, so that a shard that is down holds up no other
}

func newBackend(client redis.UniversalClient, prefix string, lease time.Duration) *backend {
	b := &backend{server: &server{client: client}, lease: lease, appenders: map[*redis.Client]*appender{}}
	b.server.cluster, _ = client.(*redis.ClusterClient)
	b.server.open, b.cancel = context.WithCancel(context.Background())
	b.layout = layout{prefix: prefix, tagged: b.server.cluster != nil}
	b.subscriber = newSubscriber(b.server, &b.workers)
	b.sources = &sources{subscriber: b.subscriber, produced: map[string]*producer{}, watched: map[string]*watchedStream{}}
	return b
}

func (b *backend) close() {
	for deadline := time.Now().Add(closeWait); b.keepers.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	b.mu.Lock()
	b.cancel()
	b.mu.Unlock()
	done := make(chan struct{})
	go func() {
		b.workers.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(closeWait): // one is inside go-redis, until its timeout
	}
}

func (b *backend) stream(id string) remoteStream { return remoteStream{b.server, b.layout.stream(id)} }

func (b *backend) appenderFor(ctx context.Context, key string) (*appender, error) {
	master, err := retry(ctx, b.server, func(ctx context.Context) (*redis.Client, error) { return b.server.master(ctx, key) })
	if err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.server.open.Err() != nil {
		return nil, errClosed
	}
	if b.appenders[master] == nil {
		b.appenders[master] = &appender{server: b.server, pending: &b.pending, work: make(chan struct{}, 1), pacer: newPacer()}
		b.workers.Go(b.appenders[master].run)
	}
	return b.appenders[master], nil
}

func (b *backend) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	claims := claims{b.server, b.layout, run, b.lease}
	var previous holder
	if run.Key != "" {
		var err error
		previous, err = claims.findHolder(ctx)
		if err != nil {
			return nil, "", err
		}
		if previous.live {
			return nil, previous.id, nil
		}
	}
	if b.pending.Load() > maxPending {
		return nil, "", store.ErrFull
	}
	stream := b.stream(run.ID)
	appender, err := b.appenderFor(ctx, stream.names.meta)
	if err != nil {
		return nil, "", err
	}

	p := newProducer(newLocalStream(stream, run, b.sources.waker(run.ID)), appender, b.lease)
	b.sources.addProducer(p) // before anyone can find its id
	takenBy := ""
	err = p.create(ctx)
	if err == nil {
		takenBy, err = claims.take(ctx, previous)
	}
	if err == nil && takenBy == "" {
		b.subscriber.add(stream.names.stop, p)
		b.keep(p, claims)
		return p, "", nil
	}

	if ctx.Err() != nil {
		p.fail(errBeginFailed)
	}
	p.releasing.ask()
	b.keep(p, claims)
	_ = p.Finish(ctx, false) // at worst what it took lapses
	return nil, takenBy, err
}

// keep starts a run's keeper.
func (b *backend) keep(p *producer, claims claims) {
	k := keeper{p, claims, b.server.open}
	b.keepers.Add(1)
	go func() {
		defer b.keepers.Add(-1)
		err := k.keepRun()
		p.fail(store.ErrEnded)
		p.leaseTimer.Stop()
		b.subscriber.remove(p.stream.names.stop)
		b.sources.removeProducer(p)
		p.finishing.answer(err)
		if p.run.Name != "" {
			p.releasing.answer(k.keepName())
		}
	}()
}

func (b *backend) FindKey(ctx context.Context, key string) (string, error) {
	return findID(ctx, b.server, findKeyScript, b.layout.key(key))
}

func (b *backend) FindName(ctx context.Context, name string) (string, error) {
	return findID(ctx, b.server, findNameScript, b.layout.name(name))
}

func (b *backend) RunsNamed(ctx context.Context, name string) ([]string, error) {
	return b.server.run(ctx, runsNamedScript, []string{b.layout.name(name)})
}

func (b *backend) NoteResume(id string) {
	go func() { _, _ = b.stream(id).run(b.server.open, resumeScript) }() // the count may miss some
}

func (b *backend) Describe(ctx context.Context, id string) (store.Info, error) {
	if p := b.sources.producer(id); p != nil {
		return p.local.describe(ctx)
	}
	return b.stream(id).describe(ctx)
}

func (b *backend) Read(ctx context.Context, id string, after int64) (store.Page, error) {
	if source := b.sources.source(id); source != nil {
		return source.read(ctx, after)
	}
	return b.stream(id).read(ctx, after)
}

func (b *backend) Watch(id string) (<-chan struct{}, func()) {
	return b.sources.watch(id, b.stream(id))
}

func (b *backend) NoteReader(id string) {
	if p := b.sources.producer(id); p != nil {
		p.local.noteReader()
		return
	}
	go func() {
		ctx, cancel := context.WithTimeout(b.server.open, store.RenewEvery)
		defer cancel()
		_ = b.stream(id).noteReader(ctx) // a producer does not count the time that Redis is down
	}()
}

func (b *backend) Stop(ctx context.Context, id string) error {
	stream := b.stream(id)
	reply, err := stream.runAndPublish(ctx, stopScript, stream.names.stop)
	if errors.Is(err, store.ErrGone) {
		return nil
	}
	if p := b.sources.producer(id); p != nil && err == nil {
		p.received(reply[0])
	}
	return err
}

func (b *backend) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, store.Patience)
	defer cancel()
	_, err := once(ctx, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, b.server.eachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return master.Ping(ctx).Err() })
	})
	return err
}

func (b *backend) Stats() store.Stats {
	return store.Stats{Bytes: b.pending.Load(), Limit: maxPending, Failures: b.server.failures.Load()}
}
