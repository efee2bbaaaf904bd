package interop

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gosse "github.com/tmaxmax/go-sse"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// cutting returns a client whose every connection goes through Toxiproxy, which
// cuts it after a random number of bytes, from least to most. Each has a proxy of
// its own, because changing a toxic that has been used is a data race.
func cutting(t *testing.T, policy transport.Policy, least, most int) (*http.Client, *transport.Summary) {
	api := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	random := rand.New(rand.NewPCG(1, 2))
	dial := func(ctx context.Context, network, addr string) (net.Conn, error) {
		proxy := toxiproxy.NewProxy(api, "feed", "127.0.0.1:0", addr)
		toxic := fmt.Sprintf(`{"type":"limit_data","attributes":{"bytes":%d}}`, least+random.IntN(most-least))
		if _, err := proxy.Toxics.AddToxicJson(strings.NewReader(toxic)); err != nil {
			return nil, err
		}
		if err := proxy.Start(); err != nil {
			return nil, err
		}
		t.Cleanup(proxy.Stop)
		return new(net.Dialer).DialContext(ctx, network, proxy.Listen)
	}
	summary := new(transport.Summary)
	policy.OnEnd = func(_ context.Context, s transport.Summary) { *summary = s }
	return transport.Wrap(&http.Client{Transport: &http.Transport{DialContext: dial}, Timeout: 3 * time.Minute}, policy), summary
}

func TestNchanTenThousandEvents(t *testing.T) {
	const events = 10_000
	f := startNchan(t)
	require.NoError(t, f.publish("event 0"))
	client, summary := cutting(t, transport.Policy{Delay: time.Millisecond}, 400, 4000)
	body := subscribe(t, client, f.url())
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
			client, summary := cutting(t, policy, 300, 800)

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
			body := subscribe(t, client, f.url())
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

// With automatic ids, go-sse answers a resume from its newest event with its whole buffer.
func TestGoSSEReplayingItsBuffer(t *testing.T) {
	replayer, err := gosse.NewFiniteReplayer(3, true)
	require.NoError(t, err)
	feed := &gosse.Server{Provider: &gosse.Joe{Replayer: replayer}}
	defer feed.Shutdown(context.Background())
	server := httptest.NewServer(feed)
	defer server.Close()
	published := 0
	publish := func() {
		m := &gosse.Message{}
		m.AppendData(fmt.Sprint("event ", published))
		published++
		require.NoError(t, feed.Publish(m))
	}
	publish()
	publish()

	resumed, summary := make(chan struct{}, 2), transport.Summary{}
	client := &http.Client{Transport: transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
		defer func() { resumed <- struct{}{} }()
		return server.Client().Transport.RoundTrip(r)
	}), transport.Policy{Delay: -1, OnEnd: func(_ context.Context, s transport.Summary) { summary = s }})}
	req, _ := http.NewRequestWithContext(t.Context(), "GET", server.URL, nil)
	req.Header.Set("Last-Event-ID", "0")
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	<-resumed
	publish()
	publish()
	expect := func(ids ...int) {
		for _, id := range ids {
			want := fmt.Sprintf("id: %[1]d\ndata: event %[1]d\n\n", id)
			got := make([]byte, len(want))
			_, err := io.ReadFull(resp.Body, got)
			require.NoError(t, err)
			require.Equal(t, want, string(got))
		}
	}
	expect(1, 2, 3)

	server.CloseClientConnections()
	go func() {
		<-resumed
		publish()
	}()
	expect(4)
	resp.Body.Close()
	assert.Positive(t, summary.Replayed)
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
