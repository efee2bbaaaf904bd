package dbtest

import (
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// Redis is a redis-server on loopback.
type Redis struct {
	*program.Server
	Addr string
	path string
	dir  string
	args []string
}

// StartRedis starts a server that saves only when told to, and ends with the
// test. Any args go on its command line.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	return startRedis(t, program.Find(t, "redis-server", "apt-get install redis-server"), args)
}

// StartDurableRedis starts a server with an append-only file, so that a restart loses nothing.
func StartDurableRedis(t testing.TB) *Redis {
	t.Helper()
	return StartRedis(t, "--appendonly", "yes")
}

// StartValkey is StartRedis for Valkey.
func StartValkey(t testing.TB, args ...string) *Redis {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(program.Root(), ".tools", "valkey", "bin", "valkey-server"))
	if err != nil {
		path = program.Find(t, "valkey-server", "run .ci/run")
	}
	return startRedis(t, path, args)
}

func startRedis(t testing.TB, path string, args []string) *Redis {
	t.Helper()
	r := &Redis{Addr: program.FreeAddr(t), path: path, dir: t.TempDir(), args: args}
	r.Start(t)
	return r
}

// Start starts the server again after Stop, with what it last saved.
func (r *Redis) Start(t testing.TB) {
	t.Helper()
	r.startWith(t)
}

func (r *Redis) startWith(t testing.TB, extra ...string) {
	t.Helper()
	host, port, _ := net.SplitHostPort(r.Addr)
	args := slices.Concat(r.args, extra, []string{"--bind", host, "--port", port, "--dir", r.dir})
	if !slices.Contains(args, "--sentinel") {
		args = append(args, "--save", "", "--repl-diskless-sync-delay", "0")
	}
	r.Server = program.Serve(t, r.Addr, exec.Command(r.path, args...)) //nolint:gosec // Serve ends it
	client := r.Client(t)
	await(t, "Redis did not answer", func() bool {
		err := client.Ping(t.Context()).Err()
		return err == nil || redis.IsAuthError(err)
	})
}

// Restart stops the server cleanly, and starts it again once downFor has passed.
func (r *Redis) Restart(t testing.TB, downFor time.Duration) {
	t.Helper()
	r.Stop(syscall.SIGTERM)
	time.Sleep(downFor)
	r.Start(t)
}

// Client returns a new client, which is closed with the test.
func (r *Redis) Client(t testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// awaitReplication waits until the server's INFO replication has a line.
func (r *Redis) awaitReplication(t testing.TB, line string) {
	t.Helper()
	client := r.Client(t)
	await(t, "Redis did not reach "+line, func() bool {
		return strings.Contains(client.Info(t.Context(), "replication").Val(), line)
	})
}

// A pair is a master and its replica.
type pair struct{ master, replica *Redis }

// awaitReplica waits until the replica gets each write as it is made.
func (p *pair) awaitReplica(t testing.TB) {
	t.Helper()
	p.replica.awaitReplication(t, "master_link_status:up")
	p.master.awaitReplication(t, "state=online")
	client := p.master.Client(t)
	await(t, "the replica did not catch up", func() bool {
		// A replica may take over only once it has had a write, and this one leaves no key.
		pipe := client.Pipeline()
		pipe.Publish(t.Context(), "replica", "")
		replicas := pipe.Do(t.Context(), "wait", 1, 1000)
		_, err := pipe.Exec(t.Context())
		return err == nil && replicas.Val() == int64(1)
	})
}

// promote ends the master, and waits until the replica has been given its place.
// On SIGTERM a master lets its replica catch up first.
func (p *pair) promote(t testing.TB, signal syscall.Signal) {
	t.Helper()
	p.master.Stop(signal)
	p.replica.awaitReplication(t, "role:master")
	p.master, p.replica = p.replica, p.master
}

func await(t testing.TB, failure string, done func() bool) {
	t.Helper()
	require.Eventually(t, done, time.Minute, 10*time.Millisecond, failure)
}
