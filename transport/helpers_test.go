package transport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A conn is the server's side of one request.
type conn struct {
	ssetest.Fault
	text string
}

func drop(text string) conn  { return conn{ssetest.Fault{Cut: ssetest.Destroy, At: len(text)}, text} }
func stall(text string) conn { return conn{ssetest.Fault{Cut: ssetest.Stall, At: len(text)}, text} }
func clean(text string) conn { return conn{text: text} }
func status(code int) conn   { return conn{Fault: ssetest.Fault{Status: code}} }

func redirect(code int, to string) conn {
	return conn{Fault: ssetest.Fault{Status: code, Location: to}}
}

func (c conn) with(name, value string) conn {
	c.Header = c.Header.Clone()
	if c.Header == nil {
		c.Header = http.Header{}
	}
	c.Header.Add(name, value)
	return c
}

// serve answers the requests with conns in turn, and later ones with 204.
func serve(t *testing.T, conns ...conn) *ssetest.Server {
	return serveAs(t, ssetest.Script{}, conns...)
}

func serveAs(t *testing.T, script ssetest.Script, conns ...conn) *ssetest.Server {
	var texts sync.Map
	script.Plan = func(n int, r *http.Request) ssetest.Fault {
		if n >= len(conns) {
			if conns != nil && conns[0].Header.Get("Stitch-Cursor") != "" {
				return status(http.StatusNoContent).with("Stitch-Cursor", r.Header.Get("Last-Event-ID")).Fault
			}
			return status(http.StatusNoContent).Fault
		}
		texts.Store(r.URL, conns[n].text)
		return conns[n].Fault
	}
	script.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Get("Content-Type") == "" {
			w.Header().Set("Content-Type", "text/event-stream")
		}
		text, _ := texts.Load(r.URL)
		io.WriteString(w, text.(string))
	})
	return start(t, script)
}

func start(t *testing.T, script ssetest.Script) *ssetest.Server {
	server := ssetest.NewServer(script)
	t.Cleanup(server.Close)
	return server
}

// quick takes the waits out of a policy.
func quick(p transport.Policy) transport.Policy {
	p.Delay = -1
	p.Backoff = func(time.Duration, time.Duration, int, *http.Response) time.Duration { return 0 }
	return p
}

func request(t *testing.T, method, url, body string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header[header[i]] = []string{header[i+1]}
	}
	return req
}

func open(t *testing.T, client *http.Client, req *http.Request) io.ReadCloser {
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func readAll(t *testing.T, client *http.Client, req *http.Request) (string, error) {
	body := open(t, client, req)
	defer body.Close()
	got, err := io.ReadAll(body)
	return string(got), err
}

// get reads the server's stream through Stitch, with no waits.
func get(t *testing.T, server *ssetest.Server, p transport.Policy, header ...string) (string, error) {
	return readAll(t, transport.Wrap(server.Client(), quick(p)), request(t, "GET", server.URL, "", header...))
}

func readN(t *testing.T, r io.Reader, n int) string {
	buf := make([]byte, n)
	_, err := io.ReadFull(r, buf)
	require.NoError(t, err)
	return string(buf)
}

func cursors(server *ssetest.Server) (out []string) {
	for _, r := range server.Requests() {
		out = append(out, r.Cursor)
	}
	return out
}

// ev returns the events with these ids, and span those from one id to another.
func ev(ids ...int) string {
	var out strings.Builder
	for _, id := range ids {
		fmt.Fprintf(&out, "id: %d\ndata: event %d\n\n", id, id)
	}
	return out.String()
}

func span(from, to int) string {
	var out strings.Builder
	for id := from; id <= to; id++ {
		out.WriteString(ev(id))
	}
	return out.String()
}

func partial(t *testing.T, err, sentinel error) *transport.Error {
	t.Helper()
	require.ErrorIs(t, err, sentinel)
	require.NotErrorIs(t, err, io.EOF)
	var e *transport.Error
	require.ErrorAs(t, err, &e)
	return e
}

func ofType(name string) func(transport.Event) bool {
	return func(e transport.Event) bool { return string(e.Type) == name }
}

// A scenario is a server's connections, and what a GET must make of them.
type scenario struct {
	policy  transport.Policy
	rules   transport.Rules
	script  ssetest.Script
	header  []string
	conns   []conn
	want    string
	err     error
	cursors []string // of every request, if given
}

func run(t *testing.T, scenarios map[string]scenario) {
	for name, s := range scenarios {
		t.Run(name, func(t *testing.T) {
			server := serveAs(t, s.script, s.conns...)
			s.policy.Rules = s.rules
			got, err := get(t, server, s.policy, s.header...)
			require.Equal(t, s.want, got)
			if s.err == nil {
				require.NoError(t, err)
			} else {
				partial(t, err, s.err)
			}
			if s.cursors != nil {
				require.Equal(t, s.cursors, cursors(server))
			}
		})
	}
}

// The rest stands in for sockets, which virtual time cannot wait on.

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var errRefused = errors.New("connection refused")

// streamOf answers with what write sends, and ends with its error.
func streamOf(r *http.Request, write func(ctx context.Context, w io.Writer) error) *http.Response {
	pr, pw := io.Pipe()
	ctx, cancel := context.WithCancel(r.Context())
	context.AfterFunc(ctx, func() { pw.CloseWithError(ctx.Err()) })
	go func() { pw.CloseWithError(write(ctx, pw)) }()
	resp := answer(http.StatusOK, "Content-Type", "text/event-stream")
	resp.Body = struct {
		io.Reader
		io.Closer
	}{pr, closeFunc(func() error { cancel(); return pr.Close() })}
	return resp
}

type closeFunc func() error

func (f closeFunc) Close() error { return f() }

func dropping(r *http.Request, text string) *http.Response {
	return streamOf(r, func(_ context.Context, w io.Writer) error {
		io.WriteString(w, text)
		return io.ErrUnexpectedEOF
	})
}

func answer(code int, header ...string) *http.Response {
	resp := &http.Response{StatusCode: code, Header: http.Header{}, Body: http.NoBody}
	for i := 0; i < len(header); i += 2 {
		resp.Header.Set(header[i], header[i+1])
	}
	return resp
}

// virtual is a client whose nth request is answered by f, and the times of its requests.
func virtual(p transport.Policy, f func(n int, r *http.Request) (*http.Response, error)) (*http.Client, *[]time.Time) {
	var times []time.Time
	return &http.Client{Transport: transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
		times = append(times, time.Now())
		return f(len(times)-1, r)
	}), p)}, &times
}

const nowhere = "http://stream.invalid/"
