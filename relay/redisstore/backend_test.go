package redisstore

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// go-redis ends this one up to a second after its client is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func instance(t *testing.T, server *program.Redis, lease time.Duration) *backend {
	return instanceOn(t, server.Client(t), lease)
}

func instanceOn(t *testing.T, client redis.UniversalClient, lease time.Duration) *backend {
	b := newBackend(client, "stitch:", lease)
	t.Cleanup(b.close)
	return b
}

func TestConformance(t *testing.T) {
	server := program.StartRedis(t)
	a, b := instance(t, server, lease), instance(t, server, lease)
	t.Run("one instance", func(t *testing.T) { storetest.Run(t, a, a) })
	t.Run("two instances", func(t *testing.T) { storetest.Run(t, a, b) })
}

// add appends an event, and waits for Redis's answer.
func add(p store.Producer, event string) error {
	own := p.(*producer)
	count := own.outbox.storedCount()
	if err := p.Append(storetest.Events(event)); err != nil {
		return err
	}
	for own.alive.Err() == nil && own.outbox.storedCount() == count {
		time.Sleep(time.Millisecond)
	}
	return context.Cause(own.alive)
}

func state(t *testing.T, b *backend, id string) store.Progress {
	info, err := b.Describe(t.Context(), id)
	assert.NoError(t, err)
	return info.Progress
}

func TestALapsedLeaseIsFinal(t *testing.T) {
	server := program.StartRedis(t)
	b, run := instance(t, server, time.Second), storetest.NewRun()
	p := storetest.Open(t, b, run)
	require.NoError(t, add(p, "a"))
	partial := store.Progress{State: store.Partial, Count: 1}
	require.Eventually(t, func() bool { return state(t, b, run.ID) == partial }, 10*time.Second, 10*time.Millisecond)

	next := storetest.NewRun()
	next.Owner, next.MaxPerOwner = run.Owner, 1
	storetest.Open(t, b, next)

	_, err := p.Renew(t.Context())
	assert.ErrorIs(t, err, store.ErrEnded)
	assert.ErrorIs(t, add(p, "b"), store.ErrEnded)
	assert.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
	assert.Equal(t, partial, state(t, b, run.ID))
}

func TestAnAppendThatIsSentTwiceIsStoredOnce(t *testing.T) {
	b, run := instance(t, program.StartRedis(t), lease), storetest.NewRun()
	p := storetest.Open(t, b, run).(*producer)
	for range 2 {
		results := p.outbox.appender.send([]addition{{p.outbox, 0, storetest.Events("a", "b")}})
		assert.Equal(t, []error{nil}, results)
	}
	assert.EqualValues(t, 2, state(t, b, run.ID).Count)
}

func TestARestartFromAnOlderSnapshotLeavesNoGap(t *testing.T) {
	server := program.StartRedis(t)
	a, b, run := instance(t, server, lease), instance(t, server, lease), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(p, "saved"))
	require.NoError(t, a.server.client.Save(t.Context()).Err())
	require.NoError(t, add(p, "lost"))
	changed, release := b.Watch(run.ID)
	defer release()

	server.Stop(syscall.SIGKILL)
	server.Start(t)
	assert.ErrorIs(t, add(p, "after"), store.ErrEnded)
	assert.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
	storetest.Await(t, b, run.ID, changed, store.Progress{State: store.Partial, Count: 1})
}

func TestAFullRedisStillServesReaders(t *testing.T) {
	server := program.StartRedis(t)
	a, b, run := instance(t, server, lease), instance(t, server, lease), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(p, "a"))
	require.NoError(t, a.server.client.ConfigSet(t.Context(), "maxmemory", "1").Err())

	_, _, err := a.Begin(t.Context(), storetest.NewRun())
	assert.ErrorIs(t, err, store.ErrFull)
	assert.ErrorIs(t, add(p, "b"), store.ErrFull)
	page, err := b.Read(t.Context(), run.ID, 0)
	require.NoError(t, err)
	assert.Equal(t, storetest.Events("a"), page.Events)
}

func TestWatchersShareOneConnectionAndDoNotPoll(t *testing.T) {
	server := program.StartRedis(t)
	b, admin := instance(t, server, lease), server.Client(t)
	var releases []func()
	for i := range 500 {
		_, release := b.Watch(fmt.Sprint(i))
		releases = append(releases, release)
	}
	channels := func(n int) func() bool {
		return func() bool { return len(admin.PubSubChannels(t.Context(), "*").Val()) == n }
	}
	require.Eventually(t, channels(500), 10*time.Second, 10*time.Millisecond)
	assert.LessOrEqual(t, strings.Count(admin.ClientList(t.Context()).Val(), "\n"), 4)
	assert.NotContains(t, admin.Info(t.Context(), "commandstats").Val(), "eval")
	for _, release := range releases {
		release()
	}
	require.Eventually(t, channels(0), 10*time.Second, 10*time.Millisecond)
}
