package transport_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

const (
	chatPath  = "/v1/chat/completions"
	chatChunk = `data: {"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"Hi"}}]}` + "\n\n"
	chatDone  = "data: [DONE]\n\n"
)

func postTo(t *testing.T, path string, policy transport.Policy, c conn, header ...string) (string, error) {
	server := serve(t, c)
	return readAll(t, transport.Wrap(server.Client(), policy), request(t, "POST", server.URL+path, "{}", header...))
}

func TestTheBuiltInProtocolsAreAlwaysThere(t *testing.T) {
	other := protocol.ForPath("/other", terminal)
	for name, tc := range map[string]struct {
		policy  transport.Policy
		noticed bool
	}{
		"no options":                  {transport.Policy{}, true},
		"Feed":                        {transport.Feed(), true},
		"beside a protocol":           {transport.Policy{Protocols: []transport.Protocol{other}}, true},
		"given again":                 {transport.Policy{Protocols: protocol.All()}, true},
		"rules that describe no API":  {transport.Policy{Rules: endAtClose}, true},
		"rules that do come first":    {transport.Policy{Rules: transport.Rules{AllowGaps: true}}, false},
		"and so does a protocol":      {transport.Policy{Protocols: []transport.Protocol{protocol.ForPath(chatPath, endAtClose)}}, false},
		"turned off":                  {transport.Policy{NoBuiltinProtocols: true}, false},
		"turned off, but given again": {transport.Policy{NoBuiltinProtocols: true, Protocols: protocol.All()}, true},
	} {
		got, err := postTo(t, chatPath, tc.policy, clean(chatChunk))
		assert.Equal(t, chatChunk, got, name)
		assert.Equal(t, tc.noticed, err != nil, "%s: %v", name, err)
		_, err = postTo(t, chatPath, tc.policy, clean(chatChunk+chatDone))
		assert.NoError(t, err, name)
	}
}

func TestTheBuiltInProtocolsCostOtherResponsesNoAllocation(t *testing.T) {
	for _, tc := range []struct {
		method, path, contentType string
		status                    int
	}{
		{"POST", chatPath, "application/json", 200},
		{"POST", chatPath, "text/html", 502},
		{"POST", "/v1/embeddings", "application/octet-stream", 200},
		{"GET", "/v1/responses/resp_1", "application/json", 200},
		{"GET", "/index.html", "text/html", 200},
	} {
		resp, req := answer(tc.status, "Content-Type", tc.contentType), request(t, tc.method, nowhere+tc.path[1:], "")
		rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), transport.Policy{})
		assert.Zero(t, testing.AllocsPerRun(100, func() { rt.RoundTrip(req) }), tc)
	}
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestAnOrdinaryAnswerIsLookedAtInTheCallersBuffer(t *testing.T) {
	const text = `{"choices":[]}`
	var filled *byte
	resp := answer(200, "Content-Type", "application/json")
	resp.ContentLength, resp.Body = -1, io.NopCloser(readerFunc(func(p []byte) (int, error) {
		filled = &p[0]
		return copy(p, text), io.EOF
	}))
	client := &http.Client{Transport: transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), transport.Policy{})}
	buf := make([]byte, 512)
	n, err := open(t, client, request(t, "POST", nowhere+chatPath[1:], "")).Read(buf)
	assert.Equal(t, io.EOF, err)
	assert.Equal(t, text, string(buf[:n]))
	assert.Same(t, &buf[0], filled)
}

func TestAnInnerProtocolOfTheUsersBeatsAnOuterBuiltInOne(t *testing.T) {
	server := serve(t, clean(chatChunk))
	inner := transport.Wrap(server.Client(), transport.Policy{Protocols: []transport.Protocol{protocol.ForPath(chatPath, endAtClose)}})
	_, err := readAll(t, transport.Wrap(inner, transport.Policy{}), request(t, "POST", server.URL+chatPath, ""))
	assert.NoError(t, err)
}

