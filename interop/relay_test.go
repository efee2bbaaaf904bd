package interop

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genai"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// balancer sends each request to the instance that pick names.
func balancer(pick func() string) http.Handler {
	return &httputil.ReverseProxy{ErrorLog: log.New(io.Discard, "", 0), Rewrite: func(r *httputil.ProxyRequest) {
		target, _ := url.Parse(pick())
		r.SetURL(target)
	}}
}

func TestAChatCompletionThroughTheRelayAtEveryCut(t *testing.T) {
	upstream := start(t, standin.Chat(words...))
	_, relayURL := listen(t, "relay", "--to", upstream.URL)
	completions := 0
	script := ssetest.Script{TLS: true, Handler: balancer(func() string { return relayURL })}
	ssetest.EveryCut(t, script, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		completions++
		text, err := openaiChat(transport.Wrap(s.Client(), transport.Policy{Delay: -1, MaxWait: time.Nanosecond}), s.URL)
		require.Equal(t, sentence, text)
		require.Len(t, upstream.Requests(), completions)
		return text, err
	})
	assert.Greater(t, completions, 500)

	script.Faults = []ssetest.Fault{{Cut: ssetest.Destroy, At: 200}}
	server := start(t, script)
	text, err := openaiChat(transport.Wrap(server.Client(), transport.Policy{}), server.URL)
	require.NoError(t, err)
	assert.Equal(t, sentence, text, "with the default waits too")
}

// A cluster is two relay processes on one Redis, before an upstream that counts to a number.
type cluster struct {
	redis     *dbtest.Redis
	relays    [2]*program.Server
	urls      [2]string
	runs      atomic.Int32
	cancelled chan struct{}
}

func startCluster(t *testing.T, upTo int) *cluster {
	c := &cluster{redis: dbtest.StartRedis(t), cancelled: make(chan struct{}, 10)}
	upstream := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		for n := range upTo {
			select {
			case <-time.After(10 * time.Millisecond):
				fmt.Fprintf(w, "data: %d\n\n", n)
				w.(http.Flusher).Flush()
			case <-r.Context().Done():
				c.cancelled <- struct{}{}
				return
			}
		}
	})})
	for i := range c.relays {
		c.relays[i], c.urls[i] = listen(t, "relay", "--to", upstream.URL, "--redis", "redis://"+c.redis.Addr)
	}
	return c
}

// A counter reads the upstream's numbers through a default Stitch client, and checks their order.
type counter struct {
	*http.Response
	t     *testing.T
	lines *bufio.Scanner
	next  int
}

func ask(t *testing.T, method, url string) *counter {
	req, _ := http.NewRequestWithContext(t.Context(), method, url, nil)
	req.Header.Set("Authorization", "Bearer key")
	resp, err := transport.Wrap(nil, transport.Policy{}).Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return &counter{Response: resp, t: t, lines: bufio.NewScanner(resp.Body)}
}

func (c *counter) location() string { return "/" + c.Header.Get("Content-Location") }

// readTo reads until it has n numbers, or the stream ends.
func (c *counter) readTo(n int) error {
	for c.next < n && c.lines.Scan() {
		if text, ok := strings.CutPrefix(c.lines.Text(), "data: "); ok {
			require.Equal(c.t, fmt.Sprint(c.next), text)
			c.next++
		}
	}
	return c.lines.Err()
}

const endless = 10_000

func TestAStreamBegunOnOneInstanceIsResumedOnTheOther(t *testing.T) {
	t.Parallel()
	c := startCluster(t, 100)
	var requests atomic.Int32
	front := start(t, ssetest.Script{
		Handler: balancer(func() string { return c.urls[(requests.Add(1)-1)%2] }),
		Plan:    func(int, *http.Request) ssetest.Fault { return ssetest.Fault{Cut: ssetest.Destroy, At: 700} },
	})
	stream := ask(t, "POST", front.URL)
	require.NoError(t, stream.readTo(endless))
	assert.Equal(t, 100, stream.next)
	assert.Greater(t, requests.Load(), int32(5))
	assert.EqualValues(t, 1, c.runs.Load())
}

func TestDeleteOnEitherInstanceStopsTheRun(t *testing.T) {
	t.Parallel()
	c := startCluster(t, endless)
	for _, url := range c.urls {
		stream := ask(t, "POST", c.urls[0])
		require.NoError(t, stream.readTo(3))
		assert.Equal(t, 204, ask(t, "DELETE", url+stream.location()).StatusCode)
		assert.ErrorIs(t, stream.readTo(endless), transport.ErrExpired)
		<-c.cancelled
	}
}

func TestReadersLearnThatTheProducerDied(t *testing.T) {
	t.Parallel()
	c := startCluster(t, endless)
	stream := ask(t, "GET", c.urls[1]+ask(t, "POST", c.urls[0]).location())
	require.NoError(t, stream.readTo(10))
	c.relays[0].Stop(syscall.SIGKILL)
	killed := time.Now()
	assert.ErrorIs(t, stream.readTo(endless), transport.ErrExpired)
	assert.Less(t, time.Since(killed), 30*time.Second)
	t.Log("learned after", time.Since(killed))
}

