package apis

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/transport"
)

func matches(pattern, text string) (found string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found += match[1] + " "
	}
	return strings.TrimSpace(found)
}

func TestLangGraphsServer(t *testing.T) {
	t.Parallel()
	addr := startNode(t, "langgraph-server.js")
	s := newSite(t, forwardTo(addr))
	run := func(client *http.Client, base, die string) (events string, err error) {
		_, thread, err := post(t, client, base+"/threads", "{}", nil)
		require.NoError(t, err)
		_, text, err := post(t, client, base+"/threads/"+matches(`"thread_id":\s*"(.+?)"`, thread)+"/runs/stream",
			`{"assistant_id":"speaker","input":{"words":["Hello","World"],"die":`+die+`},"stream_mode":"custom","stream_resumable":true}`, nil)
		return matches(`(?m)^event: (\w+)`, text) + ": " + matches(`(?m)^data: "(\w+)"`, text), err
	}
	const all, cut = "metadata custom custom end: Hello World", "metadata custom: Hello"

	events, err := run(stitched(t), s.url, "false")
	require.NoError(t, err)
	assert.Equal(t, all, events)
	assert.Zero(t, s.count("GET", "/stream"))

	for _, base := range []string{s.url, s.server.URL} {
		s.dieAfter(first)
		events, err = run(stitched(t), base, "false")
		require.NoError(t, err)
		assert.Equal(t, all, events)
	}
	assert.Equal(t, 3, s.count("POST", "/stream"))
	assert.Equal(t, 2, s.count("GET", "/stream"))

	s.dieAfter(first)
	events, err = run(plain(t), s.url, "false")
	assert.NoError(t, err, "without Stitch, the cut run passes for whole")
	assert.Equal(t, cut, events)

	// With on_disconnect: "cancel", the run that is joined ends early, and as a whole one does.
	target, err := url.Parse(s.url)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, proxy.ErrorLog = stitched(t).Transport, log.New(io.Discard, "", 0)
	front := httptest.NewServer(proxy)
	defer front.Close()
	long := func(client *http.Client, base, onDisconnect string) (words int, err error) {
		_, thread, err := post(t, client, base+"/threads", "{}", nil)
		require.NoError(t, err)
		_, text, err := post(t, client, base+"/threads/"+matches(`"thread_id":\s*"(.+?)"`, thread)+"/runs/stream",
			`{"assistant_id":"speaker","input":{"words":["Hello"`+strings.Repeat(`,"World"`, 99)+`]},"stream_mode":"custom",`+
				`"stream_resumable":true,"on_disconnect":"`+onDisconnect+`"}`, nil)
		return strings.Count(text, "event: custom"), err
	}
	for base, client := range map[string]*http.Client{s.url: stitched(t), s.server.URL: stitched(t), front.URL: plain(t)} {
		s.dieAfter(first)
		words, err := long(client, base, "cancel")
		assert.Less(t, words, 100)
		assert.Error(t, err, "a cancelled run passed for whole after %d words", words)
	}
	s.dieAfter(first)
	words, err := long(plain(t), front.URL, "continue")
	assert.NoError(t, err)
	assert.Equal(t, 100, words)

	// A run with no thread has no ids.
	const stateless = `{"assistant_id":"speaker","input":{"words":["Hello","World"]},"stream_mode":"custom"}`
	_, text, err := post(t, stitched(t), s.url+"/runs/stream", stateless, nil)
	require.NoError(t, err)
	assert.Contains(t, text, "event: end")
	s.dieAfter(first)
	_, _, err = post(t, stitched(t), s.server.URL+"/runs/stream", stateless, nil)
	assert.ErrorIs(t, err, transport.ErrNotResumable)

	events, err = run(stitched(t), "http://"+program.DefaultNginx(t, addr), "true")
	assert.ErrorIs(t, err, transport.ErrExhausted, "the process was killed")
	assert.Equal(t, cut, events)
}

func TestTheTypeScriptMCPServer(t *testing.T) {
	t.Parallel()
	const revision = "2025-11-25"
	addr := startNode(t, "mcp-server.js")
	s := newSite(t, forwardTo(addr))

	// This reads each response to its end, as a proxy does, so a resumed GET that stayed open would hang it.
	call := func(base, tool string) (string, error) {
		client := stitched(t)
		resp, _, err := post(t, client, base, `{"jsonrpc":"2.0","id":1,"method":"initialize","params":`+
			`{"protocolVersion":"`+revision+`","capabilities":{},"clientInfo":{"name":"client","version":"1"}}}`, nil)
		require.NoError(t, err)
		session := http.Header{"Mcp-Session-Id": {resp.Header.Get("Mcp-Session-Id")}, "Mcp-Protocol-Version": {revision}}
		_, text, err := post(t, client, base, `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"`+tool+`"}}`, session)
		return matches(`"(?:progress|text)":"?([\w ]+)`, text), err
	}
	for _, last := range []string{"", `"progress":1`, `"progress":3`} {
		s.dieAfter(last)
		steps, err := call(s.url, "work")
		require.NoError(t, err)
		assert.Equal(t, "1 2 3 run 1", steps)
	}
	assert.Equal(t, 2, s.count("GET", "/"))

	session, err := mcp.NewClient(&mcp.Implementation{Name: "client", Version: "1"}, nil).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: s.url, HTTPClient: stitched(t), DisableStandaloneSSE: true}, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	require.NoError(t, err)
	s.dieAfter(`"progress":2`)
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "work"})
	require.NoError(t, err)
	assert.Equal(t, "run 1", result.Content[0].(*mcp.TextContent).Text)
	session.Close()

	_, err = call("http://"+program.DefaultNginx(t, addr), "die")
	assert.ErrorIs(t, err, transport.ErrExhausted, "the process was killed")
}