func TestItCanBeTheDefaultTransport(t *testing.T) {
	plain := http.DefaultTransport
	defer func() { http.DefaultTransport = plain }()
	policy := quick(transport.Policy{Rules: endAtClose})
	behind := func(next http.RoundTripper) http.RoundTripper { return roundTripFunc(next.RoundTrip) }
	for name, install := range map[string]func(){
		"itself":            func() { http.DefaultTransport = transport.New(nil, policy) },
		"behind middleware": func() { http.DefaultTransport = behind(transport.New(nil, policy)) },
		"twice": func() {
			http.DefaultTransport = transport.New(nil, policy)
			http.DefaultTransport = transport.New(nil, policy)
		},
	} {
		http.DefaultTransport = plain
		install()
		for _, client := range []*http.Client{{}, {}, transport.Wrap(nil, policy)} {
			server := serve(t, drop(ev(1)), clean(ev(2)))
			got, err := readAll(t, client, request(t, "GET", server.URL, ""))
			require.NoError(t, err, name)
			assert.Equal(t, ev(1, 2), got, name)
			assert.Len(t, server.Requests(), 2, name)
			client.CloseIdleConnections()
		}
	}

	http.DefaultTransport = plain
	early := transport.Wrap(nil, policy)
	http.DefaultTransport = roundTripFunc(func(*http.Request) (*http.Response, error) { return nil, errRefused })
	_, err := early.Get(serve(t).URL)
	assert.ErrorIs(t, err, errRefused, "a mock that is installed later is still used")
}

func TestHooksAndTheLogTellStreamsApart(t *testing.T) {
	var log bytes.Buffer
	seen := map[uint64][]string{}
	note := func(stream uint64, request string) { seen[stream] = append(seen[stream], request) }
	server := serve(t, drop(ev(1)), clean(fin), drop(ev(1)), clean(fin))
	client := transport.Wrap(server.Client(), transport.Policy{
		Rules: terminal, Logger: slog.New(slog.NewTextHandler(&log, nil)),
		OnConnect: func(_ context.Context, c transport.Connection) { note(c.Stream, c.Request) },
		OnAttempt: func(_ context.Context, a transport.Attempt) { note(a.Stream, a.Request) },
		OnEnd:     func(_ context.Context, s transport.Summary) { note(s.Stream, s.Request) },
	})
	for range 2 {
		_, err := readAll(t, client, request(t, "GET", strings.Replace(server.URL, "//", "//me:secret@", 1)+"/orders?key=secret", ""))
		require.NoError(t, err)
	}
	require.Len(t, seen, 2)
	want := "GET " + server.URL + "/orders"
	for stream, requests := range seen {
		assert.Equal(t, []string{want, want, want, want}, requests)
		assert.Contains(t, log.String(), "stream="+slog.Uint64Value(stream).String()+` request="`+want+`"`)
	}
	assert.NotContains(t, log.String(), "secret")
}

func TestSummaryShowsAnAPIsOwnFailure(t *testing.T) {
	var summary transport.Summary
	policy := transport.Policy{OnEnd: func(_ context.Context, s transport.Summary) { summary = s }}
	const overloaded = `data: {"error":{"type":"overloaded_error"}}` + "\n\n"
	for sent, want := range map[string]string{chatChunk + overloaded: "overloaded_error", chatChunk + chatDone: ""} {
		got, err := postTo(t, chatPath, policy, clean(sent))
		require.NoError(t, err)
		assert.Equal(t, sent, got)
		assert.Equal(t, want, summary.Failure)
	}
}

type flusher interface {
	io.WriteCloser
	Flush() error
}

var compressors = map[string]func(io.Writer) flusher{
	"gzip":    func(w io.Writer) flusher { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) flusher { return zlib.NewWriter(w) },
	"br":      func(w io.Writer) flusher { return brotli.NewWriter(w) },
	"zstd": func(w io.Writer) flusher {
		z, _ := zstd.NewWriter(w, zstd.WithEncoderConcurrency(1))
		return z
	},
}

// compressed codes a connection's text. Only a clean one has the coding's own end.
func (c conn) compressed(coding string) conn {
	var out bytes.Buffer
	w := compressors[coding](&out)
	io.WriteString(w, c.text)
	if w.Flush(); c.At == 0 {
		w.Close()
	} else {
		c.At = out.Len()
	}
	c.text = out.String()
	return c.with("Content-Encoding", coding)
}

