package redis

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/interop/internal/release"
	"github.com/stitch/stitch/transport"
)

// A wanderer sends each request to the next instance, and cuts each response after a few events.
type wanderer struct {
	instances []string
	requests  atomic.Int64
}

func (w *wanderer) RoundTrip(req *http.Request) (*http.Response, error) {
	instance, _ := url.Parse(w.instances[int(w.requests.Add(1)-1)%len(w.instances)])
	req = req.Clone(req.Context())
	req.URL.Host = instance.Host
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil && resp.StatusCode == http.StatusOK {
		resp.Body = http.MaxBytesReader(nil, resp.Body, 1000)
	}
	return resp, err
}

// wander joins the stream that has a key, by a client that is dropped again and again.
func wander(t *testing.T, key string, instances ...string) *http.Response {
	client := &http.Client{Transport: transport.New(&wanderer{instances: instances}, transport.Policy{})}
	return do(t, client, newRequest(t, "POST", instances[0], key, ""))
}

// A gate is a way to a database. While it is locked, nothing sent through it arrives.
type gate struct {
	sync.RWMutex
	addr string
}

type gatedConn struct {
	net.Conn
	gate *gate
}

func (c gatedConn) Write(p []byte) (int, error) {
	c.gate.RLock()
	defer c.gate.RUnlock()
	return c.Conn.Write(p)
}

func startGate(t *testing.T, database string) *gate {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	g := &gate{addr: listener.Addr().String()}
	forward := func(to io.WriteCloser, from net.Conn) {
		io.Copy(to, from)
		to.Close()
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if server, err := net.Dial("tcp", database); assert.NoError(t, err) {
				go forward(gatedConn{server, g}, client)
				go forward(client, server)
			}
		}
	}()
	return g
}

// readPast reads a counter's stream to the end of its nth event, and returns that event's id.
func readPast(t *testing.T, body *bufio.Reader, n int32) (id string) {
	for reached := false; ; {
		line, err := body.ReadString('\n')
		require.NoError(t, err)
		reached = reached || line == fmt.Sprintf("data: %d\n", n)
		if id, ok := strings.CutPrefix(line, "id: "); ok && reached {
			return strings.TrimSpace(id)
		}
	}
}

func TestAResumeThatIsAheadOfTheStore(t *testing.T) {
	released, current := release.Released(t), release.Current(t)
	redis, postgres := dbtest.StartRedis(t), dbtest.StartPostgres(t)
	together(t, map[string]func(*testing.T){
		"Redis": func(t *testing.T) {
			testAhead(t, released, current, redis.Addr, func(addr string) []string { return []string{"--redis", "redis://" + addr} })
		},
		"PostgreSQL": func(t *testing.T) {
			testAhead(t, released, current, postgres.Addr, func(addr string) []string { return []string{"--postgres", dbtest.PostgresURL(addr)} })
		},
	})
}

func testAhead(t *testing.T, released, current release.Command, database string, flags func(addr string) []string) {
	c, g := &counter{end: make(chan struct{})}, startGate(t, database)
	here := fleet{flags(g.addr), c}.start(t, current)[0]
	others := fleet{flags(database), c}.start(t, released, current)
	first := send(t, "POST", here, "")
	resume := func(instance, id string) *http.Response {
		req := newRequest(t, "GET", instance+first.Header.Get("Content-Location"), "", "")
		req.Header.Set("Last-Event-ID", id)
		return do(t, http.DefaultClient, req)
	}

	g.Lock()
	open := sync.OnceFunc(g.Unlock)
	defer open()
	ahead := c.written.Load() + 5
	id := readPast(t, bufio.NewReader(first.Body), ahead)
	assert.Equal(t, http.StatusGone, resume(others[0], id).StatusCode, "the release cannot wait, so it is partial there")
	readers := []*reader{readAfter(t, resume(others[1], id), ahead)}

	open()
	readers[0].advance(t, ahead)
	readers = append(readers, readAfter(t, resume(others[0], id), ahead))
	close(c.end)
	for _, r := range readers {
		assert.NoError(t, r.result())
	}
}
