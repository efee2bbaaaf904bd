package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// cutting puts Toxiproxy in front of a feed, and returns a client whose every
// connection is cut after a random number of bytes, from least to most.
func cutting(t *testing.T, f feed, policy transport.Policy, least, most int) (client *http.Client, url string, summary *transport.Summary) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	proxy := toxiproxy.NewProxy(api, "feed", "127.0.0.1:0", f.addr)
	require.NoError(t, proxy.Start())
	t.Cleanup(proxy.Stop)

	random := rand.New(rand.NewPCG(1, 2))
	limit := func() *strings.Reader {
		return strings.NewReader(fmt.Sprintf(`{"name":"cut","type":"limit_data","attributes":{"bytes":%d}}`, least+random.IntN(most-least)))
	}
	_, err := proxy.Toxics.AddToxicJson(limit())
	require.NoError(t, err)

	summary = new(transport.Summary)
	policy.OnEnd = func(_ context.Context, s transport.Summary) { *summary = s }
	policy.OnAttempt = func(context.Context, transport.Attempt) {
		_, err := proxy.Toxics.UpdateToxicJson("cut", limit())
		assert.NoError(t, err)
	}
	client = transport.Wrap(&http.Client{Transport: &http.Transport{}, Timeout: 3 * time.Minute}, policy)
	return client, "http://" + proxy.Listen + f.path, summary
}

func TestNchanTenThousandEvents(t *testing.T) {
	const events = 10_000
	f := startNchan(t)
	require.NoError(t, f.publish("event 0"))
	client, url, summary := cutting(t, f, transport.Policy{Delay: time.Millisecond}, 400, 4000)
	body := subscribe(t, client, url)
	published := make(chan error, 1)
	go func() {
		var err error
		for i := 1; i < events && err == nil; i++ {
			err = f.publish(fmt.Sprint("event ", i))
		}
		published <- err
	}()

	got := 0
	lines := bufio.NewScanner(body)
	for got < events && lines.Scan() {
		if text, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			require.Equal(t, fmt.Sprint("event ", got), text)
			got++
		}
	}
	require.NoError(t, lines.Err())
	require.NoError(t, <-published)
	require.Equal(t, events, got)
	body.Close()
	assert.GreaterOrEqual(t, summary.Reconnects, 100)
	t.Logf("%d events over %d cuts", got, summary.Reconnects)
}

func TestFeedsResume(t *testing.T) {
	const events = 200
	for name, tc := range map[string]struct {
		start   func(*testing.T) feed
		replays bool
	}{
		"go-sse": {start: startGoSSE},
		"r3labs": {start: startR3labs, replays: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := tc.start(t)
			policy := transport.Policy{Delay: time.Millisecond, MaxBackoff: 5 * time.Millisecond, MaxAttempts: 100}
			client, url, summary := cutting(t, f, policy, 300, 800)

			// go-sse sends no header before its first event, and none of the past to a newcomer.
			connected := make(chan struct{})
			published := make(chan error, 1)
			go func() {
				var err error
				for waiting := true; waiting && err == nil; {
					err = f.publish("hello")
					select {
					case <-connected:
						waiting = false
					case <-time.After(20 * time.Millisecond):
					}
				}
				for i := 0; i <= events && err == nil; i++ {
					err = f.publish(fmt.Sprint("event ", i))
				}
				published <- err
			}()
			body := subscribe(t, client, url)
			close(connected)

			got := 0
			lines := bufio.NewScanner(body)
			for got < events && lines.Scan() {
				text, ok := strings.CutPrefix(lines.Text(), "data: ")
				if ok && (got > 0 || text != "hello") {
					require.Equal(t, fmt.Sprint("event ", got), text)
					got++
				}
			}
			require.NoError(t, lines.Err())
			require.NoError(t, <-published)
			require.Equal(t, events, got)
			body.Close()
			assert.GreaterOrEqual(t, summary.Reconnects, 5)
			assert.True(t, !tc.replays || summary.Replayed > 0)
			t.Logf("%d cuts, %d repeats dropped", summary.Reconnects, summary.Replayed)
		})
	}
}

// ntfy mixes live messages into a backlog that it is sending, so this test
// publishes only while the subscriber is away.
func TestNtfyResumes(t *testing.T) {
	const messages = 200
	f := startNtfy(t)
	// The first connection ends before any message, so the first cursor is the time of its open event.
	server := start(t, ssetest.Script{
		Handler: &httputil.ReverseProxy{
			Rewrite:  func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", f.addr },
			ErrorLog: log.New(io.Discard, "", 0),
		},
		Plan: func(n int, _ *http.Request) ssetest.Fault {
			return ssetest.Fault{Cut: ssetest.Destroy, At: 300 + n*37%500}
		},
	})
	var summary transport.Summary
	client := transport.Wrap(server.Client(), transport.Policy{
		Protocols: []transport.Protocol{protocol.Ntfy()}, Delay: time.Millisecond, IdleTimeout: time.Second,
		OnEnd: func(_ context.Context, s transport.Summary) { summary = s },
		OnAttempt: func(context.Context, transport.Attempt) {
			for i := 0; i < messages && len(server.Requests()) == 1; i++ {
				assert.NoError(t, f.publish(fmt.Sprint("event ", i)))
			}
		},
	})
	body := subscribe(t, client, server.URL+f.path)

	got := 0
	lines := bufio.NewScanner(body)
	for got < messages && lines.Scan() {
		var m struct{ Event, Message string }
		if json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &m) == nil && m.Event == "message" {
			require.Equal(t, fmt.Sprint("event ", got), m.Message)
			got++
		}
	}
	require.NoError(t, lines.Err())
	require.Equal(t, messages, got)
	body.Close()
	assert.Greater(t, summary.Reconnects, 30)

	polled, err := io.ReadAll(subscribe(t, transport.Wrap(nil, transport.Policy{Protocols: []transport.Protocol{protocol.Ntfy()}}), f.url()+"?poll=1"))
	require.NoError(t, err)
	assert.Equal(t, messages, strings.Count(string(polled), "data: "))
}
