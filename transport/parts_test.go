package transport

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// These tests run each part alone, with no body. The other files test them together.

func newCall(p Policy, url string) *call {
	req := httptest.NewRequest("GET", url, nil)
	return &call{transport: New(nil, p), policy: p.withDefaults(rate.NewLimiter(rate.Inf, 1)), req: req}
}

func plainProgress(rules Rules) *progress {
	return &progress{judge: judge{matcher: matcher{rules: &rules}}}
}

func connectionOf(text string) *connection {
	return newConnection(&http.Response{Body: io.NopCloser(strings.NewReader(text))}, nil, &Policy{})
}

func TestFramerAlone(t *testing.T) {
	f, prog, p := framer{limit: 20}, plainProgress(Rules{}), make([]byte, 64)
	n, err := f.read(p, connectionOf("data: a\n\n: hi\ndata: ha"), prog)
	require.NoError(t, err)
	assert.Equal(t, "data: a\n\n: hi\n", string(p[:n]))
	assert.Equal(t, "ha", string(f.tail().Data))

	f.discard()
	f.restart()
	n, err = f.read(p, connectionOf("\uFEFFdata: b\n\ndata: "+strings.Repeat("x", 20)), prog)
	assert.Equal(t, "data: b\n\n", string(p[:n]))
	assert.ErrorIs(t, err, errOversize)
}

func TestProgressAlone(t *testing.T) {
	prog := plainProgress(Rules{MayEnd: func(e Event) bool { return string(e.Data) == "b" }})
	a, b := sse.Block{ID: []byte("1"), Data: []byte("a")}, sse.Block{ID: []byte("2"), Data: []byte("b")}
	assert.Equal(t, replay.New, prog.accept(&a))
	before := prog.snapshot()

	prog.resumed(false)
	assert.Equal(t, replay.Duplicate, prog.accept(&a))
	assert.Equal(t, replay.New, prog.accept(&b))
	now := prog.snapshot()
	assert.Equal(t, counts{events: 2, duplicates: 1}, now.counts)
	assert.Equal(t, "2", now.cursor)
	assert.Equal(t, mayEndMark, now.end)
	assert.Equal(t, "1", before.cursor, "a snapshot does not change")
}

func TestPassthroughAlone(t *testing.T) {
	prog := plainProgress(Rules{})
	prog.matcher.candidates = []*Rules{{AnyPath: true, Recognize: func(Event) bool { return false }}}
	pass := newPassthrough(prog)
	assert.Equal(t, 7, pass.see([]byte("data: a"), prog))
	assert.Equal(t, 2, pass.see([]byte("\n\ndata"), prog), "it stops after the opening event")
	pass.see([]byte("data: b\nid: 2\n\n"), prog)
	assert.EqualValues(t, 2, prog.counts.events)
	assert.Equal(t, "2", prog.snapshot().cursor)
}

func TestRouteAlone(t *testing.T) {
	rules := &Rules{}
	r := newRoute(newCall(Policy{}, "/feed"), rules, &http.Response{Header: http.Header{"Content-Location": {"/there"}}})
	target := func(s snapshot) (string, *resumption) {
		s.rules = rules
		next, obstacle := r.plan(&s)
		require.Nil(t, obstacle)
		return next.req.URL.Path, next
	}
	path, early := target(snapshot{})
	assert.Equal(t, "/there", path)
	path, _ = target(snapshot{cursor: "1", lastID: "1"})
	assert.Equal(t, "/feed", path, "planning changes nothing")
	r.commit(early)
	path, _ = target(snapshot{cursor: "1", lastID: "1"})
	assert.Equal(t, "/there", path)
}

func TestDialerAlone(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/old" {
			http.Redirect(w, r, "/new", http.StatusPermanentRedirect)
		} else {
			http.Error(w, "gone", http.StatusGone)
		}
	}))
	defer server.Close()
	c := newCall(Policy{}, server.URL+"/old")
	c.transport.next = server.Client().Transport
	d := dialer{call: c}

	ctx, cancel := context.WithCancel(t.Context())
	got := d.ask(ctx, cancel, &resumption{req: c.req}, &Rules{}, false)
	assert.Equal(t, gotFatal, got.kind)
	assert.Equal(t, ErrExpired, got.problem.sentinel)
	assert.Equal(t, "gone\n", string(got.refusal.body))
	assert.Equal(t, "/new", d.moved.target(c.req.URL).Path)
	assert.Error(t, ctx.Err(), "the attempt's context is released")
}

func TestRetrierAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCall(Policy{MaxAttempts: 3}, "/")
		r := retrier{policy: c.policy, caller: &caller{req: c.req}, reporter: &reporter{call: c}}
		o := outage{backoff: newBackoff(c.policy, &Rules{}, defaultDelay), cause: errCut}
		tries := 0
		try := func(_ context.Context, cancel context.CancelFunc) bool {
			cancel()
			tries++
			return tries != 1
		}
		assert.NoError(t, r.run(&o, try))
		assert.ErrorIs(t, r.run(&o, try), errNoAttempts)
		assert.Equal(t, 3, tries, "the count carries over until there is progress")

		r.reset()
		time.AfterFunc(time.Second, r.caller.close)
		assert.ErrorIs(t, r.run(&o, try), errLeft)
		assert.Equal(t, 3, tries)
	})
}

func TestReporterAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ends []Summary
		r := reporter{call: newCall(Policy{OnEnd: func(_ context.Context, s Summary) { ends = append(ends, s) }}, "/")}
		for _, why := range []step{reconnect, probe} {
			r.disconnected(why)
			time.Sleep(time.Second)
			r.reconnected()
		}
		r.end(io.EOF)
		r.end(http.ErrBodyReadAfterClose)
		assert.Equal(t, []Summary{{Reconnects: 1, Downtime: time.Second, Presumed: true}}, ends)
	})
}
