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
			{Events: 4, Replayed: 2, Reconnects: 1, Downtime: (*times)[2].Sub((*times)[0]), Cursor: "3"},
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
