package redis

import (
	"bufio"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store/engine"
	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/relay"
)

const (
	streams = 20
	outage  = 10 * time.Second
)

// A counter's streams count until they are told to end, and then say how far they came.
type counter struct {
	end                      chan struct{}
	runs, cancelled, written atomic.Int32
}

func (c *counter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.runs.Add(1)
	w.Header().Set("Content-Type", "text/event-stream")
	tick := time.NewTicker(50 * time.Millisecond)
	defer tick.Stop()
	for n := 1; ; n++ {
		c.written.Add(1)
		fmt.Fprintf(w, "data: %d\n\n", n)
		w.(http.Flusher).Flush()
		select {
		case <-tick.C:
		case <-c.end:
			fmt.Fprintf(w, "data: end %d\n\n", n)
			return
		case <-r.Context().Done():
			c.cancelled.Add(1)
			return
		}
	}
}

func send(t *testing.T, method, url, key string) *http.Response {
	return sendBody(t, method, url, key, "")
}

func sendBody(t *testing.T, method, url, key, body string) *http.Response {
	return do(t, http.DefaultClient, newRequest(t, method, url, key, body))
}

func newRequest(t *testing.T, method, url, key, body string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	req.Header.Set("Authorization", "user")
	req.Header.Set("Idempotency-Key", key)
	return req
}

func do(t *testing.T, client *http.Client, req *http.Request) *http.Response {
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

// A reader follows a counter's stream, and fails the test at a gap, a repeat or a false end.
type reader struct {
	count atomic.Int32
	done  chan struct{}
	err   error // set before done is closed
}

func read(t *testing.T, resp *http.Response) *reader { return readAfter(t, resp, 0) }

// readAfter is for a resume by a reader that has had count events.
func readAfter(t *testing.T, resp *http.Response, count int32) *reader {
	require.Equal(t, http.StatusOK, resp.StatusCode)
	r := &reader{done: make(chan struct{})}
	r.count.Store(count)
	go func() {
		defer close(r.done)
		r.err = r.follow(t, bufio.NewReader(resp.Body))
	}()
	t.Cleanup(func() { <-r.done })
	return r
}

func (r *reader) follow(t *testing.T, body *bufio.Reader) error {
	ended := false
	for {
		line, err := body.ReadString('\n')
		switch {
		case err == io.EOF:
			assert.True(t, ended, "a false end")
			return nil
		case err != nil:
			return err
		case strings.HasPrefix(line, "data: end"):
			ended = assert.Equal(t, fmt.Sprintf("data: end %d\n", r.count.Load()), line)
		case strings.HasPrefix(line, "data: "):
			assert.Equal(t, fmt.Sprintf("data: %d\n", r.count.Add(1)), line)
		}
	}
}

// advance waits until the reader has had more events than past, or has ended.
func (r *reader) advance(t *testing.T, past int32) {
	require.Eventually(t, func() bool {
		select {
		case <-r.done:
			return true
		default:
			return r.count.Load() > past
		}
	}, time.Minute, 10*time.Millisecond)
}

func (r *reader) result() error {
	<-r.done
	return r.err
}

// throughFault runs keyed streams on one instance while fault happens. Each has a reader there, and a second that is on
// another, or that wanders between the two and so is often ahead of the store. It returns their errors.
func throughFault(t *testing.T, d deployment, fault func(*counter)) (c *counter, errs []error) {
	c = &counter{end: make(chan struct{})}
	instance := func() string {
		rl := relay.New(c, relay.Options{Store: d(t), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)), Owner: func(*http.Request) string { return "user" }})
		server := httptest.NewServer(rl)
		t.Cleanup(server.Close)
		return server.URL
	}
	here, there := instance(), instance()
	var readers []*reader
	for i := range streams {
		readers = append(readers, read(t, send(t, "POST", here, fmt.Sprint(i))))
		if i%4 == 0 {
			readers = append(readers, read(t, wander(t, fmt.Sprint(i), here, there)))
		} else {
			readers = append(readers, read(t, send(t, "POST", there, fmt.Sprint(i))))
		}
	}
	for _, r := range readers {
		r.advance(t, 1)
	}
	fault(c)
	select {
	case <-c.end:
	default:
		for _, r := range readers {
			r.advance(t, r.count.Load())
		}
		close(c.end)
	}
	for _, r := range readers {
		if err := r.result(); err != nil {
			errs = append(errs, err)
		}
	}
	assert.EqualValues(t, streams, c.runs.Load())
	return c, errs
}

func ridesOut(t *testing.T, d deployment, fault func(*counter)) {
	c, errs := throughFault(t, d, fault)
	assert.Empty(t, errs)
	assert.Zero(t, c.cancelled.Load())
}

