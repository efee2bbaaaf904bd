package transport_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

func TestSummary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ends []transport.Summary
		policy := transport.Policy{Rules: terminal, OnEnd: func(_ context.Context, s transport.Summary) { ends = append(ends, s) }}
		client, times := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
			if n == 1 {
				return nil, errRefused
			}
			return dropping(r, ev(1, 2)+map[int]string{2: ev(3) + fin}[n]), nil
		})
		body := open(t, client, request(t, "GET", nowhere, ""))
		readN(t, body, len(ev(1, 2, 3)+fin))
		body.Close() // as an SDK does, before it has seen io.EOF
		body.Close()
		assert.Equal(t, []transport.Summary{
			{Stream: ends[0].Stream, Request: "GET " + nowhere, Events: 4, Replayed: 2, Reconnects: 1, Downtime: (*times)[2].Sub((*times)[0]), Cursor: "3"},
		}, ends)
	})
}

func TestAnErrorSaysWhatHappenedAndSticks(t *testing.T) {
	server := serve(t, drop(ev(1, 2)), status(503), status(503))
	var summary transport.Summary
	policy := quick(transport.Policy{MaxAttempts: 2, OnEnd: func(_ context.Context, s transport.Summary) { summary = s }})
	body := open(t, transport.Wrap(server.Client(), policy), request(t, "GET", server.URL, ""))
	_, err := io.ReadAll(body)
	require.EqualError(t, err, "stitch: partial stream after 2 events: out of attempts: "+
		"2 made no progress; the last: the server answered 503 Service Unavailable (see Policy.MaxAttempts)")
	assert.Equal(t, "2", partial(t, err, transport.ErrExhausted).Cursor)
	assert.Same(t, err, summary.Err)
	_, again := body.Read(make([]byte, 8))
	assert.Same(t, err, again)
}

func TestErrorsAndLogsHoldNoSecrets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		client, _ := virtual(transport.Policy{Logger: logger, Delay: time.Second}, func(n int, r *http.Request) (*http.Response, error) {
			if n == 0 {
				return dropping(r, "id: secret-id\ndata: a\n\n"), nil
			}
			return nil, fmt.Errorf("GET %s with secret-token\x1b[2J: %w", r.URL, io.EOF)
		})
		_, err := readAll(t, client, request(t, "GET", "http://me:secret-word@stream.invalid/?key=secret-key", "", "Authorization", "Bearer secret-token"))
		partial(t, err, transport.ErrExhausted)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Contains(t, log.String(), "attempt=8")
		assert.Contains(t, log.String(), "level=WARN")
		for _, text := range []string{err.Error(), log.String()} {
			assert.Contains(t, text, "GET http://stream.invalid/")
			assert.NotContains(t, text, "secret")
			assert.NotContains(t, text, "\x1b")
		}
	})
}

func TestWhatIsKnownOfAnEnd(t *testing.T) {
	finTail := fin[:len(fin)-1]
	for name, tc := range map[string]struct {
		rules      transport.Rules
		conns      []conn
		presumed   bool
		reconnects int
		probes     []bool // of each attempt
	}{
		"a terminal event":        {rules: terminal, conns: []conn{clean(fin)}},
		"[DONE]":                  {conns: []conn{clean(ev(1) + data("[DONE]"))}},
		"a close":                 {conns: []conn{clean(data("a"))}, presumed: true},
		"CloseEnd":                {rules: endAtClose, conns: []conn{clean(ev(1))}, presumed: true},
		"a probe gets 204":        {conns: []conn{clean(ev(1))}, probes: []bool{true}},
		"a probe gets 404":        {conns: []conn{clean(ev(1)), status(404)}, presumed: true, probes: []bool{true}},
		"a probe gets nothing":    {conns: []conn{clean(ev(1)), clean(ev(1))}, presumed: true, probes: []bool{true}},
		"a probe gets more":       {conns: []conn{clean(ev(1)), clean(ev(2))}, reconnects: 1, probes: []bool{true, true}},
		"a drop, then a probe":    {conns: []conn{drop(ev(1)), clean(ev(2))}, reconnects: 1, probes: []bool{false, true}},
		"a second look at a tail": {rules: terminal, conns: []conn{clean(ev(1) + finTail), clean(finTail)}, probes: []bool{true}},
		"a relay is asked":        {conns: []conn{clean(relayed(1, "a")).at(0)}, probes: []bool{true}},
	} {
		t.Run(name, func(t *testing.T) {
			var summary transport.Summary
			var probes []bool
			_, err := get(t, serve(t, tc.conns...), transport.Policy{
				Rules:     tc.rules,
				OnAttempt: func(_ context.Context, a transport.Attempt) { probes = append(probes, a.Probe) },
				OnEnd:     func(_ context.Context, s transport.Summary) { summary = s },
			})
			require.NoError(t, err)
			assert.Equal(t, tc.presumed, summary.Presumed)
			assert.Equal(t, tc.reconnects, summary.Reconnects)
			assert.Equal(t, tc.reconnects > 0, summary.Downtime > 0)
			assert.Equal(t, tc.probes, probes)
		})
	}
}

func TestOnConnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made []transport.Connection
		policy := transport.Policy{Rules: terminal, OnConnect: func(_ context.Context, c transport.Connection) { made = append(made, c) }}
		client, times := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
			if n == 1 {
				return nil, errRefused
			}
			return dropping(r, ev(1)+map[int]string{2: fin}[n]), nil
		})
		_, err := readAll(t, transport.Wrap(client, policy), request(t, "GET", nowhere, "")) // two transports, one stream
		require.NoError(t, err)
		assert.Equal(t, []transport.Connection{
			{Stream: made[0].Stream, Request: "GET " + nowhere, Number: 1},
			{Stream: made[0].Stream, Request: "GET " + nowhere, Number: 2, Downtime: (*times)[2].Sub((*times)[0])},
		}, made)
	})
}

func TestCursorFollowsWhatHasBeenRead(t *testing.T) {
	server := serve(t, stall(ev(1, 2)))
	resp, err := transport.Wrap(server.Client(), transport.Policy{}).Do(request(t, "GET", server.URL, "", "Last-Event-ID", "0"))
	require.NoError(t, err)
	defer resp.Body.Close()
	for _, want := range []string{"0", "1"} {
		readN(t, resp.Body, len(ev(1))-1)
		assert.Equal(t, want, transport.Cursor(resp))
		readN(t, resp.Body, 1)
	}
	assert.Equal(t, "2", transport.Cursor(resp))
	assert.Empty(t, transport.Cursor(answer(200)))
}

func TestErrorsSayWhatHappenedAndThenWhatWouldHelp(t *testing.T) {
	_, err := post(t, serve(t, clean(data("a"))), transport.Rules{Name: "chat", Terminal: ofType("fin")})
	assert.EqualError(t, err, "stitch: partial stream after 1 event: the answer ended before its last event; "+
		"it cannot be resumed, as chat has no way to ask for the rest (a relay in front of the server can resume it)")

	_, err = get(t, serve(t, drop(data("a"))), transport.Policy{})
	assert.ErrorContains(t, err, "1 event: the connection broke: unexpected EOF; it cannot be resumed, as its events have no cursor (Policy")

	for _, code := range []int{401, 403} {
		_, err = get(t, serve(t, clean(ev(1)), status(code)), transport.Policy{})
		assert.Equal(t, code, partial(t, err, transport.ErrRejected).Response.StatusCode)
		assert.ErrorContains(t, err, "CloseEnd")
	}
}
