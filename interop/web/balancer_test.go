package web

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
)

// behindHAProxy puts two relays on one Redis in front of a model, and returns the URL of
// their balancer. With across, the relay that runs a POST gets no other request.
func behindHAProxy(t *testing.T, redis *dbtest.Redis, model http.HandlerFunc, timeout string, across bool) string {
	upstream := listen(t, model)
	instance := func() string {
		store := redisstore.New(redis.Client(t), redisstore.Options{})
		rl := relay.New(proxyTo(upstream), relay.Options{Store: store})
		addr := listen(t, rl)
		t.Cleanup(func() {
			rl.Shutdown(t.Context())
			store.Close()
		})
		return addr
	}
	runner := instance()
	other := runner
	if across {
		other = instance()
	}
	addr := program.FreeAddr(t)
	program.HAProxy(t, addr, fmt.Sprintf(`global
	maxconn 100
defaults
	mode http
	timeout connect 5s
	timeout client 50s
	timeout server %s
listen relays
	bind %s
	use-server runner if { method POST }
	server runner %s weight 0
	server other %s
`, timeout, addr, runner, other))
	return "http://" + addr
}

func writeEvents(w http.ResponseWriter, events []string) {
	w.Header().Set("Content-Type", "text/event-stream")
	for _, event := range events {
		io.WriteString(w, event+"\n\n")
	}
	w.(http.Flusher).Flush()
}

func TestLateHeadersAreOneBill(t *testing.T) {
	t.Parallel() // it mostly waits for its model
	var runs atomic.Int32
	url := behindHAProxy(t, dbtest.StartRedis(t), func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		io.Copy(io.Discard, r.Body)
		select {
		case <-time.After(1500 * time.Millisecond):
			writeEvents(w, openAIEvents)
		case <-r.Context().Done():
		}
	}, "600ms", true)

	assert.Equal(t, wholeText, reading{Client: "openai", URL: url, Relayed: true}.run(t, "late")["late"])
	assert.EqualValues(t, 1, runs.Swap(0))

	// The SDK's own retries are on.
	assert.Contains(t, reading{Client: "openai", URL: url}.run(t, "late")["late"], "error: 504")
	assert.EqualValues(t, 3, runs.Load())
}

func TestStopEndsTheUpstreamRequest(t *testing.T) {
	t.Parallel()
	redis := dbtest.StartRedis(t)
	for _, c := range []struct {
		name              string
		midAnswer, across bool
	}{
		{name: "before the headers"},
		{name: "before the headers, from another instance", across: true},
		{name: "in mid-answer", midAnswer: true},
		{name: "in mid-answer, from another instance", midAnswer: true, across: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			running, ended := make(chan struct{}, 1), make(chan struct{})
			client := reading{Client: "openai", Relayed: true}
			client.URL = behindHAProxy(t, redis, func(w http.ResponseWriter, r *http.Request) {
				io.Copy(io.Discard, r.Body)
				if c.midAnswer {
					writeEvents(w, openAIEvents[:1])
				} else {
					running <- struct{}{}
				}
				<-r.Context().Done()
				close(ended)
			}, "50s", c.across)
			if !c.midAnswer {
				client.AbortAfter = "http://" + listen(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-running }))
			}

			client.run(t, "leaves")
			// Nothing but a stop ends it so soon: a run with no reader is given two minutes.
			receive(t, ended, "the upstream request to end")
		})
	}
}

func TestAStopThroughAnOutageEndsTheUpstreamRequest(t *testing.T) {
	t.Parallel()
	ended := make(chan struct{})
	rl := relay.New(proxyTo(listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		writeEvents(w, openAIEvents[:1])
		<-r.Context().Done()
		close(ended)
	}))), relay.Options{})
	outageBegan := sync.OnceValue(time.Now)
	var lost atomic.Int32
	gateway := listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost && time.Since(outageBegan()) < 2*time.Second {
			lost.Add(1)
			panic(http.ErrAbortHandler)
		}
		rl.ServeHTTP(w, r)
	}))
	t.Cleanup(func() { rl.Shutdown(t.Context()) })

	reading{Client: "openai", URL: "http://" + gateway}.run(t, "leaves")
	receive(t, ended, "the upstream request to end")
	assert.Positive(t, lost.Load())
}
