package clients

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func client(p transport.Policy) *http.Client {
	return transport.Wrap(&http.Client{Transport: &http.Transport{}}, p)
}

func proxyTo(t *testing.T, upstream string, via http.RoundTripper) http.Handler {
	to, err := url.Parse(upstream)
	require.NoError(t, err)
	return &httputil.ReverseProxy{Transport: via, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(to) }}
}

// relayFor is a relay in front of the server at upstream.
func relayFor(t *testing.T, upstream string, store relay.Store) http.Handler {
	return relay.New(proxyTo(t, upstream, relay.Upstream(nil, nil)), relay.Options{Store: store, Answers: always})
}

func impatientHAProxy(t *testing.T, server string) string {
	own := program.FreeAddr(t)
	program.HAProxy(t, own, fmt.Sprintf(`global
	maxconn 100
defaults
	mode http
	timeout connect 5s
	timeout client 50s
	timeout server 500ms
listen impatient
	bind %s
	server only %s
`, own, strings.TrimPrefix(server, "http://")))
	return "http://" + own
}

func TestLateHeadersBehindHAProxy(t *testing.T) {
	t.Parallel()
	for name, ask := range map[string]func(*testing.T, *http.Client, string) (string, error){"streamed": streamed, "plain": plain} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newModel()
			m.headers = make(chan struct{})
			balancer := impatientHAProxy(t, serve(t, relayFor(t, serve(t, m), nil)))

			// The model thinks until the balancer has given up on the POST, and on a resume too.
			text, err := ask(t, client(transport.Policy{Relayed: true, OnAttempt: func(_ context.Context, a transport.Attempt) {
				select {
				case <-m.headers:
				default:
					if a.Status == http.StatusGatewayTimeout {
						close(m.headers)
					}
				}
			}}), balancer)
			require.NoError(t, err)
			assert.Equal(t, proverb, text)
			assert.EqualValues(t, 1, m.runs.Load())
		})
	}
	t.Run("without Relayed, each of the SDK's retries is a run", func(t *testing.T) {
		t.Parallel()
		m := newModel()
		m.headers = make(chan struct{})
		defer close(m.headers)
		_, err := streamed(t, client(transport.Policy{}), impatientHAProxy(t, serve(t, relayFor(t, serve(t, m), nil))))
		assert.ErrorContains(t, err, "504")
		assert.EqualValues(t, 3, m.runs.Load())
	})
}

func TestStopEndsTheUpstreamsRequest(t *testing.T) {
	layouts := map[string]func(t *testing.T, upstream string) http.Handler{
		"one instance": func(t *testing.T, upstream string) http.Handler { return relayFor(t, upstream, nil) },
		"from another instance": func(t *testing.T, upstream string) http.Handler {
			db := redis.NewClient(&redis.Options{Addr: dbtest.StartRedis(t).Addr})
			t.Cleanup(func() { db.Close() })
			instance := func() http.Handler {
				store := redisstore.New(db, redisstore.Options{})
				t.Cleanup(func() { store.Close() })
				return relayFor(t, upstream, store)
			}
			mux := http.NewServeMux()
			mux.Handle("POST /", instance())
			mux.Handle("/", instance())
			return mux
		},
	}
	for name, layout := range layouts {
		for _, when := range []string{"before the headers", "by a cancel in mid-answer", "by a Close in mid-answer"} {
			t.Run(name+", "+when, func(t *testing.T) {
				m := newModel()
				m.rest = make(chan struct{})
				sdk := chat(client(transport.Policy{Relayed: true, StopOnCancel: true}), serve(t, layout(t, serve(t, m))))
				defer close(m.rest)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()

				if when == "before the headers" {
					m.headers = m.rest
					go sdk.NewStreaming(ctx, question)
					within(t, time.Minute, m.began)
					cancel()
				} else {
					stream := sdk.NewStreaming(ctx, question)
					defer stream.Close()
					require.True(t, stream.Next(), stream.Err())
					if when == "by a cancel in mid-answer" {
						cancel()
					} else {
						go stream.Close()
					}
				}
				within(t, time.Minute, m.cancelled)
			})
		}
	}
}

