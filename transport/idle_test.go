package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestHeartbeatsAndSlowCallersAreNoDrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, times := virtual(transport.Policy{IdleTimeout: 5 * time.Second, Rules: endAtClose},
			func(_ int, r *http.Request) (*http.Response, error) {
				return streamOf(r, func(_ context.Context, w io.Writer) error {
					io.WriteString(w, ev(1))
					for range 5 {
						io.WriteString(w, ":\n")
						time.Sleep(4 * time.Second)
					}
					return nil
				}), nil
			})
		body := open(t, client, request(t, "GET", nowhere, ""))
		readN(t, body, len(ev(1)))
		time.Sleep(time.Hour)
		rest, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.Equal(t, ":\n:\n:\n:\n:\n", string(rest))
		assert.Len(t, *times, 1)
	})
}

func TestIdleTimeoutBoundsEveryWaitForTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const idle = 100 * time.Millisecond
		client, times := virtual(quick(transport.Policy{IdleTimeout: idle, MaxAttempts: 3}), func(n int, r *http.Request) (*http.Response, error) {
			if n%2 == 1 {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			resp := streamOf(r, func(ctx context.Context, w io.Writer) error {
				io.WriteString(w, ev(1))
				<-ctx.Done()
				return ctx.Err()
			})
			if n > 0 {
				resp.StatusCode = 503
			}
			return resp, nil
		})
		_, err := readAll(t, client, request(t, "GET", nowhere, ""))
		partial(t, err, transport.ErrExhausted)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.NotErrorIs(t, err, context.Canceled)
		assert.Equal(t, 4*idle, time.Since((*times)[0]))
	})
}

// mutable is a socket that can go dead without closing.
type mutable struct {
	net.Conn
	dead *atomic.Bool
}

func (m mutable) Write(p []byte) (int, error) {
	if m.dead.Load() {
		return len(p), nil
	}
	return m.Conn.Write(p)
}

func TestADeadHTTP2ConnectionIsLeft(t *testing.T) {
	server := serveAs(t, ssetest.Script{HTTP2: true}, stall(ev(1)), clean(ev(2)))
	var dials atomic.Int32
	var dead atomic.Bool
	server.Client().Transport.(*http.Transport).DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err == nil && dials.Add(1) == 1 {
			conn = mutable{conn, &dead}
		}
		return conn, err
	}
	policy := quick(transport.Policy{IdleTimeout: 500 * time.Millisecond, MaxAttempts: 1, Rules: endAtClose})
	body := open(t, transport.Wrap(server.Client(), policy), request(t, "GET", server.URL, ""))
	readN(t, body, len(ev(1)))
	dead.Store(true)
	rest, err := io.ReadAll(body)
	require.NoError(t, err)
	assert.Equal(t, ev(2), string(rest))
	assert.EqualValues(t, 2, dials.Load())
}

func TestAnIdleStreamSparesItsNeighbours(t *testing.T) {
	proceed := make(chan struct{})
	server := start(t, ssetest.Script{HTTP2: true, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		if r.Header.Get("Last-Event-ID") == "" {
			io.WriteString(w, ev(1))
			w.(http.Flusher).Flush()
			select {
			case <-proceed:
			case <-r.Context().Done():
			}
		}
		io.WriteString(w, ev(2))
	})})
	neighbour := open(t, server.Client(), request(t, "GET", server.URL, ""))
	got, err := get(t, server, transport.Policy{IdleTimeout: 300 * time.Millisecond, Rules: endAtClose})
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)

	close(proceed)
	rest, err := io.ReadAll(neighbour)
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), string(rest))
}

// heartbeats writes text at intervals, until ctx ends.
func heartbeats(ctx context.Context, w io.Writer, every time.Duration, text string) error {
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(every):
			io.WriteString(w, text)
		}
	}
}

func TestEventTimeout(t *testing.T) {
	const ping = "event: ping\ndata: {}\n\n"
	for name, tc := range map[string]struct {
		method, beat string
		rules        transport.Rules
		want         error
	}{
		"comments, passed through": {"POST", ": waiting\n", transport.Rules{}, transport.ErrNotResumable},
		"comments":                 {"POST", ": waiting\n", terminal, transport.ErrNotResumable},
		"an API's own heartbeat":   {"POST", ping, transport.Rules{Terminal: ofType("fin"), Heartbeat: ofType("ping")}, transport.ErrNotResumable},
		"on every connection":      {"GET", ": waiting\n", terminal, transport.ErrExhausted},
		"events hold it off":       {"POST", ping, terminal, context.DeadlineExceeded},
		"also when passed through": {"POST", ping, transport.Rules{}, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				policy := transport.Policy{Rules: tc.rules, EventTimeout: time.Minute, IdleTimeout: 20 * time.Second}
				client, times := virtual(policy, func(_ int, r *http.Request) (*http.Response, error) {
					return streamOf(r, func(ctx context.Context, w io.Writer) error {
						io.WriteString(w, ev(1))
						return heartbeats(ctx, w, 7*time.Second, tc.beat)
					}), nil
				})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				_, err := readAll(t, client, request(t, tc.method, nowhere, "").WithContext(ctx))
				require.ErrorIs(t, err, tc.want)
				if tc.want != context.DeadlineExceeded {
					assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
					assert.Equal(t, time.Minute, time.Since((*times)[len(*times)-1]))
				}
			})
		})
	}
}

func TestEventTimeoutDoesNotCountASlowCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := virtual(transport.Policy{Rules: terminal, EventTimeout: time.Second}, func(_ int, r *http.Request) (*http.Response, error) {
			return streamOf(r, func(_ context.Context, w io.Writer) error {
				io.WriteString(w, ":\n")
				io.WriteString(w, fin)
				return nil
			}), nil
		})
		body := open(t, client, request(t, "POST", nowhere, ""))
		readN(t, body, 2)
		time.Sleep(time.Hour)
		rest, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.Equal(t, fin, string(rest))
	})
}
