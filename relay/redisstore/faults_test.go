package redisstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

const patience = 10 * time.Second

// A faultyConn asks fault what to do with each write.
type faultyConn struct {
	net.Conn
	fault     func(written []byte) fault
	loseReply atomic.Bool
}

type fault int

const (
	noFault fault = iota
	failWrite
	loseReply
)

func (c *faultyConn) Write(p []byte) (int, error) {
	switch c.fault(p) {
	case failWrite:
		return 0, io.ErrClosedPipe
	case loseReply:
		c.loseReply.Store(true)
	}
	return c.Conn.Write(p)
}

func (c *faultyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.loseReply.Load() {
		c.Close()
		return 0, io.ErrClosedPipe
	}
	return n, err
}

func faultyInstance(t *testing.T, server *dbtest.Redis, fault func([]byte) fault) store.Backend {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &faultyConn{Conn: conn, fault: fault}, err
	}})
	t.Cleanup(func() { client.Close() })
	return instanceOn(t, client)
}

func TestEveryCallMayLoseItsReply(t *testing.T) {
	t.Parallel()
	var seen sync.Map
	clock := regexp.MustCompile(`\d{13}`)
	firstTime := func(written []byte) fault {
		if _, again := seen.LoadOrStore(clock.ReplaceAllString(string(written), ""), true); again || !bytes.Contains(written, []byte("eval")) {
			return noFault
		}
		return loseReply
	}
	server := dbtest.StartRedis(t)
	storetest.Run(t, faultyInstance(t, server, firstTime), faultyInstance(t, server, firstTime))
}

func TestALostSubscribeIsSentAgain(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	run := storetest.NewRun()
	var lost atomic.Bool
	b := faultyInstance(t, server, func(written []byte) fault {
		if bytes.Contains(written, []byte("subscribe")) && bytes.Contains(written, []byte(run.ID)) && !lost.Swap(true) {
			return failWrite
		}
		return noFault
	})
	storetest.Open(t, instance(t, server), run)
	storetest.Watch(t, b, run.ID)
	awaitSubscriber(t, server, "stitch:stream:"+run.ID+":changed")
	assert.True(t, lost.Load())
}

func awaitSubscriber(t *testing.T, server *dbtest.Redis, channel string) {
	admin := server.Client(t)
	require.Eventually(t, func() bool { return admin.PubSubNumSub(t.Context(), channel).Val()[channel] == 1 }, patience, 5*time.Millisecond)
}

// refusal returns the error of a call that must get no answer.
func refusal[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, item In) error {
	return method(t.Context(), []In{item}, func(_ int, out Out, err error) { t.Errorf("%T was answered: %v, %v", item, out, err) })
}

func TestAFormerMasterIsNotBelieved(t *testing.T) {
	t.Parallel()
	admin := dbtest.StartRedis(t).Client(t)
	host, port, _ := net.SplitHostPort(program.FreeAddr(t))
	require.NoError(t, admin.Do(t.Context(), "replicaof", host, port).Err())
	client := redis.NewClient(&redis.Options{Addr: admin.Options().Addr, MaxRetries: -1})
	defer client.Close()
	d := newDriver(serverOf(client), "stitch:")
	run := &driver.Run{Run: storetest.NewRun(), Token: "token", Lease: time.Minute}
	run.Key, run.Name = "key", "name"
	entries := []driver.Entry{{End: 2, Data: []byte("b")}}
	for i, err := range []error{
		d.Ping(t.Context()),
		refusal(t, d.Begin, run),
		refusal(t, d.Open, driver.Opening{Run: run}),
		refusal(t, d.Append, driver.Addition{Run: run, Entries: entries}),
		refusal(t, d.Append, driver.Addition{Run: run, After: 1, Entries: entries}),
		refusal(t, d.Append, driver.Addition{Run: run, Format: driver.Bytes, After: 1, Entries: entries}),
		refusal(t, d.Renew, driver.Renewal{Run: run}),
		refusal(t, d.Finish, driver.Ending{Run: run}),
		refusal(t, d.Finish, driver.Ending{Run: run, Undo: true}),
		refusal(t, d.Release, driver.Release{Run: run}),
		refusal(t, d.Stop, drivertest.IDOf(run)),
		refusal(t, d.Claim, drivertest.IDOf(run)),
		refusal(t, d.Read, driver.Query{ID: run.ID}),
		refusal(t, d.Find, driver.Lookup{Kind: driver.FindKey}),
		refusal(t, d.Find, driver.Lookup{Kind: driver.FindName}),
		refusal(t, d.Find, driver.Lookup{Kind: driver.RunsNamed}),
	} {
		assert.ErrorContains(t, err, "READONLY", "call %d", i)
	}
}

func TestAnEvictedStreamKeepsItsKey(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	b, run := instance(t, server), storetest.NewRun()
	run.Key = "key"
	require.NoError(t, storetest.Open(t, b, run).Finish(t.Context(), true))
	require.NoError(t, server.Client(t).Del(t.Context(), "stitch:stream:"+run.ID).Err())
	run.ID = rand.Text()
	_, _, err := b.Begin(t.Context(), run)
	assert.ErrorIs(t, err, store.ErrGone)
}

func TestANearlyFullRedisRefusesStreamsAndEndsNone(t *testing.T) {
	t.Parallel()
	b := instance(t, dbtest.StartRedis(t, "--maxmemory", "8mb"))
	refused := 0
	for range 150 {
		p, _, err := b.Begin(t.Context(), storetest.NewRun())
		if errors.Is(err, store.ErrFull) {
			refused++
			continue
		}
		require.NoError(t, err)
		require.NoError(t, p.Open(t.Context(), storetest.Header))
		for range 100 {
			require.NoError(t, p.Append(storetest.Events(strings.Repeat("x", 1000))))
		}
		require.NoError(t, p.Finish(t.Context(), true))
	}
	assert.InDelta(t, 110, refused, 20)
}

func TestTheLargestStreamFailsFirst(t *testing.T) {
	t.Parallel()
	b := instance(t, dbtest.StartRedis(t, "--maxmemory", "16mb"))
	small, large := storetest.Open(t, b, storetest.NewRun()), storetest.Open(t, b, storetest.NewRun())
	var err error
	for err == nil {
		err = large.Append(storetest.Events(strings.Repeat("x", 3000)))
	}
	require.ErrorIs(t, err, store.ErrFull)
	require.NoError(t, small.Append(storetest.Events("a")))
	assert.NoError(t, small.Finish(t.Context(), true))
}
