package dbtest

import (
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

const (
	clusterShards = 3
	clusterSlots  = 16384
)

// A Cluster is a Redis Cluster of three masters, each with a replica.
type Cluster struct {
	shards    [clusterShards]pair
	failovers int
}

// StartCluster starts a cluster that is ready to fail over, and ends with the test.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	c := new(Cluster)
	var known [][]any // the address of each node so far, for CLUSTER MEET
	startNode := func() *Redis {
		_, bus, _ := net.SplitHostPort(program.FreeAddr(t))
		node := StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus,
			"--cluster-node-timeout", "2000", "--cluster-replica-validity-factor", "0")
		client := node.Client(t)
		require.NoError(t, client.Do(t.Context(), "cluster", "set-config-epoch", len(known)+1).Err())
		for _, other := range known {
			require.NoError(t, client.Do(t.Context(), append([]any{"cluster", "meet"}, other...)...).Err())
		}
		host, port, _ := net.SplitHostPort(node.Addr)
		known = append(known, []any{host, port, bus})
		return node
	}
	for i := range c.shards {
		c.shards[i] = pair{startNode(), startNode()}
		first := i * clusterSlots / clusterShards
		last := (i+1)*clusterSlots/clusterShards - 1
		require.NoError(t, c.shards[i].master.Client(t).Do(t.Context(), "cluster", "addslotsrange", first, last).Err())
	}
	for _, shard := range c.shards {
		id := shard.master.Client(t).ClusterMyID(t.Context()).Val()
		replica := shard.replica.Client(t)
		await(t, "a replica did not meet its master", func() bool { return replica.ClusterReplicate(t.Context(), id).Err() == nil })
	}
	for _, shard := range c.shards {
		shard.awaitReplica(t)
	}
	c.awaitAgreement(t)
	return c
}

// awaitAgreement waits until every node knows every other in its role.
func (c *Cluster) awaitAgreement(t testing.TB) {
	t.Helper()
	for _, shard := range c.shards {
		for _, node := range []*Redis{shard.master, shard.replica} {
			client := node.Client(t)
			await(t, "the cluster did not settle", func() bool {
				nodes := client.ClusterNodes(t.Context()).Val()
				return strings.Count(nodes, "slave") == clusterShards && !strings.Contains(nodes, "fail") &&
					strings.Contains(client.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
			})
		}
	}
}

// Addrs returns the address of every node.
func (c *Cluster) Addrs() (addrs []string) {
	for _, shard := range c.shards {
		addrs = append(addrs, shard.master.Addr, shard.replica.Addr)
	}
	return addrs
}

// Masters returns the servers that are masters at present.
func (c *Cluster) Masters() (masters []*Redis) {
	for _, shard := range c.shards {
		masters = append(masters, shard.master)
	}
	return masters
}

// Client returns a new client, which is closed with the test.
func (c *Cluster) Client(t testing.TB) *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Failover ends a master, each shard's in turn, with no loss of data. That starts
// an outage of about 4 s. It returns once the replica has taken over, and the old
// master is its replica.
func (c *Cluster) Failover(t testing.TB) {
	t.Helper()
	c.replace(t, syscall.SIGTERM)
}

// Crash is a Failover that may lose the last writes.
func (c *Cluster) Crash(t testing.TB) {
	t.Helper()
	c.replace(t, syscall.SIGKILL)
}

func (c *Cluster) replace(t testing.TB, signal syscall.Signal) {
	t.Helper()
	shard := &c.shards[c.failovers%clusterShards]
	c.failovers++
	shard.promote(t, signal)
	shard.replica.Start(t)
	shard.awaitReplica(t)
	c.awaitAgreement(t)
}
