package main

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func listenWithAdmin(t *testing.T, args ...string) (server *program.Server, url, admin string) {
	addr := program.FreeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	server, url = listen(t, append(args, "--admin", port)...)
	awaitLog(t, server, "admin on http://"+addr)
	return server, url, "http://" + addr
}

func TestADrainFailsReadyzFirst(t *testing.T) {
	for _, command := range []string{"proxy", "relay"} {
		upstream := start(t, ssetest.Script{Events: []ssetest.Event{{Data: "a"}}})
		server, url, admin := listenWithAdmin(t, command, "--to", upstream.URL, "--drain", "1h", "--drain-delay", "10m")
		assert.Equal(t, "ok\n", readAll(t, send(t, "GET", admin+"/readyz")))
		assert.Equal(t, 200, send(t, "OPTIONS", admin+"/readyz").StatusCode)

		server.Signal(syscall.SIGTERM)
		awaitLog(t, server, "draining")
		assert.Equal(t, 503, send(t, "GET", admin+"/readyz").StatusCode)
		assert.Equal(t, 200, send(t, "GET", admin+"/healthz").StatusCode)
		assert.Contains(t, readAll(t, send(t, "GET", admin+"/metrics")), "\nstitch_ready 0\n")
		resp := send(t, "POST", url)
		assert.Contains(t, readAll(t, resp), "data: a\n")
		assert.True(t, resp.Close)
		assert.Zero(t, server.Stop(syscall.SIGINT), "Ctrl-C waits for no balancer")
	}
}

func TestLogsAndMetrics(t *testing.T) {
	drop := ssetest.Fault{Cut: ssetest.Destroy, At: 30}
	for command, own := range map[string][]string{
		"proxy": nil,
		"relay": {`stitch_refusals_total{reason="gone"} 1`, "stitch_store_up 1", `stitch_streams_total{end="store_lost"} 0`, "stitch_store_limit_bytes 2.68435456e+08"},
	} {
		upstream := start(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{drop, {}, drop, {Status: 403}}})
		server, url, admin := listenWithAdmin(t, command, "--to", upstream.URL, "--log-format", "JSON", "--on-close", "end")
		whole := send(t, "GET", url+"/path?secret-query", "Authorization", "secret-key")
		readAll(t, whole)
		awaitLog(t, server, `"end":"complete"`)
		_, err := io.ReadAll(send(t, "GET", url).Body)
		require.Error(t, err)
		awaitLog(t, server, `"end":"partial"`)
		location := whole.Header.Get("Content-Location")
		if command == "relay" {
			assert.Equal(t, http.StatusGone, send(t, "GET", url+location).StatusCode)
		}

		metrics := readAll(t, send(t, "GET", admin+"/metrics"))
		for _, line := range append(own, `stitch_streams_total{end="complete"} 1`, `stitch_streams_total{end="partial"} 1`,
			"stitch_stream_events_total 4", "stitch_upstream_attempts_total 2", "stitch_upstream_reconnects_total 1",
			`stitch_upstream_responses_total{code="200"} 2`, "stitch_stream_duration_seconds_count 2", "stitch_ready 1") {
			assert.Contains(t, metrics, "\n"+line+"\n")
		}
		problems, err := promlint.New(strings.NewReader(metrics)).Lint()
		require.NoError(t, err)
		assert.Empty(t, problems)
		assert.Zero(t, server.Stop(syscall.SIGINT))

		stories := map[string][]string{}
		for line := range strings.Lines(server.Log()) {
			var entry struct {
				Time             time.Time
				Msg, Stream, End string
			}
			require.NoError(t, json.Unmarshal([]byte(line), &entry), line)
			assert.NotZero(t, entry.Time)
			if entry.Stream != "" {
				stories[entry.Stream] = append(stories[entry.Stream], entry.Msg+" "+entry.End)
				assert.NotContains(t, location, "stitch_stream="+entry.Stream, "the id opens nothing")
			}
		}
		assert.ElementsMatch(t, [][]string{{"reconnecting ", "stream ended complete"}, {"reconnecting ", "stream ended partial"}},
			slices.Collect(maps.Values(stories)))
		assert.Contains(t, server.Log(), "403 Forbidden")
		assert.NotRegexp(t, `secret|Policy\.|Rules\.|Options\.`, server.Log()+metrics)
	}
}

// After 15 s of that, /readyz fails.
func TestAStoreThatTakesNoWritesIsDown(t *testing.T) {
	t.Parallel()
	redis, postgres := dbtest.StartRedis(t), dbtest.StartPostgres(t)
	for flag, refuseWrites := range map[string]func(){
		"--redis=redis://" + redis.Addr: func() {
			require.NoError(t, redis.Client(t).ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
		},
		"--postgres=" + postgres.URL(): func() {
			postgres.Exec(t, "ALTER SYSTEM SET default_transaction_read_only = on")
			postgres.Exec(t, "SELECT pg_reload_conf()")
		},
	} {
		server, _, admin := listenWithAdmin(t, "relay", "--to", program.FreeAddr(t), flag)
		assert.Contains(t, readAll(t, send(t, "GET", admin+"/metrics")), "\nstitch_store_up 1\n")
		refuseWrites()
		awaitLog(t, server, "the store takes no writes")
		assert.Contains(t, readAll(t, send(t, "GET", admin+"/metrics")), "\nstitch_store_up 0\n")
	}
}