func TestARestartOfRedisGivesNoGapAndNoFalseEnd(t *testing.T) {
	for _, saved := range []string{"nothing", "an older snapshot", "everything"} {
		t.Run(saved, func(t *testing.T) {
			t.Parallel()
			const upTo = 300
			c := startCluster(t, upTo)
			near := ask(t, "POST", c.urls[0])
			far := ask(t, "GET", c.urls[1]+near.location())
			require.NoError(t, far.readTo(10))
			switch admin := c.redis.Client(t); saved {
			case "an older snapshot":
				require.NoError(t, admin.Save(t.Context()).Err())
				require.NoError(t, far.readTo(60))
			case "everything":
				require.NoError(t, admin.ConfigSet(t.Context(), "save", "3600 1").Err())
			}
			c.redis.Stop(syscall.SIGTERM)
			c.redis.Start(t)

			for _, stream := range []*counter{near, far} {
				err := stream.readTo(endless)
				assert.True(t, isPartial(err) || (err == nil && stream.next == upTo), "%d events, then %v", stream.next, err)
				t.Logf("%d events, then %v", stream.next, err)
			}
			after := ask(t, "GET", c.urls[1]+ask(t, "POST", c.urls[0]).location())
			require.NoError(t, after.readTo(20))
			assert.Equal(t, 20, after.next, "the relays work again")
		})
	}
}

func TestAPartialStreamIsAnErrorBehindNginx(t *testing.T) {
	t.Parallel()
	const events = 2000
	event := "data: " + strings.Repeat("x", 1000) + "\n"
	upstream := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, strings.Repeat(event+"\n", events))
		if r.URL.Path == "/dies" {
			io.WriteString(w, `data: {"n":2,"text":"hal`)
		}
	})})
	rl := httptest.NewServer(relay.New(balancer(func() string { return upstream.URL }), relay.Options{}))
	defer rl.Close()
	front := "http://" + program.DefaultNginx(t, rl.Listener.Addr().String())

	for path, want := range map[string]error{"/dies": io.ErrUnexpectedEOF, "/lives": nil} {
		resp, err := http.Post(front+path, "text/plain", nil)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		assert.Equal(t, want, err, path)
		assert.Equal(t, events, strings.Count(string(body), event), path)
		assert.NotContains(t, string(body), "hal", path)
	}
}

func TestGooglesSDKReadsABareStreamAtEveryCut(t *testing.T) {
	var runs atomic.Int32
	gemini := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		runs.Add(1)
		w.Header().Set("Content-Type", "text/event-stream")
		for _, text := range []string{"a", "a", "b"} {
			fmt.Fprintf(w, `data: {"candidates":[{"content":{"parts":[{"text":%q}]}}]}`+"\r\n\r\n", text)
		}
		io.WriteString(w, `data: {"candidates":[{"finishReason":"STOP"}]}`+"\r\n\r\n")
	})
	rl := relay.New(gemini, relay.Options{Bare: func(r *http.Request) bool { return r.Header.Get("X-Goog-Api-Client") != "" }})
	for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
		ssetest.EveryCut(t, ssetest.Script{Handler: rl}, cut, func(s *ssetest.Server) (text string, err error) {
			runs.Store(0)
			client, err := genai.NewClient(t.Context(), &genai.ClientConfig{
				APIKey: "key", Backend: genai.BackendGeminiAPI, HTTPOptions: genai.HTTPOptions{BaseURL: s.URL},
				HTTPClient: transport.Wrap(s.Client(), transport.Policy{Delay: -1, MaxWait: time.Nanosecond}),
			})
			require.NoError(t, err)
			for chunk, err := range client.Models.GenerateContentStream(t.Context(), "model", genai.Text("prompt"), nil) {
				require.NoError(t, err)
				text += chunk.Text()
			}
			require.Equal(t, "aab", text)
			require.EqualValues(t, 1, runs.Load())
			return text, nil
		})
	}
}

func TestNoHandlerOrReaderNoticesTenSecondsWithoutRedis(t *testing.T) {
	t.Parallel()
	server := dbtest.StartDurableRedis(t)
	goOn := make(chan struct{})
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for n := 0; ; n++ {
			_, err := fmt.Fprintf(w, "data: %d\n\n", n)
			select {
			case <-time.After(20 * time.Millisecond):
			case <-goOn:
				io.WriteString(w, "data: [DONE]\n\n")
				return
			}
			if !assert.NoError(t, errors.Join(err, context.Cause(r.Context()))) {
				return
			}
		}
	})
	var urls [2]string
	for i := range urls {
		streams := redisstore.New(server.Client(t), redisstore.Options{})
		defer streams.Close()
		instance := httptest.NewServer(relay.New(handler, relay.Options{Store: streams}))
		defer instance.Close()
		urls[i] = instance.URL
	}
	// Plain clients, which would show any break.
	near, err := http.Post(urls[0], "text/plain", nil)
	require.NoError(t, err)
	defer near.Body.Close()
	far, err := http.Get(urls[1] + near.Header.Get("Content-Location"))
	require.NoError(t, err)
	defer far.Body.Close()

	server.Restart(t, 10*time.Second)
	close(goOn)
	for _, resp := range []*http.Response{near, far} {
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Contains(t, string(body), "\n:\n", "a heartbeat")
		events := whatwg.Parse(string(body)).Events
		require.Equal(t, "[DONE]", events[len(events)-1].Data)
		for n, event := range events[:len(events)-1] {
			require.Equal(t, fmt.Sprint(n), event.Data)
		}
	}
}
