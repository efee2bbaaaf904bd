package dbtest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// SentinelMaster is the name under which a Sentinel knows its master.
const SentinelMaster = "stitch"

// A Sentinel is a master, its replica and the sentinel that watches them. There
// is one sentinel, since a split vote among several makes a failover's length a matter of luck.
type Sentinel struct {
	pair     pair
	sentinel *Redis
}

// StartSentinel starts a set that is ready to fail over, and ends with the test.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	master := StartRedis(t)
	host, port, _ := net.SplitHostPort(master.Addr)
	s := &Sentinel{pair: pair{master, StartRedis(t)}}
	require.NoError(t, s.pair.replica.Client(t).Do(t.Context(), "replicaof", host, port).Err())
	s.pair.awaitReplica(t)

	config := filepath.Join(t.TempDir(), "sentinel.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `sentinel monitor %[1]s %s %s 1
sentinel down-after-milliseconds %[1]s 2000
sentinel failover-timeout %[1]s 5000
`, SentinelMaster, host, port), 0o600))
	s.sentinel = StartRedis(t, config, "--sentinel")
	s.awaitReady(t)
	return s
}

func (s *Sentinel) awaitReady(t testing.TB) {
	t.Helper()
	client := redis.NewSentinelClient(&redis.Options{Addr: s.sentinel.Addr})
	defer client.Close() //nolint:errcheck // it has only read
	await(t, "the sentinel did not find the replica", func() bool {
		replicas := client.Replicas(t.Context(), SentinelMaster).Val()
		return len(replicas) == 1 && replicas[0]["name"] == s.pair.replica.Addr &&
			replicas[0]["flags"] == "slave" && replicas[0]["master-link-status"] == "ok"
	})
}

// Addrs returns the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return []string{s.sentinel.Addr} }

// Master returns the server that is the master at present.
func (s *Sentinel) Master() *Redis { return s.pair.master }

// Client returns a new client, which is closed with the test.
func (s *Sentinel) Client(t testing.TB) *redis.Client {
	client := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: SentinelMaster, SentinelAddrs: s.Addrs()})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// Failover ends the master with no loss of data, which starts an outage of about
// 3 s. It returns once the replica has taken over, and the old master is its replica.
func (s *Sentinel) Failover(t testing.TB) {
	t.Helper()
	s.replace(t, syscall.SIGTERM)
}

// Crash is a Failover that may lose the last writes.
func (s *Sentinel) Crash(t testing.TB) {
	t.Helper()
	s.replace(t, syscall.SIGKILL)
}

func (s *Sentinel) replace(t testing.TB, signal syscall.Signal) {
	t.Helper()
	s.awaitReady(t)
	s.pair.promote(t, signal)
	host, port, _ := net.SplitHostPort(s.pair.master.Addr)
	s.pair.replica.startWith(t, "--replicaof", host, port)
	s.pair.awaitReplica(t)
	client := s.Client(t)
	await(t, "the sentinel did not name the new master", func() bool { return client.Del(t.Context(), "absent").Err() == nil })
}
