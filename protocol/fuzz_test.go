package protocol

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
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
func fuzzProtocol(f *testing.F, p Protocol, method, path string, reference func(node) reading, seeds ...string) {
	for _, seed := range append(seeds, `[DONE]`, `{}`, ` { "a" : [ 1 , { "b" : "]}\\\"" } ] } `, `{"a":1,}`, `{"a`, `"\`, `[[[[`) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		req := &http.Request{Method: method, URL: &url.URL{Host: "api.invalid", Path: path}, Header: http.Header{"Mcp-Session-Id": {"s"}}}
		rules, e := p(req), Event{Data: data}
		for _, rule := range []func(Event) bool{p(req).Recognize, p(req).Reopens, p(req).Heartbeat} {
			if rule != nil {
				require.NotPanics(t, func() { rule(e) })
			}
		}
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
		if rules.Resume != nil && rules.Resume(req, State{Cursor: got.cursor}) == nil {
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
		kind := n.get("type")
		r.terminal = kind.is("response.completed", "response.done", "response.failed", "response.incomplete", "error") ||
			(n.failed() && !strings.HasPrefix(kind.text(), "response."))
		return r
	}, `{"type":"response.created","sequence_number":0,"response":{"id":"a/../b","background":true}}`,
		`{"type":"keepalive","sequence_number":1}`, `{"sequence_number":2,"t\u0079pe":"error"}`)
}

// failed is the reference for a top-level error.
func (n node) failed() bool {
	return !slices.Contains([]string{"", "null", "false", `""`}, string(n.get("error")))
}

// allFinished is the reference for a list of choices or candidates.
func allFinished(list node, reason string) bool {
	finished := map[uint64]bool{}
	choices := list.items()
	if strings.HasPrefix(string(list), "{") {
		choices = []node{list}
	}
	for _, choice := range choices {
		var index uint64
		if text := choice.get("index"); whole.Match(text) {
			index, _ = strconv.ParseUint(string(text), 10, 64) // too large a number gives the largest
		}
		index = min(index, mostChoices-1)
		why := choice.get(reason)
		finished[index] = finished[index] || !slices.Contains(append(notYet, ""), strings.ToLower(why.text())) || (whole.Match(why) && string(why) != "0")
	}
	return len(finished) > 0 && !slices.Contains(slices.Collect(maps.Values(finished)), false)
}

func FuzzOpenAIChat(f *testing.F) {
	fuzzProtocol(f, OpenAIChat(), "POST", "/chat/completions", func(n node) reading {
		gaveUp := slices.ContainsFunc(append(n.get("choices").items(), n.get("choices")), func(c node) bool { return namesFailure([]byte(c.get("finish_reason").text())) })
		return reading{terminal: n.failed(), mayEnd: !gaveUp && allFinished(n.get("choices"), "finish_reason")}
	}, `{"choices":[{"finish_reason":"abort"}]}`, `{"choices":[{"index":0,"finish_reason":"stop"},{"index":1,"finish_reason":null}]}`, `{"error":{}}`)
}

func FuzzGeminiGenerateContent(f *testing.F) {
	fuzzProtocol(f, GeminiGenerateContent(), "POST", "/m:streamGenerateContent", func(n node) reading {
		blocked := !slices.Contains([]string{"", "null"}, string(n.get("promptFeedback").get("blockReason")))
		return reading{terminal: n.failed() || blocked, mayEnd: allFinished(n.get("candidates"), "finishReason")}
	}, `{"candidates":[{"finishReason":"STOP"},{"index":1,"finishReason":2}]}`, `{"promptFeedback":{"blockReason":"OTHER"}}`)
}

func FuzzOpenAIAssistants(f *testing.F) {
	fuzzProtocol(f, OpenAIAssistants(), "POST", "/threads/runs", func(n node) reading {
		return reading{terminal: n.failed()}
	}, `{"object":"thread.run","last_error":{}}`, `{"error":{}}`)
}

func FuzzOpenAIAudio(f *testing.F) {
	fuzzProtocol(f, OpenAIAudio(), "POST", "/audio/speech", func(n node) reading {
		return reading{terminal: n.failed() || n.get("type").is("transcript.text.done", "speech.audio.done", "error")}
	}, `{"type":"speech.audio.done"}`)
}

func FuzzOpenAIImages(f *testing.F) {
	fuzzProtocol(f, OpenAIImages(), "POST", "/images/edits", func(n node) reading {
		completed := n.get("type").is("image_generation.completed", "image_edit.completed")
		return reading{terminal: !completed && (n.failed() || n.get("type").is("error")), mayEnd: completed}
	}, `{"type":"image_edit.completed"}`)
}

func FuzzDifyApp(f *testing.F) {
	fuzzProtocol(f, DifyApp(), "POST", "/chat-messages", func(n node) reading {
		kind := n.get("event")
		return reading{terminal: kind.is("error"), mayEnd: kind.is("message_end", "workflow_finished", "workflow_paused", "tts_message_end")}
	}, `{"event":"message_end"}`, `{"event":"node_finished","data":{"event":"error"}}`)
}

func FuzzA2A(f *testing.F) {
	fuzzProtocol(f, A2A(), "POST", "/agent", func(n node) reading {
		result := n
		if n.get("result") != nil {
			result = n.get("result")
		}
		var object node
		if result.get("kind").is("task", "status-update", "artifact-update", "message") {
			object = result
		}
		for _, name := range []string{"message", "artifactUpdate", "statusUpdate", "task"} {
			if strings.HasPrefix(string(result.get(name)), "{") {
				object = result.get(name)
			}
		}
		if state := object.get("status").get("state"); strings.HasPrefix(string(state), `"`) {
			return reading{terminal: n.failed() || state.is(a2aFinalStates...) || string(object.get("final")) == "true", mayEnd: state.is(a2aWaitingStates...)}
		}
		return reading{terminal: n.failed(), mayEnd: object.get("artifact") == nil && object.get("messageId") != nil}
	}, `{"result":{"statusUpdate":{"status":{"state":"TASK_STATE_FAILED"}}}}`, `{"message":{"messageId":"m"}}`,
		`{"result":{"kind":"status-update","status":{"state":"input-required"},"final":true}}`)
}

func FuzzAGUI(f *testing.F) {
	fuzzProtocol(f, AGUI(), "POST", "/agent", func(n node) reading {
		return reading{mayEnd: n.get("type").is("RUN_FINISHED", "RUN_ERROR")}
	}, `{"type":"RUN_FINISHED"}`, `{"type":"RUN_STARTED","threadId":"t","runId":"r"}`)
}

func FuzzAISDK(f *testing.F) {
	fuzzProtocol(f, AISDK(), "POST", "/api/chat", func(n node) reading {
		return reading{mayEnd: n.get("type").is("finish", "abort", "error")}
	}, `{"type":"finish"}`, `{"type":"finish-step"}`)
}

func FuzzAnthropic(f *testing.F) {
	fuzzProtocol(f, Anthropic(), "POST", "/v1/messages", func(n node) reading {
		stops := n.get("type").is("message_delta") && !n.get("delta").get("stop_reason").is("")
		return reading{terminal: n.get("type").is("message_stop", "error"), mayEnd: stops}
	}, `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`, `{"type":"message_stop"}`, `{"delta":{"type":"error"},"type":"content_block_delta"}`)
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
