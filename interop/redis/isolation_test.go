package redis

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
	"github.com/stitch/stitch/relay/redisstore"
)

// beside runs small streams, each with a reader on the other instance, while trouble
// lasts. They must all be whole, and none may stand still for half of that time.
func beside(t *testing.T, here, there store.Backend, runs []store.Run, trouble func()) {
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	pauses := make([]time.Duration, len(runs))
	for i, run := range runs {
		p := storetest.Open(t, here, run)
		reader := storetest.Watch(t, there, run.ID)
		running.Go(func() {
			for count := int64(0); ctx.Err() == nil; count++ {
				began := time.Now()
				err := p.Append(storetest.Events("data: small\n"))
				for page := (store.Page{}); err == nil && len(page.Events) == 0 && page.State == store.Running; {
					<-reader.Changed
					page, err = reader.Read(t.Context(), count)
				}
				pauses[i] = max(pauses[i], time.Since(began))
				if err == nil {
					_, err = p.Renew(t.Context())
				}
				if !assert.NoError(t, err) {
					return
				}
				time.Sleep(50 * time.Millisecond)
			}
			assert.NoError(t, p.Finish(t.Context(), true))
		})
	}
	began := time.Now()
	defer func() {
		stop()
		running.Wait()
		t.Log("the longest pause of each small stream:", pauses)
		for _, pause := range pauses {
			assert.Less(t, pause, time.Since(began)/2)
		}
	}()
	trouble()
}

func TestOneStreamsTroubleIsItsOwn(t *testing.T) {
	together(t, map[string]func(*testing.T){"a slot in mid-migration": testMigratingSlot, "a large event on a slow link": testSlowLink})
}

func testMigratingSlot(t *testing.T) {
	cluster, ctx := dbtest.StartCluster(t), t.Context()
	masters := cluster.Masters()
	from, to := masters[0].Client(t), masters[1].Client(t)
	var runs []store.Run // all on the first master, each in a slot of its own
	slots := map[int64]bool{}
	for len(runs) < 11 {
		run := storetest.NewRun()
		if slot := from.ClusterKeySlot(ctx, run.ID).Val(); slot < 16384/3 && !slots[slot] {
			slots[slot] = true
			runs = append(runs, run)
		}
	}
	here, there := store.Unseal(onCluster(cluster)(t)), store.Unseal(onCluster(cluster)(t))
	moving, slot := runs[0], from.ClusterKeySlot(ctx, runs[0].ID).Val()
	p := storetest.Open(t, here, moving)
	require.NoError(t, p.Append(storetest.Events("before")))
	require.Eventually(t, func() bool { return here.Stats().Bytes == 0 }, time.Minute, time.Millisecond)

	beside(t, here, there, runs[1:], func() {
		toID := to.ClusterMyID(ctx).Val()
		host, port, _ := net.SplitHostPort(masters[1].Addr)
		require.NoError(t, to.Do(ctx, "cluster", "setslot", slot, "importing", from.ClusterMyID(ctx).Val()).Err())
		require.NoError(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())
		require.NoError(t, from.Migrate(ctx, host, port, "stitch:stream:{"+moving.ID+"}:events", 0, outage).Err())
		require.NoError(t, p.Append(storetest.Events("while its keys are apart")))
		time.Sleep(8 * time.Second)
		assert.Positive(t, here.Stats().Failures, "the stream was in trouble")
		for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
			require.NoError(t, from.Migrate(ctx, host, port, key, 0, outage).Err())
		}
		for _, node := range []*redis.Client{to, from, masters[2].Client(t)} {
			require.NoError(t, node.Do(ctx, "cluster", "setslot", slot, "node", toID).Err())
		}
		require.NoError(t, p.Finish(ctx, true))
	})
}

// A slowLink is shared by all of a client's connections, and carries 50 Mbit/s in all.
type slowLink struct {
	mu      sync.Mutex
	free    time.Time
	carried atomic.Int64
}

func (l *slowLink) carry(size int) {
	l.carried.Add(int64(size))
	l.mu.Lock()
	l.free = time.Now().Add(max(time.Until(l.free), 0) + time.Duration(size)*8*time.Second/50e6)
	arrives := l.free
	l.mu.Unlock()
	time.Sleep(time.Until(arrives))
}

type slowConn struct {
	net.Conn
	link *slowLink
}

const packet = 64 << 10

func (c slowConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = c.Conn.Write(p[written:min(written+packet, len(p))])
		c.link.carry(n)
		written += n
	}
	return written, err
}

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), packet)])
	c.link.carry(n)
	return n, err
}

func testSlowLink(t *testing.T) {
	server := dbtest.StartRedis(t)
	var links [2]slowLink
	var instances [2]store.Backend
	for i := range links {
		client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: 3 * time.Second, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return slowConn{conn, &links[i]}, err
		}})
		t.Cleanup(func() { client.Close() })
		instances[i] = store.Unseal(closing(t, redisstore.New(client, redisstore.Options{})))
	}
	var runs []store.Run
	for range 10 {
		runs = append(runs, storetest.NewRun())
	}
	beside(t, instances[0], instances[1], runs, func() {
		run, event := storetest.NewRun(), bytes.Repeat([]byte("x"), 30e6)
		p := storetest.Open(t, instances[0], run)
		require.NoError(t, p.Append([][]byte{event}))
		require.NoError(t, p.Finish(t.Context(), true))
		page := storetest.Watch(t, instances[1], run.ID).Page(t, 0)
		assert.True(t, len(page.Events) == 1 && bytes.Equal(event, page.Events[0]))
	})
	for i := range links {
		assert.InDelta(t, 30e6, links[i].carried.Load(), 10e6, "it crossed each link once")
	}
}
