package redisstore

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/storetest"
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

func faultyInstance(t *testing.T, server *program.Redis, fault func([]byte) fault) *backend {
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return &faultyConn{Conn: conn, fault: fault}, err
	}})
	t.Cleanup(func() { client.Close() })
	return instanceOn(t, client, lease)
}

func TestEveryCallMayLoseItsReply(t *testing.T) {
	var seen sync.Map
	firstTime := func(written []byte) fault {
		if _, again := seen.LoadOrStore(string(written), true); again || !bytes.Contains(written, []byte("eval")) {
			return noFault
		}
		return loseReply
	}
	server := program.StartRedis(t)
	storetest.Run(t, faultyInstance(t, server, firstTime), faultyInstance(t, server, firstTime))
}

func TestALostSubscribeIsSentAgain(t *testing.T) {
	server := program.StartRedis(t)
	run := storetest.NewRun()
	var lost atomic.Bool
	b := faultyInstance(t, server, func(written []byte) fault {
		if bytes.Contains(written, []byte("subscribe")) && bytes.Contains(written, []byte(run.ID)) && !lost.Swap(true) {
			return failWrite
		}
		return noFault
	})
	storetest.Open(t, instance(t, server, lease), run)
	_, release := b.Watch(run.ID)
	defer release()
	awaitSubscriber(t, server, b.layout.stream(run.ID).changed)
	assert.True(t, lost.Load())
}

func awaitSubscriber(t *testing.T, server *program.Redis, channel string) {
	admin := server.Client(t)
	require.Eventually(t, func() bool { return admin.PubSubNumSub(t.Context(), channel).Val()[channel] == 1 }, patience, 5*time.Millisecond)
}

func TestAReaderThatKeepsUpAsksRedisForNothing(t *testing.T) {
	server := program.StartRedis(t)
	a, b, run := instance(t, server, lease), instance(t, server, lease), storetest.NewRun()
	p := storetest.Open(t, a, run)
	for _, reader := range []*backend{a, b} {
		changed, release := reader.Watch(run.ID)
		defer release()
		if reader == b {
			<-changed // the subscription has taken effect
			require.NoError(t, add(p, "tells the producer that it is followed"))
			<-changed
		}
		after := p.(*producer).outbox.storedCount()
		_, err := reader.Read(t.Context(), run.ID, after)
		require.NoError(t, err)
		require.NoError(t, server.Client(t).ConfigResetStat(t.Context()).Err())

		for i := range int64(3 * tailEvents) {
			event := storetest.Events(strconv.FormatInt(i, 10))
			require.NoError(t, p.Append(event))
			for page := (store.Page{}); len(page.Events) == 0; {
				<-changed
				page, err = reader.Read(t.Context(), run.ID, after+i)
				require.NoError(t, err)
				require.Subset(t, event, page.Events)
			}
		}
		assert.NotContains(t, server.Client(t).Info(t.Context(), "commandstats").Val(), "xrange")
		require.Eventually(t, func() bool { return p.(*producer).outbox.storedCount() == after+3*tailEvents }, patience, time.Millisecond)
	}
}

func TestAPausedRedisHoldsNoCallPastItsDeadline(t *testing.T) {
	server := program.StartRedis(t)
	b, run := instance(t, server, lease), storetest.NewRun()
	run.Name = "name"
	p := storetest.Open(t, b, run)
	changed, release := b.Watch(run.ID)
	defer release()
	require.NoError(t, add(p, "stored"))
	defer server.Pause(t)()

	appended := make(chan error)
	go func() { appended <- p.Append(storetest.Events(strings.Repeat("x", maxPendingOfStream+1))) }()
	require.Eventually(t, func() bool { return b.Stats().Bytes > maxPendingOfStream }, patience, time.Millisecond)
	ignore := func(_ any, err error) error { return err }
	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { _, _, err := b.Begin(ctx, storetest.NewRun()); return err },
		func(ctx context.Context) error { return ignore(b.Describe(ctx, run.ID)) },
		func(ctx context.Context) error { return ignore(b.Read(ctx, "other", 0)) },
		func(ctx context.Context) error { return ignore(b.FindKey(ctx, "key")) },
		func(ctx context.Context) error { return ignore(b.FindName(ctx, "name")) },
		func(ctx context.Context) error { return b.Stop(ctx, "other") },
		b.Ping,
		func(ctx context.Context) error { return p.Finish(ctx, false) },
		p.Release,
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		assert.ErrorIs(t, call(ctx), context.DeadlineExceeded)
		cancel()
	}
	assert.ErrorIs(t, <-appended, store.ErrEnded)

	partial := store.Progress{State: store.Partial, Count: 1}
	storetest.Await(t, b, run.ID, changed, partial)
	info, err := b.Describe(t.Context(), run.ID)
	require.NoError(t, err)
	assert.Equal(t, store.Info{Progress: partial, Owner: run.Owner, Request: run.Request, Header: storetest.Header}, info)
}

func TestAFormerMasterIsNotBelieved(t *testing.T) {
	server := program.StartRedis(t)
	b, run := instance(t, server, lease), storetest.NewRun()
	run.Key, run.Name = "key", "name"
	p := storetest.Open(t, b, run).(*producer)
	require.NoError(t, add(p, "a"))

	admin := server.Client(t)
	host, port, _ := net.SplitHostPort(program.FreeAddr(t))
	require.NoError(t, admin.FlushAll(t.Context()).Err())
	require.NoError(t, admin.Do(t.Context(), "replicaof", host, port).Err())
	defer admin.Do(t.Context(), "replicaof", "no", "one")
	names := p.stream.names
	calls := []scriptCall{
		p.outbox.appender.appendCall([]addition{{p.outbox, 1, storetest.Events("b")}}),
		{findKeyScript, []string{b.layout.key(run.Key)}, nil},
		{keepKeyScript, []string{b.layout.key(run.Key)}, []any{run.ID, 0}},
		{findNameScript, []string{b.layout.name(run.Name)}, nil},
		{releaseNameScript, []string{b.layout.name(run.Name)}, []any{run.ID}},
	}
	for _, script := range []*redis.Script{describeScript, readScript, holderScript, stopScript, openScript, renewScript, finishScript} {
		calls = append(calls, scriptCall{script, names.keys(), []any{1, 1, 1}})
	}
	for i, c := range calls {
		err := c.script.Run(t.Context(), admin, c.keys, c.args...).Err()
		assert.ErrorContains(t, err, "READONLY", "call %d", i)
		assert.True(t, b.server.isOutage(err))
	}
}

