package protocol

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

// node reads JSON the slow way, with encoding/json.
type node json.RawMessage

func (n node) get(name string) node {
	var object map[string]json.RawMessage
	json.Unmarshal(n, &object)
	return node(object[name])
}

func (n node) items() (out []node) {
	var items []json.RawMessage
	json.Unmarshal(n, &items)
	for _, item := range items {
		out = append(out, node(item))
	}
	return out
}

func (n node) text() (s string) {
	json.Unmarshal(n, &s)
	return s
}

func (n node) is(values ...string) bool { return slices.Contains(values, n.text()) }

func (n node) cursor() string {
	if number.Match(n) {
		return string(n)
	}
	return n.text()
}

var number, whole = regexp.MustCompile(`^[-0-9]`), regexp.MustCompile(`^[0-9]+$`)

// reading is what a protocol makes of one event.
type reading struct {
	cursor           string
	terminal, mayEnd bool
}

// fuzzProtocol holds a protocol to its reference on valid JSON. Anything else
// must not end the stream, and no data may steer a resume off the API's path.
func fuzzProtocol(f *testing.F, p transport.Protocol, method, path string, reference func(node) reading, seeds ...string) {
	for _, seed := range append(seeds, `[DONE]`, `{}`, ` { "a" : [ 1 , { "b" : "]}\\\"" } ] } `, `{"a":1,}`, `{"a`, `"\`, `[[[[`) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req := &http.Request{Method: method, URL: &url.URL{Host: "api.invalid", Path: path}, Header: http.Header{"Mcp-Session-Id": {"s"}}}
		rules, e := p(req), transport.Event{Data: data}
		var got reading
		if rules.Cursor != nil {
			got.cursor = string(rules.Cursor(e))
		}
		got.terminal = rules.Terminal != nil && rules.Terminal(e)
		got.mayEnd = rules.MayEnd != nil && rules.MayEnd(e)

		switch {
		case !json.Valid(data):
			require.False(t, got.mayEnd || (got.terminal && !isDone(e)))
		case utf8.Valid(data):
			require.Equal(t, reference(data), got)
		}
		if rules.Resume != nil && rules.Resume(req, transport.State{Cursor: got.cursor}) == nil {
			sent, err := url.Parse("http:" + req.URL.String())
			require.NoError(t, err)
			rest, ok := strings.CutPrefix(sent.JoinPath().EscapedPath(), path)
			require.True(t, ok && strings.Count(rest, "/") <= 1 && sent.Host == "api.invalid" && sent.Fragment == "", sent)
			require.LessOrEqual(t, len(sent.Query()), 2)
		}
	})
}

func FuzzOpenAIResponses(f *testing.F) {
	fuzzProtocol(f, OpenAIResponses(), "POST", "/v1/responses", func(n node) (r reading) {
		if seq := n.get("sequence_number"); whole.Match(seq) && !n.get("type").is("keepalive") {
			r.cursor = string(seq)
		}
		r.terminal = n.get("type").is("response.completed", "response.failed", "response.incomplete", "error")
		return r
	}, `{"type":"response.created","sequence_number":0,"response":{"id":"a/../b","background":true}}`,
		`{"type":"keepalive","sequence_number":1}`, `{"sequence_number":2,"t\u0079pe":"error"}`)
}

func FuzzOpenAIChat(f *testing.F) {
	fuzzProtocol(f, OpenAIChat(), "POST", "/chat/completions", func(n node) (r reading) {
		r.terminal = n.get("error") != nil && string(n.get("error")) != "null"
		finished := map[uint64]bool{}
		for _, choice := range n.get("choices").items() {
			var index uint64
			if text := choice.get("index"); whole.Match(text) {
				index, _ = strconv.ParseUint(string(text[max(len(text)-7, 0):]), 10, 64) // 128 divides 10^7
			}
			finished[index%mostChoices] = choice.get("finish_reason").text() != ""
		}
		r.mayEnd = len(finished) > 0
		for _, done := range finished {
			r.mayEnd = r.mayEnd && done
		}
		return r
	}, `{"choices":[{"index":0,"finish_reason":"stop"},{"index":1,"finish_reason":null}]}`, `{"error":{}}`)
}

func FuzzAnthropic(f *testing.F) {
	fuzzProtocol(f, Anthropic(), "POST", "/v1/messages", func(n node) reading {
		return reading{terminal: n.get("type").is("message_stop", "error")}
	}, `{"type":"message_stop"}`, `{"delta":{"type":"error"},"type":"content_block_delta"}`)
}

func FuzzMCP(f *testing.F) {
	fuzzProtocol(f, MCP(), "POST", "/mcp", func(n node) reading {
		return reading{terminal: slices.ContainsFunc(append(n.items(), n), func(m node) bool {
			return m.get("method") == nil && (m.get("result") != nil || m.get("error") != nil)
		})}
	}, `{"id":1,"result":null}`, `{"id":1,"method":"ping"}`, `[{"id":"a","error":{}}]`)
}

func FuzzGemini(f *testing.F) {
	fuzzProtocol(f, Gemini(), "POST", "/interactions", func(n node) reading {
		kind := n.get("event_type")
		return reading{n.get("event_id").cursor(), kind.is("error"), kind.is("interaction.completed", "interaction.complete")}
	}, `{"event_id":"a&b","interaction":{"id":"?#"},"event_type":"interaction.completed"}`, `{"event_type":"error"}`)
}

func FuzzDify(f *testing.F) {
	fuzzProtocol(f, Dify(), "GET", "/runs/1/events/sse", func(n node) reading {
		return reading{terminal: n.get("type").is("run_succeeded", "run_failed", "run_cancelled")}
	}, `{"type":"run_failed"}`)
}

func FuzzNtfy(f *testing.F) {
	fuzzProtocol(f, Ntfy(), "GET", "/topic/sse", func(n node) (r reading) {
		if n.get("event").is("message") {
			r.cursor = n.get("id").cursor()
		} else if at, err := strconv.ParseInt(string(n.get("time")), 10, 64); err == nil && n.get("event").is("open") {
			r.cursor = strconv.FormatInt(at, 10)
		}
		return r
	}, `{"id":"a","time":1,"event":"open"}`, `{"id":"b","event":"message"}`)
}