func TestAStopThroughAnOutageOfTwoSeconds(t *testing.T) {
	t.Parallel()
	m := newModel()
	m.rest = make(chan struct{})
	behind := relayFor(t, serve(t, m), nil)
	var backAt atomic.Pointer[time.Time]
	var refused atomic.Int32
	url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if back := backAt.Load(); back != nil && time.Now().Before(*back) {
			refused.Add(1)
			panic(http.ErrAbortHandler)
		}
		behind.ServeHTTP(w, r)
	}))
	stopped := make(chan struct{})
	stream := chat(client(transport.Policy{StopOnCancel: true, OnStop: func(_ context.Context, err error) {
		assert.NoError(t, err)
		close(stopped)
	}}), url).NewStreaming(t.Context(), question)
	require.True(t, stream.Next(), stream.Err())

	backAt.Store(new(time.Now().Add(2 * time.Second)))
	stream.Close()
	within(t, time.Minute, m.cancelled)
	within(t, time.Minute, stopped)
	assert.Positive(t, refused.Load())
}

func TestAWholeAnswerCostsOneRequest(t *testing.T) {
	// With no protocols, only the end line can tell the client that a stream is whole.
	for _, p := range []transport.Policy{{NoBuiltinProtocols: true}, {}} {
		p.Relayed, p.StopOnCancel = true, true
		server := front(t, relayFor(t, serve(t, newModel()), nil))
		for _, ask := range []func(*testing.T, *http.Client, string) (string, error){streamed, plain, readWhole} {
			text, err := ask(t, transport.Wrap(nil, p), server.URL)
			require.NoError(t, err)
			assert.Contains(t, text, "time")
		}
		assert.Equal(t, []string{"POST", "POST", "POST"}, methods(server))
	}
}

func readWhole(_ *testing.T, client *http.Client, url string) (string, error) {
	resp, err := client.Post(url+"/v1/chat/completions", "application/json", strings.NewReader(`{"stream":true}`))
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func TestRelayedAtAServerThatIsNoRelay(t *testing.T) {
	for name, post := range map[string]http.HandlerFunc{
		"an answer": newModel().ServeHTTP,
		"a refusal": func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusBadRequest) },
		"a long 503": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, strings.Repeat("busy ", 1e5), http.StatusServiceUnavailable)
		},
		"a lost connection":  func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"a wait that is cut": func(_ http.ResponseWriter, r *http.Request) { io.ReadAll(r.Body); <-r.Context().Done() },
	} {
		t.Run(name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.Handle("POST /", post)
			mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, "HEAD", r.Method)
				http.Redirect(w, r, "/elsewhere", http.StatusFound)
			})
			url := serve(t, mux)
			outcome := func(p transport.Policy) string {
				c := client(p)
				if name == "a wait that is cut" {
					c.Timeout = 200 * time.Millisecond
				}
				got, err := readWhole(t, c, url)
				if timeout, ok := err.(interface{ Timeout() bool }); ok && timeout.Timeout() {
					return "a timeout" // net/http words it in two ways
				}
				return fmt.Sprint(got, err)
			}
			assert.Equal(t, outcome(transport.Policy{}), outcome(transport.Policy{Relayed: true, StopOnCancel: true}))
		})
	}
}

// A gateway between two relays may end a response cleanly in mid-answer.
func TestARelayInFrontOfAnother(t *testing.T) {
	for name, ask := range map[string]func(*testing.T, *http.Client, string) (string, error){"streamed": streamed, "plain": plain} {
		whole, err := readWhole(t, http.DefaultClient, serve(t, relayFor(t, serve(t, newModel()), nil)))
		require.NoError(t, err)
		at := strings.Index(whole, "\n\n") + len("\n\n") - len("200 ")
		if name == "plain" {
			at = 9
		}
		m := newModel()
		inner := front(t, relayFor(t, serve(t, m), nil), ssetest.Fault{Cut: ssetest.End, At: at})
		text, err := ask(t, http.DefaultClient, serve(t, relayFor(t, inner.URL, nil)))
		require.NoError(t, err, name)
		assert.Equal(t, proverb, text, name)
		assert.EqualValues(t, 1, m.runs.Load(), name)
	}
}