func TestAKeyWhoseProducerDiedBeforeItsHeadersRunsNoMore(t *testing.T) {
	server := program.StartRedis(t)
	client := server.Client(t)
	a, b, run := instanceOn(t, client, time.Second), instance(t, server, lease), storetest.NewRun()
	run.Key = "key"
	_, _, err := a.Begin(t.Context(), run)
	require.NoError(t, err)
	require.NoError(t, client.Close())
	a.close()

	run.ID = rand.Text()
	require.Eventually(t, func() bool {
		p, _, err := b.Begin(t.Context(), run)
		return assert.Nil(t, p) && errors.Is(err, store.ErrGone)
	}, patience, 20*time.Millisecond)
}

func TestAnOutagePastTheLeaseEndsTheRun(t *testing.T) {
	server := program.StartRedis(t)
	b, run := instance(t, server, time.Second), storetest.NewRun()
	p := storetest.Open(t, b, run)
	changed, release := b.Watch(run.ID)
	defer release()
	server.Stop(syscall.SIGKILL)

	require.NoError(t, p.Append(storetest.Events("never stored")))
	_, err := p.Renew(t.Context())
	assert.ErrorIs(t, err, store.ErrEnded)
	storetest.Await(t, b, run.ID, changed, store.Progress{State: store.Partial})
	assert.Positive(t, b.Stats().Failures)
}

func TestABeginThatWasGivenUpLeavesItsKeyFree(t *testing.T) {
	server := program.StartRedis(t)
	run := storetest.NewRun()
	run.Key = rand.Text()
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	b := faultyInstance(t, server, func(written []byte) fault {
		if bytes.Contains(written, []byte(takeSlotScript.Hash())) {
			giveUp()
			return loseReply
		}
		return noFault
	})
	_, _, err := b.Begin(ctx, run)
	require.ErrorIs(t, err, context.Canceled)

	other := instance(t, server, lease)
	require.Eventually(t, func() bool {
		_, err := other.FindKey(t.Context(), run.Key)
		return errors.Is(err, store.ErrGone)
	}, patience, 5*time.Millisecond)
	run.ID = rand.Text()
	storetest.Open(t, other, run)
}

func TestANameLastsAsLongAsItsProcess(t *testing.T) {
	server := program.StartRedis(t)
	const shortLease = time.Second
	client := server.Client(t)
	a, b, run := instanceOn(t, client, shortLease), instance(t, server, lease), storetest.NewRun()
	run.Name = "name"
	require.NoError(t, storetest.Open(t, a, run).Finish(t.Context(), true))
	idle := func() bool {
		_, err := b.FindName(t.Context(), run.Name)
		return errors.Is(err, store.ErrGone)
	}
	require.Never(t, idle, shortLease*3/2, 50*time.Millisecond)
	require.NoError(t, client.Close())
	a.close()
	require.Eventually(t, idle, patience, 10*time.Millisecond)
}

func TestAnEvictedStreamKeepsItsKey(t *testing.T) {
	b, run := instance(t, program.StartRedis(t), lease), storetest.NewRun()
	run.Key = "key"
	require.NoError(t, storetest.Open(t, b, run).Finish(t.Context(), true))
	require.NoError(t, b.server.client.Del(t.Context(), b.layout.stream(run.ID).keys()...).Err())
	run.ID = rand.Text()
	_, _, err := b.Begin(t.Context(), run)
	assert.ErrorIs(t, err, store.ErrGone)
}

func TestANearlyFullRedisRefusesStreamsAndEndsNone(t *testing.T) {
	b := instance(t, program.StartRedis(t, "--maxmemory", "8mb"), lease)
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
	b := instance(t, program.StartRedis(t, "--maxmemory", "16mb"), lease)
	small, large := storetest.Open(t, b, storetest.NewRun()), storetest.Open(t, b, storetest.NewRun())
	var err error
	for err == nil {
		err = large.Append(storetest.Events(strings.Repeat("x", 3000)))
	}
	require.ErrorIs(t, err, store.ErrFull)
	require.NoError(t, small.Append(storetest.Events("a")))
	assert.NoError(t, small.Finish(t.Context(), true))
}

func TestPendingEventsAreBounded(t *testing.T) {
	server := program.StartRedis(t)
	b := instance(t, server, lease)
	p := storetest.Open(t, b, storetest.NewRun())
	resume := server.Pause(t)
	defer resume()
	appended := make(chan error)
	go func() { appended <- p.Append(slices.Repeat([][]byte{make([]byte, 1<<20)}, 1+maxPending>>20)) }()
	require.Eventually(t, func() bool { return b.Stats().Bytes > maxPending }, patience, time.Millisecond)
	_, _, err := b.Begin(t.Context(), storetest.NewRun())
	assert.ErrorIs(t, err, store.ErrFull)

	resume()
	require.NoError(t, <-appended)
	require.NoError(t, p.Finish(t.Context(), true))
	assert.Zero(t, b.Stats().Bytes)
}