func TestACompressedStreamIsDecoded(t *testing.T) {
	for coding := range compressors {
		t.Run(coding, func(t *testing.T) {
			asks := []string{"Accept-Encoding", coding}
			run(t, map[string]scenario{
				"it resumes": {header: asks, conns: []conn{drop(ev(1) + "id: 2\nda").compressed(coding), clean(ev(2)).compressed(coding)}, want: ev(1, 2)},
				"a bomb meets the limit": {
					header: asks, policy: transport.Policy{MaxEventSize: 1 << 10},
					conns: []conn{clean(ev(1) + data(strings.Repeat("x", 1<<20))).compressed(coding)}, want: ev(1), err: transport.ErrEventTooLarge,
				},
				"a relay's": {
					header: asks, conns: []conn{drop(relayed(1, "a")).at(0).compressed(coding), clean(relayed(2, "b")).at(1)}, want: relayed(1, "a") + relayed(2, "b"),
				},
			})

			got, err := postTo(t, chatPath, transport.Policy{}, clean(chatChunk).compressed(coding), asks...)
			assert.Equal(t, chatChunk, got)
			partial(t, err, transport.ErrNotResumable)

			whole := clean("{}").compressed(coding).with("Content-Type", "application/json")
			got, err = postTo(t, chatPath, transport.Policy{}, whole, asks...)
			require.NoError(t, err)
			assert.Equal(t, whole.text, got, "what is no stream stays as it is")

			server := serve(t, stall(ev(1)).compressed(coding))
			req := request(t, "GET", server.URL, "", asks...)
			assert.Equal(t, ev(1), readN(t, open(t, transport.Wrap(server.Client(), transport.Policy{}), req), len(ev(1))), "an event does not wait for the next")
			assert.Equal(t, http.Header{"Accept-Encoding": {coding}}, req.Header)
		})
	}
}

func TestAWrongLabel(t *testing.T) {
	accepts := []string{"Accept", "text/event-stream"}
	plain := func(c conn) conn { return c.with("Content-Type", "text/plain") }
	run(t, map[string]scenario{
		"a coding that does not exist": {conns: []conn{drop(ev(1)).with("Content-Encoding", "none"), clean(ev(2)).with("Content-Encoding", "none")}, want: ev(1, 2)},
		"another type":                 {header: accepts, conns: []conn{plain(drop(ev(1) + "id: 2")), plain(clean(ev(2)))}, want: ev(1, 2)},
		"under Feed":                   {policy: transport.Feed(), conns: []conn{plain(drop(": hi\n" + ev(1))), clean(ev(2))}, want: ": hi\n" + ev(1, 2)},
		"which does not retry it":      {policy: transport.Feed(), header: accepts, conns: []conn{plain(drop(ev(1)))}, want: ev(1), cursors: []string{"", "1"}},
		"nor JSON lines":               {policy: transport.Feed(), header: accepts, conns: []conn{clean("{}\n").with("Content-Type", linesType)}, want: "{}\n", cursors: once},
		"compressed too":               {policy: transport.Feed(), header: append(accepts, "Accept-Encoding", "gzip"), conns: []conn{plain(drop(ev(1))).compressed("gzip"), clean(ev(2))}, want: ev(1, 2)},
		"dropped before a byte":        {policy: transport.Feed(), conns: []conn{plain(drop("")), plain(clean(ev(1)))}, want: ev(1)},
		"it opens with a word":         {header: accepts, conns: []conn{plain(drop(":ok\n\n" + ev(1))), plain(clean(ev(2)))}, want: ":ok\n\n" + ev(1, 2)},
		"a dead reconnect": {
			policy: transport.Policy{IdleTimeout: 200 * time.Millisecond}, header: accepts,
			conns: []conn{plain(drop(ev(1))), plain(stall("")), plain(clean(ev(2)))}, want: ev(1, 2),
		},
		"a page of that type is none": {
			header: accepts, conns: []conn{plain(drop(ev(1))), plain(clean("Please sign in\n"))}, want: ev(1), err: transport.ErrRejected,
		},
		"no stream is expected": {conns: []conn{plain(clean(ev(1)))}, want: ev(1), cursors: once},
		"it does not open so":   {header: accepts, conns: []conn{plain(clean("database: x\n" + ev(1)))}, want: "database: x\n" + ev(1), cursors: once},
	})

	for _, contentType := range [][]string{nil, {"application/json"}} {
		for sent, isCut := range map[string]bool{chatChunk: true, chatChunk + chatDone: false, `{"choices":[]}`: false, "": false} {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Content-Type"] = contentType
				w.(http.Flusher).Flush()
				io.WriteString(w, sent)
			}))
			hooked := false
			client := transport.Wrap(server.Client(), transport.Policy{OnEnd: func(context.Context, transport.Summary) { hooked = true }})
			body := open(t, client, request(t, "POST", server.URL+chatPath, "{}"))
			got, err := io.ReadAll(iotest.OneByteReader(body))
			body.Close()
			server.Close()
			assert.Equal(t, sent, string(got))
			assert.Equal(t, isCut, err != nil, "%q: %v", sent, err)
			assert.Equal(t, strings.HasPrefix(sent, "data"), hooked, sent)
		}
	}
}

