package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/drivertest"
	"github.com/stitch/stitch/internal/testsupport/storetest"
)

// answer sends an item until it is answered, with no error but that its stream is gone.
func answer[In, Out any](t *testing.T, method func(context.Context, []In, driver.Answer[Out]) error, item In) (result Out) {
	t.Helper()
	require.Eventually(t, func() (answered bool) {
		_ = method(t.Context(), []In{item}, func(_ int, out Out, err error) {
			if !errors.Is(err, store.ErrGone) {
				assert.NoError(t, err)
			}
			result, answered = out, true
		})
		return answered
	}, patience, time.Millisecond)
	return result
}

func TestCluster(t *testing.T) {
	t.Parallel()
	cluster := dbtest.StartCluster(t)
	for name, test := range map[string]func(*testing.T, *dbtest.Cluster, *redisDriver, *driver.Run){
		"a name is released while its slot moves":     testReleaseInAMove,
		"an end waits for its slot's move":            testFinishInAMove,
		"a claim that arrives after its undo is void": testLateClaim,
		"a shard's missed writes make no run lost":    testMissedWrites,
	} {
		t.Run(name, func(t *testing.T) {
			run := &driver.Run{Run: storetest.NewRun(), Token: rand.Text(), Lease: time.Minute}
			run.Key, run.Name, run.Alone = rand.Text(), rand.Text(), true
			d := driverOn(cluster.Client(t))
			answer(t, d.Begin, run)
			test(t, cluster, d, run)
		})
	}
}

// startMove starts to move a key's slot to another master, and returns what completes the move.
func startMove(t *testing.T, cluster *dbtest.Cluster, key string) (complete func()) {
	ctx := t.Context()
	holder, err := cluster.Client(t).MasterForKey(ctx, key)
	require.NoError(t, err)
	var others []*redis.Client
	for _, master := range cluster.Masters() {
		if master.Addr != holder.Options().Addr {
			others = append(others, master.Client(t))
		}
	}
	slot, target := holder.ClusterKeySlot(ctx, key).Val(), others[0].ClusterMyID(ctx).Val()
	require.NoError(t, others[0].Do(ctx, "cluster", "setslot", slot, "importing", holder.ClusterMyID(ctx).Val()).Err())
	require.NoError(t, holder.Do(ctx, "cluster", "setslot", slot, "migrating", target).Err())
	return func() {
		host, port, _ := net.SplitHostPort(others[0].Options().Addr)
		for _, key := range holder.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
			require.NoError(t, holder.Migrate(ctx, host, port, key, 0, patience).Err())
		}
		for _, node := range append(others, holder) {
			require.NoError(t, node.Do(ctx, "cluster", "setslot", slot, "node", target).Err())
		}
	}
}

func testReleaseInAMove(t *testing.T, cluster *dbtest.Cluster, d *redisDriver, run *driver.Run) {
	answer(t, d.Open, driver.Opening{Run: run, Format: driver.Events, Header: []byte("{}")})
	answer(t, d.Finish, driver.Ending{Run: run, Opened: true})
	complete := startMove(t, cluster, d.layout.keys(run, []part{namePart})[0])
	answer(t, d.Release, driver.Release{Run: run, Opened: true})
	complete()
	next := &driver.Run{Run: storetest.NewRun(), Token: rand.Text(), Lease: time.Minute}
	next.Name, next.Alone = run.Name, true
	answer(t, d.Begin, next)
}

func testFinishInAMove(t *testing.T, cluster *dbtest.Cluster, d *redisDriver, run *driver.Run) {
	answer(t, d.Open, driver.Opening{Run: run, Format: driver.Events, Header: []byte("{}")})
	answer(t, d.Append, driver.Addition{Run: run, Format: driver.Events, Entries: []driver.Entry{{End: 1, Data: []byte("a")}}})
	complete := startMove(t, cluster, d.layout.stream(run.ID))
	ending := driver.Ending{Run: run, Opened: true, Position: 1} // a partial end looks for the lease that it has deleted
	_ = d.Finish(t.Context(), []driver.Ending{ending}, func(_ int, _ driver.Finished, err error) { assert.NoError(t, err, "an error would be final") })
	complete()
	assert.Equal(t, store.Progress{State: store.Partial, Count: 1}, answer(t, d.Finish, ending).Progress)
}

func testLateClaim(t *testing.T, _ *dbtest.Cluster, d *redisDriver, run *driver.Run) {
	answer(t, d.Finish, driver.Ending{Run: run, Undo: true})
	for _, p := range []part{keyPart, namePart, ownerPart, unfinishedPart} {
		late := &beginning{driver: d, run: run, parts: []part{p}, answer: func(string, error) {}}
		require.NoError(t, d.server.run(t.Context(), []step{late.next()}))
	}
	for _, p := range []part{keyPart, namePart, ownerPart} {
		assert.Zero(t, d.server.cluster.Exists(t.Context(), d.layout.keys(run, []part{p})[0]).Val(), "part %c", p)
	}
	assert.ErrorIs(t, d.server.cluster.ZScore(t.Context(), "stitch:unfinished", entryOf(run)).Err(), redis.Nil)
}

func testMissedWrites(t *testing.T, _ *dbtest.Cluster, d *redisDriver, run *driver.Run) {
	isLost := func() bool {
		require.NoError(t, d.server.cluster.ZAdd(t.Context(), "stitch:unfinished", redis.Z{Member: entryOf(run)}).Err())
		lost, err := d.Lost(t.Context())
		require.NoError(t, err)
		return slices.Contains(lost, drivertest.IDOf(run))
	}
	assert.False(t, isLost(), "it is running")
	require.NoError(t, d.server.cluster.Del(t.Context(), d.layout.stream(run.ID)+leaseSuffix).Err())
	assert.True(t, isLost())
	last := &finishing{driver: d, ending: driver.Ending{Run: run}, parts: onlyStream, pointedTo: true, answer: func(driver.Finished, error) {}}
	require.NoError(t, d.server.run(t.Context(), []step{last.next()}))
	assert.False(t, isLost(), "it has finished")
}
