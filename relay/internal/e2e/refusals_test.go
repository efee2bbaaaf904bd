package e2e

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
)

func TestRefusalsHarmNoOtherStream(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		o.MaxRequestSize, o.MaxPerOwner = 10, 1
		j := newJob().say("a")
		s := serve(t, j, o)
		running := s.do("POST", "", "0123456789", "X-User", "1")
		unknown := strings.Repeat("0", 32)

		gone := s.do("GET", "", "", "X-User", "1", "Last-Event-ID", unknown+".1").text()
		for _, r := range []*reply{
			s.do("GET", "?stitch_stream="+unknown, "", "X-User", "1"),
			s.do("GET", "?stitch_stream="+running.id("")[:32]+"&stitch_run=another", "", "X-User", "1"),
			s.do("GET", running.location(), "", "X-User", "2"),
			s.do("DELETE", running.location(), ""),
		} {
			assert.Equal(t, 410, r.StatusCode)
			assert.Equal(t, gone, r.text())
		}
		for _, id := range []string{"7", unknown, running.id("-1"), running.id("1e3"), running.id(strings.Repeat("9", 30)), "*" + running.id("1")[1:]} {
			assert.Equal(t, 400, s.do("GET", "", "", "X-User", "1", "Last-Event-ID", id).StatusCode, id)
		}
		assert.Equal(t, 400, s.do("GET", "?stitch_stream=../x", "").StatusCode)
		assert.Equal(t, 400, s.do("GET", running.location(), "", "X-User", "1", "Last-Event-ID", unknown+".1").StatusCode)
		assert.Equal(t, "relay: the key is longer than 256 bytes\n", s.do("POST", "", "", "X-User", "2", "Idempotency-Key", strings.Repeat("k", 257)).text())

		assert.Equal(t, 413, s.do("POST", "", "0123456789x").StatusCode)
		chunked := s.request("POST", "", "")
		chunked.Body, chunked.ContentLength = io.NopCloser(strings.NewReader("0123456789x")), -1
		resp, err := s.client.Do(chunked)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, 413, resp.StatusCode)

		assert.Equal(t, 429, s.do("POST", "", "", keyed...).StatusCode)
		limited := s.do("GET", "", "", "X-User", "1", "Accept", "text/event-stream")
		assert.Equal(t, 429, limited.StatusCode)
		assert.Equal(t, "1", limited.Header.Get("Retry-After"))

		assert.EqualValues(t, 1, j.runs.Load())
		j.say("b").finish()
		assert.Equal(t, "a b ∎", running.rest())
	})
}

func TestAFullStore(t *testing.T) {
	o, large := options(relay.NewMemoryStore(100_000)), strings.Repeat("x", 80_000)
	running, late := newJob().say(large), newJob().say("a")
	first := serve(t, running, o).do("POST", "", "")
	assert.Equal(t, large, first.next())

	refused := serve(t, late, o).do("POST", "", "")
	assert.Equal(t, 503, refused.StatusCode)
	assert.Equal(t, "1", refused.Header.Get("Retry-After"))
	assert.Equal(t, "relay: the store is full\n", refused.text())
	assert.ErrorIs(t, <-late.cancelled, relay.ErrStoreLost)

	running.say("fits").say(large).say("no gap")
	assert.Equal(t, "fits ⚡", first.rest())
}

func TestAStoreThatIsDown(t *testing.T) {
	server := dbtest.StartRedis(t)
	streams, j := redisstore.New(server.Client(t), redisstore.Options{}), newJob().say("a")
	s := serve(t, j, options(streams))
	first := s.do("POST", "", "")
	assert.Equal(t, "a", first.next())
	require.NoError(t, s.relay.Ping(t.Context()))

	server.Stop(syscall.SIGKILL)
	streams.Close() // or it would wait for Redis to come back
	assert.Error(t, s.relay.Ping(t.Context()))
	j.say("b")
	assert.Contains(t, []string{"⚡", "b ⚡"}, first.rest(), "its reader may be ahead of the store")
	assert.ErrorIs(t, <-j.cancelled, relay.ErrStoreLost)
	unknown := "?stitch_stream=" + strings.Repeat("0", 32)
	for _, r := range []*reply{s.do("POST", "", "", keyed...), s.do("GET", unknown, "")} {
		assert.Equal(t, 503, r.StatusCode)
		assert.Equal(t, "relay: the store is unavailable\n", r.text())
	}
}

func TestARequestForAStreamIsRefusedBeforeItsHandlerRuns(t *testing.T) {
	o, j := options(relay.NewMemoryStore(100)), newJob()
	o.Name = func(r *http.Request) string { return r.URL.Query().Get("chat") }
	o.ExpectStream = func(r *http.Request) bool { return r.URL.Query().Has("live") }
	o.AISDK.Path = "/run/chat"
	s := serve(t, j, o)
	for _, r := range []*reply{
		s.do("POST", "", "", keyed...),
		s.do("POST", "?chat=c", "", "X-User", "1"),
		s.do("POST", "/chat", ""),
		s.do("POST", "?live", ""),
		s.do("POST", "?alt=sse", ""),
		s.do("POST", "", "", "Accept", "application/json, text/event-stream"),
		s.do("POST", "", `{"model": "m", "stream": true}`, "Accept", "application/json"),
	} {
		assert.Equal(t, "relay: the store is full\n", r.text())
	}
	assert.Zero(t, j.runs.Load())
	assert.EqualValues(t, 7, s.relay.Stats().Refusals["store_full"])

	s = serve(t, echo, o)
	for _, body := range []string{`{"stream": false}`, `{"options": {"stream": true}}`, `"stream": true`} {
		assert.Equal(t, body, s.do("POST", "", body).text(), "what needs no store still passes")
	}
}

func TestAnswersThatWereReadMakeRoom(t *testing.T) {
	var runs atomic.Int32
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: "+strings.Repeat("x", 20<<10)+"\n\n")
	}), options(relay.NewMemoryStore(256<<10)))
	ask := func(key int) *reply { return s.do("POST", "", "", "X-User", "1", "Idempotency-Key", strconv.Itoa(key)) }
	for key := range 50 {
		require.True(t, strings.HasSuffix(ask(key).rest(), "x ∎"), key)
	}
	assert.Equal(t, 410, ask(0).StatusCode, "the key of one that had to go starts no second run")
	assert.Equal(t, 200, ask(49).StatusCode)
	assert.EqualValues(t, 50, runs.Load())
}
