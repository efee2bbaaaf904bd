package transport_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// collect also checks that nothing follows an error.
func collect(t *testing.T, resp *http.Response) (messages []transport.Message, last error) {
	for m, err := range transport.Events(resp) {
		require.NoError(t, last)
		if last = err; err == nil {
			messages = append(messages, m)
		}
	}
	return messages, last
}

func events(t *testing.T, client *http.Client, req *http.Request) ([]transport.Message, error) {
	resp, err := client.Do(req)
	require.NoError(t, err)
	return collect(t, resp)
}

func streamFrom(r io.Reader) *http.Response {
	resp := answer(http.StatusOK, "Content-Type", "text/event-stream")
	resp.Body = io.NopCloser(r)
	return resp
}

func FuzzEvents(f *testing.F) {
	for _, sample := range append(whatwg.Samples, span(1, 100)) {
		f.Add(sample)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "[DONE]") {
			t.Skip("it needs no blank line")
		}
		var want []transport.Message
		for _, e := range whatwg.Parse(text).Events {
			want = append(want, transport.Message{Type: cmp.Or(e.Type, "message"), Data: e.Data, Cursor: e.ID})
		}
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			got, _ := collect(t, streamFrom(r))
			require.Equal(t, want, got)
		}
	})
}

func TestEachMessageHasItsOwnCursor(t *testing.T) {
	const stream = "0123456789abcdef0123456789abcdef"
	numbered := transport.Rules{Close: transport.CloseEnd, Cursor: func(e transport.Event) []byte {
		if _, number, ok := bytes.Cut(e.Data, []byte("#")); ok {
			return number
		}
		return nil
	}}
	const data = "data: hello\n\nid: x\ndata: #1\n\nid: y\ndata: more\n\ndata: #2\n\n"
	for name, tc := range map[string]struct {
		policy transport.Policy
		conns  []conn
		want   string
	}{
		"ids":              {conns: []conn{drop("data: a\n\n" + ev(1) + "id: 2\n\ndata: b\n\nid: 9"), clean(ev(3) + "id\ndata: c\n\n")}, want: "s 1 2 3 "},
		"the rules' own":   {policy: transport.Policy{Rules: numbered}, conns: []conn{drop(data), clean("data: #2\n\ndata: #3\n\n")}, want: "s 1 1 2 3"},
		"with no attempts": {policy: transport.Policy{Rules: numbered, MaxAttempts: -1}, conns: []conn{clean(data)}, want: "s 1 1 2"},
		"a relay's count": {
			conns: []conn{clean("data: a\n\ndata: a\n\n").with("Stitch-Cursor", stream+".7").with("Content-Location", "/s")},
			want:  fmt.Sprintf("%s.8 %[1]s.9", stream),
		},
	} {
		server := serve(t, tc.conns...)
		messages, err := events(t, transport.Wrap(server.Client(), quick(tc.policy)), request(t, "GET", server.URL, "", lastEventID, "s"))
		require.NoError(t, err, name)
		var got []string
		for _, m := range messages {
			got = append(got, m.Cursor)
		}
		assert.Equal(t, tc.want, strings.Join(got, " "), name)
	}
}

func TestHowEventsEnd(t *testing.T) {
	refusal := func(status int, body string) conn { return conn{Fault: ssetest.Fault{Status: status, Body: body}} }
	ends := &transport.Policy{Rules: transport.Rules{Terminal: ofType("fin")}}
	for name, tc := range map[string]struct {
		policy *transport.Policy // nil: not wrapped
		conn   conn
		count  int
		err    error
		says   string
	}{
		"204":                  {conn: status(204)},
		"a refusal":            {conn: refusal(401, "bad key secret-key\n\x1b"), err: transport.ErrRejected, says: "401 Unauthorized: bad key …"},
		"a forgotten cursor":   {conn: status(410), err: transport.ErrExpired, says: "410 Gone"},
		"a page":               {conn: refusal(200, "<html>"+strings.Repeat("x", 1<<20)), err: transport.ErrRejected, says: "event stream: <html>"},
		"a drop":               {conn: drop(ev(1)), count: 1, err: io.ErrUnexpectedEOF},
		"half an event":        {conn: clean(ev(1) + "data: ha"), count: 1, err: io.ErrUnexpectedEOF},
		"a bare [DONE]":        {conn: clean(ev(1) + "data: [DONE]"), count: 2},
		"a known last event":   {policy: ends, conn: clean(ev(1) + "event: fin\ndata: {}\n"), count: 2},
		"a partial stream":     {policy: ends, conn: clean(ev(1)), count: 1, err: transport.ErrRejected},
		"an event with no end": {policy: &transport.Policy{MaxEventSize: 30, MaxAttempts: -1}, conn: stall(ev(1) + "data: " + strings.Repeat("x", 30)), count: 1, err: transport.ErrEventTooLarge},
	} {
		server := serve(t, tc.conn)
		client := server.Client()
		if tc.policy != nil {
			client = transport.Wrap(client, quick(*tc.policy))
		}
		messages, err := events(t, client, request(t, "GET", server.URL, "", lastEventID, "s", "X-Key", "secret-key"))
		assert.Len(t, messages, tc.count, name)
		require.ErrorIs(t, err, tc.err, name)
		if tc.says != "" {
			assert.ErrorContains(t, err, tc.says, name)
			assert.Less(t, len(err.Error()), 500, name)
			assert.NotContains(t, err.Error(), "\x1b", name)
			assert.Equal(t, tc.conn.Status, partial(t, err, tc.err).Response.StatusCode, name)
		}
	}
}

func TestLeavingTheLoopClosesTheBody(t *testing.T) {
	closed := 0
	resp := streamFrom(nil)
	resp.Body = struct {
		io.Reader
		io.Closer
	}{strings.NewReader(ev(1, 2)), closeFunc(func() error { closed++; return nil })}
	for range transport.Events(resp) {
		break
	}
	assert.Equal(t, 1, closed)
}
