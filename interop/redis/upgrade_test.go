package redis

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
)

// A fleet starts instances of any release, which share one database.
type fleet struct {
	flags    []string
	upstream http.Handler
}

func (f fleet) start(t *testing.T, commands ...release.Command) (urls []string) {
	upstream := httptest.NewServer(f.upstream)
	t.Cleanup(upstream.Close)
	for _, command := range commands {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, command.Relay(addr, upstream.URL, f.flags...))
		urls = append(urls, "http://"+addr+"/")
	}
	return urls
}

func TestARollingUpgradeSharesOneDatabase(t *testing.T) {
	released, current := release.Released(t), release.Current(t)
	tests := map[string]func(*testing.T){}
	for name, flags := range map[string][]string{
		"Redis":      {"--redis", "redis://" + dbtest.StartRedis(t).Addr},
		"a Cluster":  {"--redis", "redis://" + dbtest.StartCluster(t).Addrs()[0], "--redis-mode", "cluster"},
		"PostgreSQL": {"--postgres", dbtest.StartPostgres(t).URL()},
	} {
		tests[name] = func(t *testing.T) {
			for role, pair := range map[string][2]release.Command{"produces": {released, current}, "reads": {current, released}} {
				t.Run("the release "+role, func(t *testing.T) {
					testSharing(t, flags, pair[0], pair[1])
					testSharingAChat(t, flags, pair[0], pair[1])
					testAStopBeforeTheHeaders(t, flags, pair[0], pair[1])
				})
			}
		}
	}
	together(t, tests)
}

func testSharing(t *testing.T, flags []string, producer, other release.Command) {
	c := &counter{end: make(chan struct{})}
	urls := fleet{append(flags[:len(flags):len(flags)], "--max-per-owner", "2"), c}.start(t, producer, other)
	here, there := urls[0], urls[1]
	keptKey, stoppedKey := t.Name()+" kept", t.Name()+" stopped"

	kept, stopped := send(t, "POST", here, keptKey), send(t, "POST", here, stoppedKey)
	keptThere, stoppedThere := there+kept.Header.Get("Content-Location"), there+stopped.Header.Get("Content-Location")
	whole := []*reader{read(t, kept), read(t, send(t, "GET", keptThere, "")), read(t, send(t, "POST", there, keptKey))}
	partial := []*reader{read(t, stopped), read(t, send(t, "GET", stoppedThere, ""))}
	for _, r := range append(partial, whole...) {
		r.advance(t, 5)
	}
	assert.Equal(t, http.StatusTooManyRequests, send(t, "POST", there, "third").StatusCode)
	assert.Equal(t, http.StatusUnprocessableEntity, send(t, "POST", there+"other", keptKey).StatusCode)

	assert.Equal(t, http.StatusNoContent, send(t, "DELETE", stoppedThere, "").StatusCode)
	for _, r := range partial {
		assert.Error(t, r.result())
	}
	require.Eventually(t, func() bool { return c.cancelled.Load() == 1 }, time.Minute, 10*time.Millisecond)

	close(c.end)
	for _, r := range whole {
		assert.NoError(t, r.result())
	}
	assert.NoError(t, read(t, send(t, "POST", there, keptKey)).result(), "after its end")
	assert.Error(t, read(t, send(t, "POST", there, stoppedKey)).result())
	assert.EqualValues(t, 2, c.runs.Load())
}

func testSharingAChat(t *testing.T, flags []string, producer, other release.Command) {
	c := &counter{end: make(chan struct{})}
	urls := fleet{append(flags[:len(flags):len(flags)], "--ai-sdk", "/chat"), c}.start(t, producer, other)
	here, there := urls[0]+"chat", urls[1]+"chat/one"

	asked := sendBody(t, "POST", here, "", `{"id":"one"}`)
	followed := send(t, "GET", there+"/stream", "")
	require.Less(t, send(t, "POST", there+"/stop", "").StatusCode, 300)
	for _, resp := range []*http.Response{asked, followed} {
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Contains(t, string(body), `{"type":"abort"}`)
	}
	require.Eventually(t, func() bool {
		return send(t, "GET", there+"/stream", "").StatusCode == http.StatusNoContent
	}, time.Minute, 10*time.Millisecond)
}

func testAStopBeforeTheHeaders(t *testing.T, flags []string, producer, other release.Command) {
	asked := make(chan struct{}, 2)
	thinking := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		asked <- struct{}{}
		<-r.Context().Done()
	})
	admin := program.FreeAddr(t)
	urls := append(fleet{flags, thinking}.start(t, producer), fleet{append(slices.Clip(flags), "--admin", admin), thinking}.start(t, other)...)
	key := hex.EncodeToString([]byte(t.Name()))
	statuses := make(chan int)
	go func() { statuses <- send(t, "POST", urls[0], key).StatusCode }()
	<-asked
	go func() { statuses <- send(t, "POST", urls[1], key).StatusCode }()
	require.Eventually(t, func() bool {
		metrics, _ := io.ReadAll(send(t, "GET", "http://"+admin+"/metrics", "").Body)
		return strings.Contains(string(metrics), "\nstitch_readers 1\n")
	}, time.Minute, 10*time.Millisecond, "the second request waits for the headers")

	require.Equal(t, http.StatusNoContent, send(t, "DELETE", urls[1]+"?stitch_key="+key, "").StatusCode)
	for range 2 {
		select {
		case status := <-statuses:
			assert.Contains(t, []int{http.StatusGone, http.StatusConflict}, status)
		case <-time.After(30 * time.Second):
			require.FailNow(t, "a request still waits for headers", "%d more runs", len(asked))
		}
	}
}