func TestHowAnUnknownAPIsPostEnds(t *testing.T) {
	for sent, isCut := range map[string]bool{
		`data: {"text":"hal`:          true,
		data("a") + `data: {"text":"`: true,
		data("a") + "data: [DON":      true,
		`data: ["hal`:                 true,
		data("a") + "event: delta\n":  true,
		"id: 1\r\nevent: delta\r\n":   true,
		data("a") + "dat":             true,
		data("a") + "data: b\nid: 1":  true,
		`{"line":1}` + "\n" + `{"li`:  true,

		data("a") + `data: {"text":"whole"}`: false,
		data("a") + "data: no line end":      false,
		data("a") + "event: done\n":          false,
		data("a") + "retry: 1000\n":          false,
		"data: one\ndata: line each\n":       false,
		data("a") + `{"error":"reason"}`:     false,
		"raw tokens, and\nda":                false,
		"":                                   false,
	} {
		got, err := postTo(t, "/generate", transport.Policy{}, clean(sent))
		assert.Equal(t, sent, got)
		if isCut {
			partial(t, err, transport.ErrNotResumable)
		} else {
			assert.NoError(t, err, sent)
		}
	}
}

func TestAnEmptyStreamAnswersAnMCPPostThatHoldsNoCall(t *testing.T) {
	const notification, call = `{"jsonrpc":"2.0","method":"notifications/initialized"}`, `{"jsonrpc":"2.0","id":7,"method":"ping"}`
	for sent, isCut := range map[string]bool{
		notification:                           false,
		`{"jsonrpc":"2.0","id":7,"result":{}}`: false,
		"[" + notification + "]":               false,
		call:                                   true,
		"[" + notification + "," + call + "]":  true,
		"no JSON":                              true,
	} {
		server := serve(t, clean(""))
		_, err := readAll(t, transport.Wrap(server.Client(), transport.Policy{}), request(t, "POST", server.URL, sent, "Mcp-Session-Id", "s"))
		if isCut {
			partial(t, err, transport.ErrNotResumable)
		} else {
			assert.NoError(t, err, sent)
		}
	}
}

func typed(id, name string) string { return "id: " + id + "\nevent: " + name + "\ndata: {}\n\n" }

func TestTheProbeLeavesAWholeStreamAlone(t *testing.T) {
	scenarios := map[string]scenario{}
	for _, name := range []string{"eof", "finished", "completed"} {
		whole, orders := span(1, 40)+typed("41", name), ev(1)+typed("2", name)+span(3, 40)+typed("41", name)
		scenarios[name] = scenario{conns: []conn{clean(whole), status(410)}, want: whole, cursors: once}
		scenarios[name+", as others were"] = scenario{conns: []conn{clean(orders), clean(ev(42))}, want: orders + ev(42)}
	}
	run(t, scenarios)
}

func TestACloseBeforeAnOutageWasADrop(t *testing.T) {
	after := func(err error, conns ...conn) scenario {
		return scenario{conns: append([]conn{clean(ev(1, 2))}, conns...), want: ev(1, 2), err: err}
	}
	again := clean("id: 1\ndata: other\n\n")
	run(t, map[string]scenario{
		"502, then 404":             after(transport.ErrExpired, status(502), status(404)),
		"502, then ids begin again": after(transport.ErrRestarted, status(502), again),
		"502, then the end":         after(nil, status(502), status(204)),
		"502, then nothing new":     after(nil, status(502), clean("")),
		"429 is no outage":          after(nil, status(429), status(404)),
	})
}

func TestEventsThatNeverVaryShowNoReplay(t *testing.T) {
	one, two, three := "id: 1\ndata: changed\n\n", "id: 2\ndata: changed\n\n", "id: 3\ndata: changed\n\n"
	run(t, map[string]scenario{
		"after a drop":           {conns: []conn{drop(one + two), clean(one + two)}, want: one + two, err: transport.ErrRestarted},
		"after a probe":          {conns: []conn{clean(one + two), clean(one + two + three)}, want: one + two},
		"with gaps allowed":      {rules: transport.Rules{AllowGaps: true}, conns: []conn{drop(one + two), clean(one)}, want: one + two + one},
		"the cursor's own event": {conns: []conn{drop(one + two), clean(two + three)}, want: one + two + three},
		"one event is too few":   {conns: []conn{drop(one), clean(one + two)}, want: one + two},
		"events that do vary":    {conns: []conn{drop(one + two + ev(3)), clean(one + two + ev(3, 4))}, want: one + two + ev(3, 4)},
	})
}