func TestOutagesThatLoseNothing(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"a restart, just before the leases are renewed": func(t *testing.T) {
			server := dbtest.StartDurableRedis(t)
			ridesOut(t, onServer(server), func(*counter) {
				admin := server.Client(t)
				lease := admin.Keys(t.Context(), "*:lease").Val()[0]
				require.Eventually(t, func() bool {
					return admin.PTTL(t.Context(), lease).Val() < engine.Lease-3*time.Second
				}, time.Minute, 10*time.Millisecond)
				server.Restart(t, outage)
			})
		},
		"streams that end while Valkey restarts": func(t *testing.T) {
			server := dbtest.StartValkey(t, "--appendonly", "yes")
			ridesOut(t, onServer(server), func(c *counter) {
				server.Stop(syscall.SIGTERM)
				close(c.end)
				time.Sleep(outage)
				server.Start(t)
			})
		},
		"a pause": func(t *testing.T) {
			server := dbtest.StartRedis(t)
			ridesOut(t, onServer(server), func(*counter) {
				defer server.Pause(t)()
				time.Sleep(outage)
			})
		},
		"a spell as a replica": func(t *testing.T) {
			server := dbtest.StartRedis(t)
			ridesOut(t, onServer(server), func(*counter) {
				admin := server.Client(t)
				host, port, _ := net.SplitHostPort(program.FreeAddr(t))
				require.NoError(t, admin.Do(t.Context(), "replicaof", host, port).Err())
				time.Sleep(outage)
				require.NoError(t, admin.Do(t.Context(), "replicaof", "no", "one").Err())
			})
		},
		"two Sentinel failovers": func(t *testing.T) {
			set := dbtest.StartSentinel(t)
			ridesOut(t, onServer(set), func(*counter) {
				set.Failover(t)
				set.Failover(t)
			})
		},
		"two Cluster failovers": func(t *testing.T) {
			cluster := dbtest.StartCluster(t)
			ridesOut(t, onCluster(cluster), func(*counter) {
				cluster.Failover(t)
				cluster.Failover(t)
			})
		},
		"slots that move": func(t *testing.T) {
			cluster := dbtest.StartCluster(t)
			ridesOut(t, onCluster(cluster), func(*counter) { moveKeys(t, cluster.Masters()) })
		},
	})
}

// moveKeys migrates every slot that has keys from the first master to the second, as a resharding does.
func moveKeys(t *testing.T, masters []*dbtest.Redis) {
	ctx := t.Context()
	from, to, other := masters[0].Client(t), masters[1].Client(t), masters[2].Client(t)
	fromID, toID := from.ClusterMyID(ctx).Val(), to.ClusterMyID(ctx).Val()
	host, port, _ := net.SplitHostPort(masters[1].Addr)
	slots := map[int64]bool{}
	for _, key := range from.Keys(ctx, "*").Val() {
		slots[from.ClusterKeySlot(ctx, key).Val()] = true
	}
	for slot := range slots {
		require.NoError(t, to.Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err())
		require.NoError(t, from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())
		for _, key := range from.ClusterGetKeysInSlot(ctx, int(slot), 100).Val() {
			require.NoError(t, from.Migrate(ctx, host, port, key, 0, outage).Err())
			time.Sleep(50 * time.Millisecond) // so that a stream's keys are apart for a while
		}
		for _, node := range []*redis.Client{to, from, other} {
			require.NoError(t, node.Do(ctx, "cluster", "setslot", slot, "node", toID).Err())
		}
	}
}

func TestOutagesThatLoseData(t *testing.T) {
	together(t, map[string]func(*testing.T){
		"a restart from an older snapshot": func(t *testing.T) {
			server := dbtest.StartRedis(t)
			_, errs := throughFault(t, onServer(server), func(*counter) {
				admin := server.Client(t)
				require.NoError(t, admin.Save(t.Context()).Err())
				for _, key := range admin.Keys(t.Context(), "*:events").Val() {
					saved := admin.XLen(t.Context(), key).Val()
					require.Eventually(t, func() bool { return admin.XLen(t.Context(), key).Val() > saved+1 }, time.Minute, 5*time.Millisecond)
				}
				server.Restart(t, 0)
			})
			assert.Len(t, errs, 2*streams)
		},
		"a restart with nothing": func(t *testing.T) {
			server := dbtest.StartRedis(t)
			_, errs := throughFault(t, onServer(server), func(*counter) { server.Restart(t, 0) })
			assert.Len(t, errs, 2*streams)
		},
		"a Sentinel's master crashes": func(t *testing.T) {
			set := dbtest.StartSentinel(t)
			throughFault(t, onServer(set), func(*counter) { set.Crash(t) })
		},
		"a Cluster's master freezes": func(t *testing.T) {
			cluster := dbtest.StartCluster(t)
			_, errs := throughFault(t, onCluster(cluster), func(*counter) { t.Cleanup(cluster.Masters()[0].Pause(t)) })
			assert.Less(t, len(errs), 2*streams, "the other shards lost nothing")
			t.Log(len(errs), "readers were left partial")
		},
	})
}
