package application

import (
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/guide"
)

func (s site) checkRoutes(t *testing.T) {
	moved := s.do(t, "GET", "/me/?tab=1", "")
	assert.Equal(t, http.StatusTemporaryRedirect, moved.StatusCode)
	target, err := moved.Location()
	require.NoError(t, err)
	assert.Equal(t, s.url("/me?tab=1"), target.String())
	assert.Equal(t, `"ada"`, text(t, s.do(t, "GET", "/me", s.login(t, "ada"))))
	assert.Equal(t, http.StatusUnauthorized, s.do(t, "GET", "/me", "").StatusCode)

	req := s.request(t, "GET", "/feed", "", "")
	req.Header.Set("Last-Event-ID", "41")
	feed := send(t, plain, req)
	const events = "data: 42\nid: 42\n\ndata: 43\nid: 43\n\n"
	feed.Body = io.NopCloser(io.LimitReader(feed.Body, int64(len(events))))
	assert.Equal(t, events, text(t, feed))
	assert.Empty(t, feed.Header.Get("Stitch-Cursor"))
}

func (s site) checkWebSocket(t *testing.T) {
	socket, _, err := websocket.Dial(t.Context(), s.url("/echo"), nil)
	require.NoError(t, err)
	defer socket.CloseNow()
	require.NoError(t, socket.Write(t.Context(), websocket.MessageText, []byte("hello")))
	_, echo, err := socket.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "hello", string(echo))
}

func TestOtherRoutesWorkAsWithoutTheRelay(t *testing.T) {
	t.Parallel()
	redis, admin := dbtest.StartRedis(t), program.FreeAddr(t)
	flags := []string{"--redis", "redis://" + redis.Addr, "--admin"}
	d := deploy(t, append(flags, admin)...)

	// The balancer's second relay has no --paths, and so shows when /readyz gives up on the store.
	strict, strictAdmin := program.FreeAddr(t), program.FreeAddr(t)
	program.Serve(t, strict, d.command.Relay(strict, d.app.url(""), append(flags, strictAdmin)...))
	production := guide.Read(t, "production.md", map[string]string{"8485": string(d.relay), "9485": admin, "8486": strict, "9486": strictAdmin})
	haproxy := site(production.Addr("8080"))
	balancer := program.HAProxy(t, string(haproxy), production.Block(t, "option httpchk"))

	for name, s := range map[string]site{"no relay": d.app, "relay": d.relay} {
		t.Run(name, s.checkRoutes)
		t.Run(name+" WebSocket", s.checkWebSocket)
	}
	t.Run("nginx", d.nginx.checkRoutes) // a bare proxy_pass takes no WebSocket

	redis.Stop(syscall.SIGKILL)
	t.Run("nginx without Redis", d.nginx.checkRoutes)
	await(t, "haproxy kept the relay that needs the store", func() bool { return strings.Contains(balancer.Log(), "stitch/b is DOWN") })
	// The first relay has been without the store for as long, so it would fail by now too.
	assert.Equal(t, "ok\n", text(t, site(admin).do(t, "GET", "/readyz", "")))
	t.Run("haproxy without Redis", haproxy.checkRoutes)
	t.Run("haproxy without Redis WebSocket", haproxy.checkWebSocket)

	chat := func() *http.Response {
		return send(t, plain, haproxy.request(t, "POST", "/chat", haproxy.login(t, "ada"), `{"question":"back"}`))
	}
	assert.Equal(t, http.StatusServiceUnavailable, chat().StatusCode)
	redis.Start(t)
	await(t, "answers did not come back with Redis", func() bool { return chat().StatusCode == http.StatusOK })
}