func TestAQuietFeedGoesOn(t *testing.T) {
	const hello, ping = "event: connected\ndata: {}\n\n", "event: ping\ndata: {}\n\n"
	feed, beat := transport.Feed(), typed("11", "ping")
	run(t, map[string]scenario{
		"it opens in the same way": {policy: feed, conns: []conn{drop(hello + ping), drop(""), drop(hello), clean(hello + ev(1))}, want: hello + ping + ev(1)},
		"it does not":              {policy: feed, conns: []conn{drop(hello), clean(ev(1))}, want: hello, err: transport.ErrNotResumable},
		"what followed was news":   {policy: feed, conns: []conn{drop(hello + data("a")), clean(hello + data("b"))}, want: hello + data("a"), err: transport.ErrNotResumable},
		"nor is a long poll":       {policy: feed, conns: []conn{clean(hello), clean(hello)}, want: hello, err: transport.ErrNotResumable, cursors: once},
		"content is no greeting":   {policy: feed, conns: []conn{drop(data("a", "b"))}, want: data("a", "b"), err: transport.ErrNotResumable, cursors: once},

		"a ping under the only id": {conns: []conn{drop(ev(11)), clean(strings.Repeat(beat, 3) + ev(12))}, want: ev(11) + strings.Repeat(beat, 3) + ev(12)},
		"or after an id alone":     {conns: []conn{drop("id: 11\n\n"), clean(typed("11", "status"))}, want: "id: 11\n\n" + typed("11", "status")},
	})
}

func TestNoRerun(t *testing.T) {
	policy := transport.Policy{NoRerun: true}
	sentOnce := func(first conn, err error) scenario {
		return scenario{policy: policy, rules: endAtClose, conns: []conn{first}, want: first.text, err: err, cursors: once}
	}
	claimed := policy
	claimed.Protocols = []transport.Protocol{protocol.ForPath("", transport.Rules{Close: transport.CloseReconnect})}
	run(t, map[string]scenario{
		"a drop resumes from a cursor": {policy: policy, rules: endAtClose, conns: []conn{drop(ev(1)), clean(ev(2))}, want: ev(1, 2), cursors: []string{"", "1"}},
		"but not from none":            sentOnce(drop(": hi\n"), transport.ErrNotResumable),
		"a close is the end":           sentOnce(clean(ev(1)), nil),
		"also with no blank line":      sentOnce(clean(ev(1)+"data: [DONE]\n"), nil),
		"or after a reason":            sentOnce(clean(ev(1)+`{"error":"why"}`), nil),
		"raw tokens":                   sentOnce(clean("Hello"), nil),
		"a protocol's rules too":       {policy: claimed, conns: []conn{clean(ev(1))}, want: ev(1), cursors: once},
		"unless gaps are allowed":      {policy: policy, rules: transport.Rules{AllowGaps: true}, conns: []conn{drop(""), clean(ev(1))}, want: ev(1)},
	})

	server := serve(t, stall("Hel"))
	assert.Equal(t, "Hel", readN(t, open(t, transport.Wrap(server.Client(), policy), request(t, "GET", server.URL, "")), 3))
}

func TestAnEventCanSayThatTheCursorHasExpired(t *testing.T) {
	rules := transport.Rules{Expired: ofType("gone")}
	run(t, map[string]scenario{
		"Feed believes it at once": {
			policy: transport.Feed(), rules: rules, conns: []conn{drop(ev(1)), clean(typed("9", "gone") + ev(10))},
			want: ev(1), err: transport.ErrExpired, cursors: []string{"", "1"},
		},
		"in a backlog": {rules: rules, conns: []conn{clean(span(1, 50) + typed("51", "gone") + ev(52))}, want: span(1, 50), err: transport.ErrExpired},
	})

	lines := transport.Feed()
	lines.Rules = transport.Rules{MediaType: linesType, Cursor: protocol.JSONCursor("seq"), Expired: protocol.TerminalJSON("code", "410")}
	got, err := io.ReadAll(openLines(t, lines, strings.NewReader(`{"seq":1}`+"\n"), strings.NewReader(`{"code":410}`+"\n")))
	assert.Equal(t, `{"seq":1}`+"\n", string(got))
	assert.Equal(t, "1", partial(t, err, transport.ErrExpired).Cursor)
}
