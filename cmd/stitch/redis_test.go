package main

import (
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func TestRelayNeedsItsRedis(t *testing.T) {
	r := stitch("relay", "--to", "127.0.0.1:1", "--redis", "redis://:secret@"+program.FreeAddr(t))
	assert.Equal(t, exitFailed, r.code)
	assert.Regexp(t, `^stitch: no answer from Redis: .*refused\n$`, r.err)
}

func TestRelayTakesRedisFromTheEnvironment(t *testing.T) {
	redis := dbtest.StartRedis(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	t.Setenv(redisVariable, " redis://"+redis.Addr+"\n")
	server, url := listen(t, "relay", "--to", start(t, ssetest.Script{Events: ssetest.Numbered(1)}).URL, "--redis-prefix", "mine:")
	assert.Contains(t, readAll(t, send(t, "POST", url)), "data: event 1\n")

	keys := redis.Client(t).Keys(t.Context(), "*").Val()
	require.NotEmpty(t, keys)
	for _, key := range keys {
		assert.True(t, strings.HasPrefix(key, "mine:"), key)
	}
	assert.Regexp(t, `warning: .*allkeys-lru`, server.Log())
}

func TestRelayRefusesARedisThatCannotWork(t *testing.T) {
	redis := dbtest.StartRedis(t)
	require.NoError(t, redis.Client(t).Do(t.Context(), "acl", "setuser", "deaf", "on", ">secret", "~*", "+@all", "resetchannels").Err())
	for says, args := range map[string][]string{
		"channel":   {"--redis", "redis://deaf:secret@" + redis.Addr},
		"WRONGPASS": {"--redis", "redis://deaf:other-secret@" + redis.Addr},
		"cluster":   {"--redis", "redis://" + redis.Addr, "--redis-mode", "cluster"},
		"sentinel":  {"--redis", "redis://" + redis.Addr + "?master_name=m", "--redis-mode", "sentinel"},
	} {
		cmd := process(t, append([]string{"relay", "--to", "127.0.0.1:1", "--listen", program.FreeAddr(t)}, args...)...)
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, exitFailed, cmd.ProcessState.ExitCode(), says)
		assert.Contains(t, string(out), says)
		assert.NotContains(t, string(out), "secret")
	}
}

func TestADrainKeepsItsDeadlineWithRedisPaused(t *testing.T) {
	t.Parallel()
	redis := dbtest.StartRedis(t)
	upstream, _ := thinking(t)
	server, url := listen(t, "relay", "--to", upstream.URL, "--redis", "redis://"+redis.Addr, "--drain", "1s")
	resp := send(t, "POST", url)
	defer redis.Pause(t)()

	// Far more than the drain, for a busy machine, yet less than the store's patience.
	kill := time.AfterFunc(8*time.Second, func() { server.Signal(syscall.SIGKILL) })
	defer kill.Stop()
	assert.Equal(t, exitFailed, server.Stop(syscall.SIGTERM))
	_, err := io.ReadAll(resp.Body)
	assert.Error(t, err)
}
