package redis

import (
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
	"github.com/stitch/stitch/interop/internal/release"
)

func TestARollingUpgradeSharesOneRedis(t *testing.T) {
	released, current := release.Released(t), release.Current(t)
	t.Run("the release produces", func(t *testing.T) { testSharing(t, released, current) })
	t.Run("the release reads", func(t *testing.T) { testSharing(t, current, released) })
}

func testSharing(t *testing.T, producer, other release.Command) {
	c := &counter{end: make(chan struct{})}
	upstream := httptest.NewServer(c)
	t.Cleanup(upstream.Close)
	server := program.StartRedis(t)
	instance := func(command release.Command) string {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, command.Relay(addr, upstream.URL, "--redis", "redis://"+server.Addr, "--max-per-owner", "2"))
		return "http://" + addr + "/"
	}
	here, there := instance(producer), instance(other)

	kept, stopped := send(t, "POST", here, "kept"), send(t, "POST", here, "stopped")
	keptThere, stoppedThere := there+kept.Header.Get("Content-Location"), there+stopped.Header.Get("Content-Location")
	whole := []*reader{read(t, kept), read(t, send(t, "GET", keptThere, "")), read(t, send(t, "POST", there, "kept"))}
	partial := []*reader{read(t, stopped), read(t, send(t, "GET", stoppedThere, ""))}
	for _, r := range append(partial, whole...) {
		r.advance(t, 5)
	}
	assert.Equal(t, http.StatusTooManyRequests, send(t, "POST", there, "third").StatusCode)
	assert.Equal(t, http.StatusUnprocessableEntity, send(t, "POST", there+"other", "kept").StatusCode)

	assert.Equal(t, http.StatusNoContent, send(t, "DELETE", stoppedThere, "").StatusCode)
	for _, r := range partial {
		assert.Error(t, r.result())
	}
	require.Eventually(t, func() bool { return c.cancelled.Load() == 1 }, time.Minute, 10*time.Millisecond)

	close(c.end)
	for _, r := range whole {
		assert.NoError(t, r.result())
	}
	assert.NoError(t, read(t, send(t, "POST", there, "kept")).result(), "after its end")
	assert.Error(t, read(t, send(t, "POST", there, "stopped")).result())
	assert.EqualValues(t, 2, c.runs.Load())
}
