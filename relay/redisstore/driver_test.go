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
func add(b store.Backend, p store.Producer, event string) error {
	if err := p.Append(storetest.Events(event)); err != nil {
		return err
	}
	for b.Stats().Bytes > 0 {
		time.Sleep(time.Millisecond)
	}
	_, err := p.Renew(context.Background())
	return err
}

func TestARestartFromAnOlderSnapshotLeavesNoGap(t *testing.T) {
	server := dbtest.StartRedis(t)
	a, b, run := instance(t, server), instance(t, server), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(a, p, "saved"))
	require.NoError(t, server.Client(t).Save(t.Context()).Err())
	require.NoError(t, add(a, p, "lost"))
	changed, release := b.Watch(run.ID)
	defer release()

	server.Stop(syscall.SIGKILL)
	server.Start(t)
	assert.ErrorIs(t, add(a, p, "after"), store.ErrEnded)
	assert.ErrorIs(t, p.Finish(t.Context(), true), store.ErrEnded)
	storetest.Await(t, b, run.ID, changed, store.Progress{State: store.Partial, Count: 1})
}

func TestAFullRedisStillServesReaders(t *testing.T) {
	server := dbtest.StartRedis(t)
	a, b, run := instance(t, server), instance(t, server), storetest.NewRun()
	p := storetest.Open(t, a, run)
	require.NoError(t, add(a, p, "a"))
	require.NoError(t, server.Client(t).ConfigSet(t.Context(), "maxmemory", "1").Err())

	_, _, err := a.Begin(t.Context(), storetest.NewRun())
	assert.ErrorIs(t, err, store.ErrFull)
	assert.ErrorIs(t, add(a, p, "b"), store.ErrFull)
	page, err := b.Read(t.Context(), run.ID, 0)
	require.NoError(t, err)
	assert.Equal(t, storetest.Events("a"), page.Events)
}

func TestAFullRedisLetsRunsBeStoppedAndEnd(t *testing.T) {
	server := dbtest.StartRedis(t)
	a, b, ctx := instance(t, server), instance(t, server), t.Context()
	plain, graceful, unopened := storetest.NewRun(), storetest.NewRun(), storetest.NewRun()
	graceful.Grace, graceful.Name, unopened.Grace, unopened.Name = true, "one", true, "two"
	producers := []store.Producer{storetest.Open(t, a, plain), storetest.Open(t, a, graceful), nil}
	producers[2], _, _ = a.Begin(ctx, unopened)
	require.NoError(t, add(a, producers[1], "a"))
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
		require.NoError(t, b.Stop(ctx, want.run.ID))
		require.ErrorIs(t, storetest.AwaitFailure(t, p), store.ErrStopped)
		if want.run == unopened {
			require.NoError(t, p.Open(ctx, storetest.Header))
		}
		if want.run.Grace {
			require.NoError(t, p.Append(storetest.Events("aborted")))
			require.NoError(t, p.Finish(ctx, true))
		}
		require.NoError(t, p.Release(ctx))
		info, err := b.Describe(ctx, want.run.ID)
		require.NoError(t, err)
		assert.Equal(t, want.end, info.Progress)
	}
}

func TestWatchersShareOneConnectionAndDoNotPoll(t *testing.T) {
	server := dbtest.StartRedis(t)
	b, admin := instance(t, server), server.Client(t)
	var releases []func()
	for i := range 500 {
		_, release := b.Watch(fmt.Sprint(i))
		releases = append(releases, release)
	}
	channels := func(n int) func() bool {
		return func() bool { return len(admin.PubSubChannels(t.Context(), "*").Val()) == n }
	}
	require.Eventually(t, channels(500), patience, 10*time.Millisecond)
	assert.Equal(t, 1, strings.Count(admin.ClientList(t.Context()).Val(), "flags=P"))
	require.Eventually(t, func() bool {
		admin.ConfigResetStat(t.Context())
		time.Sleep(300 * time.Millisecond)
		return !strings.Contains(admin.Info(t.Context(), "commandstats").Val(), "eval")
	}, patience, time.Millisecond)
	for _, release := range releases {
		release()
	}
	require.Eventually(t, channels(0), patience, 10*time.Millisecond)
}
