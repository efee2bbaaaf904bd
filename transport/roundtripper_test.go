package transport_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestWhatGetsWrapped(t *testing.T) {
	for name, tc := range map[string]struct {
		method, contentType, encoding string
		status                        int
		wrapped                       bool
	}{
		"a stream":                     {"GET", "text/event-stream", "", 200, true},
		"loosely put":                  {"POST", "Text/Event-Stream ; charset=utf-8", "identity", 200, true},
		"HEAD":                         {"HEAD", "text/event-stream", "", 200, false},
		"not 200":                      {"GET", "text/event-stream", "", 201, false},
		"another type":                 {"GET", "application/json", "", 200, false},
		"compressed":                   {"GET", "text/event-stream", "gzip", 200, true},
		"a coding that does not exist": {"GET", "text/event-stream", "none", 200, true},
		"one that is unknown":          {"GET", "text/event-stream", "compress", 200, false},
	} {
		var log bytes.Buffer
		original := answer(tc.status, "Content-Type", tc.contentType, "Content-Encoding", tc.encoding, "Content-Length", "0")
		rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return original, nil }),
			transport.Policy{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		resp, err := rt.RoundTrip(request(t, tc.method, nowhere, ""))
		require.NoError(t, err)
		assert.Equal(t, tc.wrapped, resp.Body != http.NoBody, name)
		assert.Equal(t, tc.wrapped, resp.ContentLength == -1, name)
		assert.Equal(t, tc.wrapped, resp.Header.Get("Content-Length") == "", name)
		assert.Equal(t, tc.encoding == "compress", bytes.Contains(log.Bytes(), []byte("Content-Encoding")), name)
	}
}

func TestOtherResponsesCostNoAllocation(t *testing.T) {
	resp, req := answer(200, "Content-Type", "application/json; charset=utf-8"), request(t, "GET", nowhere, "", "Accept", "*/*")
	rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), transport.Policy{
		Protocols: []transport.Protocol{func(*http.Request) *transport.Rules { return nil }},
		Rules:     transport.Rules{RetryConnect: true},
	})
	assert.Zero(t, testing.AllocsPerRun(100, func() { rt.RoundTrip(req) }))
}

func TestWrapCopiesAndNilIsFine(t *testing.T) {
	own := &http.Client{Timeout: 7}
	assert.EqualValues(t, 7, transport.Wrap(own, transport.Policy{}).Timeout)
	assert.Nil(t, own.Transport)

	server := serve(t, drop(ev(1)), drop(ev(2)))
	client := transport.Wrap(nil, quick(transport.Policy{}))
	got, err := readAll(t, client, request(t, "GET", server.URL, ""))
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)
}

type idleCloser struct {
	http.RoundTripper
	calls int
}

func (c *idleCloser) CloseIdleConnections() { c.calls++ }

func TestCloseIdleConnectionsIsPassedOn(t *testing.T) {
	base := &idleCloser{}
	transport.Wrap(&http.Client{Transport: base}, transport.Policy{}).CloseIdleConnections()
	assert.Equal(t, 1, base.calls)
}

func TestTheFirstProtocolThatClaimsWins(t *testing.T) {
	calls := 0
	gives := func(r *transport.Rules) transport.Protocol {
		return func(*http.Request) *transport.Rules { calls++; return r }
	}
	server := serve(t, drop(ev(1)), clean(ev(2)))
	got, err := get(t, server, transport.Policy{Rules: terminal, Protocols: []transport.Protocol{gives(nil), gives(&endAtClose), gives(&terminal)}})
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)
	assert.Equal(t, 2, calls)
}

func TestWithPolicyEditsOneRequest(t *testing.T) {
	server := serve(t, drop(ev(1)), drop(ev(1)))
	client := transport.Wrap(server.Client(), quick(transport.Policy{}))
	ended := false
	ctx := transport.WithPolicy(t.Context(), func(p *transport.Policy) {
		p.MaxAttempts, p.OnEnd = 3, func(context.Context, transport.Summary) { ended = true }
	})
	ctx = transport.WithPolicy(ctx, func(p *transport.Policy) { p.MaxAttempts = -1 })
	_, err := readAll(t, client, request(t, "GET", server.URL, "").WithContext(ctx))
	partial(t, err, transport.ErrNotResumable)
	assert.True(t, ended)

	_, err = readAll(t, client, request(t, "GET", server.URL, ""))
	assert.NoError(t, err)
}

func TestTwoTransportsActAsOne(t *testing.T) {
	claims := []transport.Protocol{func(*http.Request) *transport.Rules { return &transport.Rules{} }}
	for name, tc := range map[string]struct {
		innerProtocols []transport.Protocol
		requests       int
	}{"the outer decides": {nil, 3}, "unless only the inner knows the API": {claims, 6}} {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Plan: func(int, *http.Request) ssetest.Fault {
			return ssetest.Fault{Cut: ssetest.Destroy, At: 25, Replay: ssetest.FromStart}
		}})
		ends := 0
		onEnd := func(context.Context, transport.Summary) { ends++ }
		inner := transport.New(server.Client().Transport, quick(transport.Policy{MaxAttempts: 5, OnEnd: onEnd, Protocols: tc.innerProtocols}))
		hiding := roundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp, err := inner.RoundTrip(r)
			if err == nil {
				resp.Body = struct{ io.ReadCloser }{resp.Body}
			}
			return resp, err
		})
		client := transport.Wrap(&http.Client{Transport: hiding}, quick(transport.Policy{MaxAttempts: 2, OnEnd: onEnd}))
		got, err := readAll(t, client, request(t, "GET", server.URL, ""))
		assert.Equal(t, ev(1), got)
		partial(t, err, transport.ErrExhausted)
		assert.Len(t, server.Requests(), tc.requests, name)
		assert.Equal(t, 1, ends, name)
	}
}

func TestTrailersComeFromTheLastConnection(t *testing.T) {
	for _, faults := range [][]ssetest.Fault{nil, {{Cut: ssetest.Destroy, At: 5}}} {
		server := start(t, ssetest.Script{Faults: faults, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.Header().Set("Trailer", "X-Cost")
			io.WriteString(w, ev(1))
			w.Header().Set("X-Cost", "7")
		})})
		resp, err := transport.Wrap(server.Client(), quick(transport.Policy{Rules: endAtClose})).Get(server.URL)
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, "7", resp.Trailer.Get("X-Cost"))
	}
}
