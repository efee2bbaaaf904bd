package redisstore

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/engine"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// go-redis ends this one up to a second after its client is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func serverOf(client redis.UniversalClient) (s server) {
	s.single, _ = client.(*redis.Client)
	s.cluster, _ = client.(*redis.ClusterClient)
	return s
}

func instance(t *testing.T, server *dbtest.Redis) *engine.Engine {
	return instanceOn(t, server.Client(t))
}

func instanceOn(t *testing.T, client redis.UniversalClient) *engine.Engine {
	return drivertest.Engine(t, newDriver(serverOf(client), "stitch:"), engine.Lease)
}

func driverOn(client redis.UniversalClient) *redisDriver {
	d := newDriver(serverOf(client), "stitch:")
	d.lostAfter = drivertest.LostAfter
	return d
}

func TestConformance(t *testing.T) {
	t.Parallel()
	t.Run("single", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, driverOn(dbtest.StartRedis(t).Client(t)))
	})
	t.Run("cluster", func(t *testing.T) {
		t.Parallel()
		drivertest.Run(t, driverOn(dbtest.StartCluster(t).Client(t)))
	})
}

// add appends an event, and waits for Redis's answer.
func add(t *testing.T, b store.Backend, p store.Producer, event string) error {
	if err := p.Append(storetest.Events(event)); err != nil {
		return err
	}
	p.Flush()
	require.Eventually(t, func() bool { return b.Stats().Bytes == 0 }, patience, time.Millisecond)
	_, err := p.Renew(t.Context())
	return err
}

func TestARestartFromAnOlderSnapshotLeavesNoGap(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	a, b, run := instance(t, server), instance(t, server), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(t, a, p, "saved"))
	require.NoError(t, server.Client(t).Save(t.Context()).Err())
	require.NoError(t, add(t, a, p, "lost"))
	reader := storetest.Watch(t, b, run.ID)

	server.Stop(syscall.SIGKILL)
	server.Start(t)
	assert.ErrorIs(t, add(t, a, p, "after"), store.ErrEnded)
	assert.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
	reader.Await(t, store.Progress{State: store.Partial, Count: 1})
}

func TestAFullRedisStillServesReaders(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	a, b, run := instance(t, server), instance(t, server), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(t, a, p, "a"))
	require.NoError(t, server.Client(t).ConfigSet(t.Context(), "maxmemory", "1").Err())

	_, _, err := a.Begin(t.Context(), storetest.NewRun())
	assert.ErrorIs(t, err, store.ErrFull)
	assert.ErrorIs(t, add(t, a, p, "b"), store.ErrFull)
	assert.Equal(t, storetest.Events("a"), storetest.Watch(t, b, run.ID).Page(t, 0).Events)
}

func TestAFullRedisLetsRunsBeStoppedAndEnd(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	a, b, ctx := instance(t, server), instance(t, server), t.Context()
	plain, graceful, unopened := storetest.NewRun(), storetest.NewRun(), storetest.NewRun()
	graceful.Grace, graceful.Name, unopened.Grace, unopened.Name = true, "one", true, "two"
	producers := []store.Producer{storetest.Open(t, a, plain), storetest.Open(t, a, graceful), nil}
	producers[2], _, _ = a.Begin(ctx, unopened)
	require.NoError(t, add(t, a, producers[1], "a"))
	require.NoError(t, server.Client(t).ConfigSet(ctx, "maxmemory", "1").Err())
	require.NoError(t, server.Client(t).ScriptFlush(ctx).Err())

	for i, want := range []struct {
		run store.Run
		end store.Progress
	}{
		{plain, store.Progress{State: store.Partial, Stopped: true}},
		{graceful, store.Progress{State: store.Complete, Count: 2, Stopped: true}},
		{unopened, store.Progress{State: store.Complete, Count: 1, Stopped: true}},
	} {
		p := producers[i]
		_, err := p.Renew(ctx)
		require.NoError(t, err)
		require.NoError(t, storetest.Find(t, b, want.run.ID).Stop(ctx))
		require.ErrorIs(t, storetest.AwaitFailure(t, p), store.ErrStopped)
		if want.run == unopened {
			require.NoError(t, p.Open(ctx, storetest.Header))
		}
		if want.run.Grace {
			require.NoError(t, p.Append(storetest.Events("aborted")))
			require.NoError(t, p.Finish(ctx, true))
		}
		require.NoError(t, p.Release(ctx))
		assert.Equal(t, want.end, storetest.Describe(t, b, want.run.ID).Progress)
	}
}

func TestWatchersShareOneConnectionAndDoNotPoll(t *testing.T) {
	t.Parallel()
	server := dbtest.StartRedis(t)
	a, b, admin := instance(t, server), instance(t, server), server.Client(t)
	var releases []func()
	for range 200 {
		run := storetest.NewRun()
		storetest.Open(t, a, run)
		_, release := storetest.Find(t, b, run.ID).Watch()
		releases = append(releases, release)
	}
	channels := func(n int) func() bool {
		return func() bool { return len(admin.PubSubChannels(t.Context(), "*"+changedSuffix).Val()) == n }
	}
	require.Eventually(t, channels(200), patience, 10*time.Millisecond)
	assert.Equal(t, 2, strings.Count(admin.ClientList(t.Context()).Val(), "flags=P"), "one for each instance")
	require.Eventually(t, func() bool {
		defer admin.ConfigResetStat(t.Context())
		return !strings.Contains(admin.Info(t.Context(), "commandstats").Val(), "eval")
	}, patience, 300*time.Millisecond, "no script runs from one look to the next")
	for _, release := range releases {
		release()
	}
	require.Eventually(t, channels(0), patience, 10*time.Millisecond)
}
