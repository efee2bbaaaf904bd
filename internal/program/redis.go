package program

import (
	"net"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Redis is a redis-server on loopback, which saves only when told to.
type Redis struct {
	*Server
	Addr string
	dir  string
}

// StartRedis starts a server that ends with the test.
func StartRedis(t testing.TB) *Redis {
	t.Helper()
	r := &Redis{Addr: FreeAddr(t), dir: t.TempDir()}
	r.Start(t)
	return r
}

// Start starts the server again after Stop, with what it last saved.
func (r *Redis) Start(t testing.TB) {
	t.Helper()
	host, port, _ := net.SplitHostPort(r.Addr)
	path := Find(t, "redis-server", "apt-get install redis-server")
	r.Server = Serve(t, r.Addr, exec.Command(path, "--bind", host, "--port", port, "--dir", r.dir, "--save", "")) //nolint:gosec // Serve ends it
	client := r.Client(t)
	require.Eventually(t, func() bool { return client.Ping(t.Context()).Err() == nil }, 10*time.Second, 5*time.Millisecond)
}

// Client returns a new client, which is closed with the test.
func (r *Redis) Client(t testing.TB) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return client
}
