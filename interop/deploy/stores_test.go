package deploy

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
)

// A store is started for a test. It returns a relay's flags, and an outage that loses no data.
type store func(t *testing.T) (flags []string, outage func())

func restarting(start func(testing.TB, ...string) *dbtest.Redis) store {
	return func(t *testing.T) ([]string, func()) {
		redis := start(t, "--appendonly", "yes")
		return []string{"--redis", "redis://" + redis.Addr}, func() { redis.Restart(t, time.Second) }
	}
}

func failingOver(start func(*testing.T) (replicated, []string)) store {
	return func(t *testing.T) ([]string, func()) {
		redis, flags := start(t)
		return flags, func() { redis.Failover(t) }
	}
}

func TestStreamsRideOutTheirStore(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]store{
		"redis":    restarting(dbtest.StartRedis),
		"valkey":   restarting(dbtest.StartValkey),
		"sentinel": failingOver(startSentinel),
		"cluster":  failingOver(startCluster),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags, outage := start(t)
			assert.Empty(t, throughOutage(t, flags, outage))
		})
	}
}

// outageReaders is small, since five deployments may share two cores, and must not starve each other.
const outageReaders = 20

// throughOutage returns the errors of readers, and fails the test at a gap, a false end or a
// second run. Each stream has a reader on its own instance and one that joins by key on
// another. They are plain clients, which would show any break.
func throughOutage(t *testing.T, flags []string, outage func()) []error {
	return throughTimedOutage(t, flags, func(func()) { outage() })
}

// throughTimedOutage gives the outage a wait, until every reader has a word that the model has yet to write.
func throughTimedOutage(t *testing.T, flags []string, outage func(awaitNewWord func())) (errs []error) {
	model := startModel(t, &model{words: 100, pace: 50 * time.Millisecond, last: make(chan struct{})})
	relays := []*instance{startStitch(t, "relay", model.url, flags...), startStitch(t, "relay", model.url, flags...)}

	var opening, reading sync.WaitGroup
	var mu sync.Mutex
	var read [outageReaders]atomic.Int32
	for n := range outageReaders {
		key := fmt.Sprint("key-", n/2)
		opening.Add(1)
		reading.Go(func() {
			body, err := ask(t.Context(), http.DefaultClient, relays[n%2].addr, key)
			opening.Done()
			if !assert.NoError(t, err) {
				return
			}
			words, err := readCounting(body, &read[n])
			answer := model.answer(key)
			if err != nil {
				answer = answer[:min(len(words), len(answer))]
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, err)
			}
			assert.Equal(t, answer, words)
			assert.Len(t, model.runsOf(key), 1)
		})
	}
	opening.Wait()
	outage(func() {
		written := model.mostWords()
		for n := range read {
			await(t, "a reader got no new word", func() bool { return int(read[n].Load()) > written })
		}
	})
	for _, relay := range relays {
		assert.Equal(t, http.StatusOK, relay.probe("/readyz"))
	}
	close(model.last)
	reading.Wait()
	return errs
}

func TestReadyzFollowsALongOutage(t *testing.T) {
	t.Parallel()
	redis := dbtest.StartRedis(t)
	model := startModel(t, &model{words: 1})
	relay := startStitch(t, "relay", model.url, "--redis", "redis://"+redis.Addr)

	redis.Stop(syscall.SIGKILL)
	_, err := ask(t.Context(), http.DefaultClient, relay.addr, "early")
	assert.ErrorContains(t, err, "refused with 503")
	assert.Empty(t, model.runsOf("early"))
	await(t, "/readyz did not fail", func() bool { return relay.probe("/readyz") == http.StatusServiceUnavailable })
	assert.Equal(t, http.StatusOK, relay.probe("/healthz"))

	redis.Start(t)
	await(t, "/readyz did not recover", func() bool { return relay.probe("/readyz") == http.StatusOK })
	body, err := ask(t.Context(), http.DefaultClient, relay.addr, "late")
	require.NoError(t, err)
	words, err := readData(body)
	assert.NoError(t, err)
	assert.Equal(t, model.answer("late"), words)
}

func TestARedisWithNoRoomRefusesBeforeTheUpstreamIsPaid(t *testing.T) {
	redis := dbtest.StartRedis(t, "--maxmemory", "8mb")
	var runs atomic.Int32
	upstream := startHandler(t, func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		for range 100 {
			fmt.Fprintf(w, "data: %01000d\n\n", 0)
		}
	})
	relay := startStitch(t, "relay", upstream, "--redis", "redis://"+redis.Addr)

	var whole int32
	for n := range 150 {
		body, err := ask(t.Context(), http.DefaultClient, relay.addr, fmt.Sprint("key-", n))
		if err != nil {
			require.ErrorContains(t, err, "refused with 503")
			continue
		}
		_, err = io.Copy(io.Discard, body)
		require.NoError(t, err)
		whole++
	}
	assert.Equal(t, whole, runs.Load())
	assert.Positive(t, whole)
	assert.Less(t, whole, int32(150))
}
