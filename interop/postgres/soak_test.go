package postgres

import (
	"context"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/pgstore"
)

var soakFor = flag.Duration("soak.time", 36*time.Second, "how long the streams come")

const startEvery = 20 * time.Millisecond

// answer has many small events, and one that PostgreSQL stores out of line.
func answer(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	io.WriteString(w, "data: "+strings.Repeat("x", 4000)+"\n\n")
	for range 20 {
		time.Sleep(20 * time.Millisecond)
		io.WriteString(w, "data: "+strings.Repeat("x", 112)+"\n\n")
		w.(http.Flusher).Flush()
	}
}

// A stream lives for about 6 s here, with the wait for the sweep and for a vacuum that
// comes each second. So the tables should have nearly all of their size after a third of the time.
func TestTheTablesStopGrowing(t *testing.T) {
	server := dbtest.StartPostgres(t, "autovacuum_naptime=1")
	var urls []string
	for range 2 {
		streams := pgstore.New(dbtest.PostgresPool(t, server.URL()), pgstore.Options{})
		t.Cleanup(func() { streams.Close() })
		instance := httptest.NewServer(relay.New(http.HandlerFunc(answer), relay.Options{Store: streams, Keep: time.Second}))
		t.Cleanup(instance.Close)
		urls = append(urls, instance.URL)
	}
	var served atomic.Int64
	var load sync.WaitGroup
	loading, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	load.Go(func() {
		for n := 0; loading.Err() == nil; n++ {
			load.Go(func() {
				resp, err := http.Post(urls[n%2], "", nil)
				if assert.NoError(t, err) {
					defer resp.Body.Close()
					_, err = io.Copy(io.Discard, resp.Body)
					assert.NoError(t, err)
					assert.Equal(t, http.StatusOK, resp.StatusCode)
					served.Add(1)
				}
			})
			time.Sleep(startEvery)
		}
	})

	pool := dbtest.PostgresPool(t, server.URL())
	ask := func(query string) (n int64) {
		require.NoError(t, pool.QueryRow(t.Context(), query).Scan(&n))
		return n
	}
	var sizes []int64
	for sixth := range int64(6) {
		due := (sixth + 1) * int64(*soakFor/6/startEvery)
		require.Eventually(t, func() bool { return served.Load() >= due }, *soakFor+time.Minute, startEvery)
		sizes = append(sizes, ask("SELECT pg_total_relation_size('stitch_streams') + pg_total_relation_size('stitch_chunks')"))
		t.Logf("%d streams, %.1f MB", served.Load(), float64(sizes[len(sizes)-1])/1e6)
	}
	assert.Less(t, sizes[5], sizes[1]*2, "with no deleting it would be three times as much")

	stop()
	load.Wait()
	assert.Eventually(t, func() bool {
		return ask("SELECT (SELECT count(*) FROM stitch_streams) + (SELECT count(*) FROM stitch_chunks)") == 0
	}, time.Minute, 100*time.Millisecond)
}
