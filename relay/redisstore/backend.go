package redisstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/internal/store"
)

// formatVersion is stored with every stream.
const formatVersion = "1"

type backend struct {
	client *redis.Client
	prefix string
	lease  time.Duration

	signals *signals
	appends *appender
	// producers are this process's, by stream id. Their readers are served from memory.
	producers sync.Map
}

func newBackend(client *redis.Client, prefix string, lease time.Duration) *backend {
	return &backend{client: client, prefix: prefix, lease: lease, signals: newSignals(client), appends: newAppender(client)}
}

func (b *backend) close() error {
	b.appends.close()
	return b.signals.close()
}

// names are the keys and channels of one stream.
type names struct{ meta, events, lease, changed, stop string }

func (b *backend) names(id string) names {
	base := b.prefix + "stream:" + id
	return names{base, base + ":events", base + ":lease", base + ":changed", base + ":stop"}
}

func (n names) keys() []string { return []string{n.meta, n.events, n.lease} }

func (b *backend) local(id string) *producer {
	value, _ := b.producers.Load(id)
	p, _ := value.(*producer)
	return p
}

func (b *backend) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	p := &producer{backend: b, run: run, names: b.names(run.ID), read: time.Now()}
	p.settled.L = &p.mu
	p.keys = append(p.names.keys(), b.prefix+"owner:"+run.Owner)
	if run.Key != "" {
		p.keys = append(p.keys, b.prefix+"key:"+run.Key)
	}
	holder, err := p.call(ctx, beginScript, b.prefix+"stream:", formatVersion, run.Owner, run.Request, run.MaxPerOwner, run.Bare, run.Grace).Text()
	switch {
	case err != nil:
		return nil, "", translate(err, store.ErrOwnerLimit)
	case holder != run.ID:
		return nil, holder, nil
	}
	if run.Name != "" {
		if err := b.client.Set(ctx, b.prefix+"name:"+run.Name, run.ID, b.lease).Err(); err != nil {
			return nil, "", translate(err, nil)
		}
	}
	p.stopped, p.release = b.signals.watch(p.names.stop)
	b.producers.Store(run.ID, p)
	return p, "", nil
}

func (b *backend) FindKey(ctx context.Context, key string) (string, error) {
	id, err := b.client.Get(ctx, b.prefix+"key:"+key).Result()
	return id, translate(err, store.ErrGone)
}

func (b *backend) FindName(ctx context.Context, name string) (string, error) {
	id, err := b.client.Get(ctx, b.prefix+"name:"+name).Result()
	return id, translate(err, store.ErrGone)
}

func (b *backend) NoteReader(id string) { _, _ = b.Read(context.Background(), id, 1<<52) }

func (b *backend) Ping(ctx context.Context) error { return b.client.Ping(ctx).Err() }

func (b *backend) Stats() store.Stats { return store.Stats{Limit: 64 << 20} }

func (b *backend) Describe(ctx context.Context, id string) (store.Info, error) {
	reply, err := describeScript.Run(ctx, b.client, b.names(id).keys()).StringSlice()
	if err != nil {
		return store.Info{}, translate(err, store.ErrGone)
	}
	var info store.Info
	if info.Progress, reply, err = progress(reply); err != nil {
		return info, err
	}
	info.Bare = reply[3] != ""
	if info.Owner, info.Request = reply[0], reply[1]; reply[2] != "" {
		err = json.Unmarshal([]byte(reply[2]), &info.Header)
	}
	return info, err
}

func (b *backend) Read(ctx context.Context, id string, after int64) (page store.Page, err error) {
	if p := b.local(id); p != nil && !p.run.Grace {
		if page, ok := p.recent(after); ok {
			return page, nil
		}
	}
	// A script would copy each event through Lua, at several times the cost. The
	// state is read first, so the events that it counts are there for XRANGE.
	n, from, pipe := b.names(id), fmt.Sprint("0-", after+1), b.client.Pipeline()
	status, entries := readScript.EvalSha(ctx, pipe, n.keys()), pipe.XRangeN(ctx, n.events, from, "+", store.PageEvents)
	if _, err = pipe.Exec(ctx); redis.HasErrorPrefix(err, "NOSCRIPT") {
		status, entries = readScript.Eval(ctx, b.client, n.keys()), b.client.XRangeN(ctx, n.events, from, "+", store.PageEvents)
	}
	reply, err := status.StringSlice()
	if err = cmp.Or(err, entries.Err()); err != nil {
		return page, translate(err, store.ErrGone)
	}
	page.Progress, _, err = progress(reply)
	for _, entry := range entries.Val() {
		if event, ok := entry.Values["e"].(string); ok && after+int64(len(page.Events)) < page.Count {
			page.Events = append(page.Events, []byte(event))
		}
	}
	page.Events = store.FirstPage(page.Events)
	return page, err
}

func (b *backend) Watch(id string) (<-chan struct{}, func()) {
	if p := b.local(id); p != nil && !p.run.Grace {
		return b.signals.hub.Watch(p.names.changed) // the producer wakes it, with no detour
	}
	return b.signals.watch(b.names(id).changed)
}

func (b *backend) Stop(ctx context.Context, id string) error {
	n := b.names(id)
	return stopScript.Run(ctx, b.client, n.keys(), n.changed, n.stop).Err()
}

// progress takes the version, state and count off the front of a reply.
func progress(reply []string) (p store.Progress, rest []string, err error) {
	if reply[0] != formatVersion {
		return p, nil, fmt.Errorf("the stream is stored in format %q, and this release reads %q", reply[0], formatVersion)
	}
	switch reply[1] {
	case "running":
		p.State = store.Running
	case "complete":
		p.State = store.Complete
	default:
		p.State = store.Partial
	}
	p.Count, err = strconv.ParseInt(reply[2], 10, 64)
	p.Stopped = reply[3] != ""
	return p, reply[4:], err
}

// translate gives an error its meaning. A script says no by returning nil.
func translate(err, no error) error {
	switch {
	case errors.Is(err, redis.Nil):
		return no
	case redis.IsOOMError(err):
		return store.ErrFull
	}
	return err
}
