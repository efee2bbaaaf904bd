package e2e

import (
	"bufio"
	"context"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/pgstore"
	"github.com/stitch/stitch/relay/redisstore"
)

func TestMain(m *testing.M) {
	logging.Disable()
	// After Redis has gone, go-redis dials again each second, and notices a Close only then.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func redisStore(t *testing.T, server *dbtest.Redis) relay.Store {
	s := redisstore.New(server.Client(t), redisstore.Options{})
	t.Cleanup(func() { s.Close() })
	return s
}

func postgresStore(t *testing.T, server *dbtest.Postgres) relay.Store {
	s := pgstore.New(dbtest.PostgresPool(t, server.URL()), pgstore.Options{})
	t.Cleanup(func() { s.Close() })
	return s
}

// withEachStore gives a test options whose owner is the X-User header.
func withEachStore(t *testing.T, test func(*testing.T, relay.Options)) {
	t.Run("memory", func(t *testing.T) { test(t, options(relay.NewMemoryStore(0))) })
	t.Run("redis", func(t *testing.T) { test(t, options(redisStore(t, dbtest.StartRedis(t)))) })
	t.Run("postgres", func(t *testing.T) { test(t, options(postgresStore(t, dbtest.StartPostgres(t)))) })
}

// withTwoInstances gives a test the options of two relays that share their streams.
// On a database they share nothing else.
func withTwoInstances(t *testing.T, test func(t *testing.T, near, far relay.Options)) {
	t.Run("memory", func(t *testing.T) {
		o := options(relay.NewMemoryStore(0))
		test(t, o, o)
	})
	t.Run("redis", func(t *testing.T) {
		server := dbtest.StartRedis(t)
		test(t, options(redisStore(t, server)), options(redisStore(t, server)))
	})
	t.Run("postgres", func(t *testing.T) {
		server := dbtest.StartPostgres(t)
		test(t, options(postgresStore(t, server)), options(postgresStore(t, server)))
	})
}

// results sets OnEnd, and returns what it is told.
func results(o *relay.Options) <-chan relay.Result {
	ended := make(chan relay.Result, 100)
	o.OnEnd = func(_ context.Context, r relay.Result) { ended <- r }
	return ended
}

func options(s relay.Store) relay.Options {
	return relay.Options{Store: s, Anonymous: true, Logger: slog.New(slog.DiscardHandler), Owner: func(r *http.Request) string { return r.Header.Get("X-User") }}
}

// A job is a handler that does as the test says, step by step.
type job struct {
	steps     chan func(http.ResponseWriter)
	runs      atomic.Int32
	cancelled chan error // the cause
}

func newJob() *job {
	return &job{steps: make(chan func(http.ResponseWriter), 100), cancelled: make(chan error, 100)}
}

func (j *job) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	j.runs.Add(1)
	w.Header().Set("Content-Type", "text/event-stream")
	for {
		select {
		case step := <-j.steps:
			if step == nil {
				return
			}
			step(w)
		case <-r.Context().Done():
			j.cancelled <- context.Cause(r.Context())
			return
		}
	}
}

func (j *job) write(text string) *job {
	j.steps <- func(w http.ResponseWriter) { io.WriteString(w, text) }
	return j
}

func (j *job) say(data string) *job { return j.write("data: " + data + "\n\n") }

func (j *job) finish() *job {
	j.steps <- nil
	return j
}

// A site is a relay behind a server.
type site struct {
	t      *testing.T
	relay  *relay.Relay
	client *http.Client
	url    string
}

func serve(t *testing.T, handler http.Handler, o relay.Options, edits ...func(*httptest.Server)) *site {
	rl := relay.New(handler, o)
	server := httptest.NewUnstartedServer(rl)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	for _, edit := range edits {
		edit(server)
	}
	server.Start()
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		rl.Shutdown(ctx)
		server.Close()
	})
	return &site{t, rl, server.Client(), server.URL + "/run"}
}

func (s *site) request(method, query, body string, header ...string) *http.Request {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+query, strings.NewReader(body))
	require.NoError(s.t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	return req
}

type reply struct {
	*http.Response
	t     *testing.T
	lines *bufio.Reader
}

func (s *site) do(method, query, body string, header ...string) *reply {
	resp, err := s.client.Do(s.request(method, query, body, header...))
	require.NoError(s.t, err)
	s.t.Cleanup(func() { resp.Body.Close() })
	return &reply{resp, s.t, bufio.NewReader(resp.Body)}
}

// later sends a request whose answer the test does not wait for yet.
func (s *site) later(method, query, body string, header ...string) <-chan *reply {
	answer := make(chan *reply, 1)
	go func() {
		defer close(answer)
		answer <- s.do(method, query, body, header...)
	}()
	return answer
}

// leaveEarly sends a request, and leaves once the job has had that many runs.
func (s *site) leaveEarly(j *job, runs int32, body string, header ...string) {
	ctx, cancel := context.WithCancel(s.t.Context())
	go func() {
		j.awaitRuns(s.t, runs)
		cancel()
	}()
	_, err := s.client.Do(s.request("POST", "", body, header...).WithContext(ctx))
	require.ErrorIs(s.t, err, context.Canceled)
}

func (r *reply) location() string { return r.Header.Get("Content-Location") }

func (r *reply) id(n string) string {
	_, stream, _ := strings.Cut(r.location(), "stitch_stream=")
	return stream[:min(len(stream), 32)] + "." + n
}

// next returns the data of the next event.
func (r *reply) next() string {
	for text := ""; ; {
		line, err := r.lines.ReadString('\n')
		require.NoError(r.t, err)
		text += line
		if events := whatwg.Parse(text).Events; events != nil {
			return events[0].Data
		}
	}
}

func (r *reply) text() string {
	text, err := io.ReadAll(r.lines)
	require.NoError(r.t, err)
	return string(text)
}

// rest returns the data of the remaining events, and then "∎" for a clean end or "⚡" for a broken one.
func (r *reply) rest() (out string) {
	text, err := io.ReadAll(r.lines)
	for _, e := range whatwg.Parse(string(text)).Events {
		out += e.Data + " "
	}
	if err != nil {
		return out + "⚡"
	}
	return out + "∎"
}

// wire returns the rest of the body with S for the stream's id, and then "∎" or "⚡".
func (r *reply) wire() string {
	text, err := io.ReadAll(r.lines)
	end := "∎"
	if err != nil {
		end = "⚡"
	}
	return strings.ReplaceAll(string(text), r.id(""), "S.") + end
}

func (r *reply) endLine(n string) string { return ":end " + r.id(n) + "\n" }
