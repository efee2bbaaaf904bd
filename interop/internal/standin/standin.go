// Package standin imitates the streams of LLM APIs, in the shapes that their SDKs decode.
package standin

import (
	"fmt"
	"strconv"

	"github.com/stitch/stitch/ssetest"
)

// ResponseID is the id of the response that Responses serves.
const ResponseID = "resp_1"

// Responses streams words as OpenAI's Responses API does, and resumes by starting_after.
func Responses(background bool, words ...string) ssetest.Script {
	script := ssetest.Script{CursorParam: "starting_after"}
	add := func(kind, members string) {
		n := len(script.Events)
		script.Events = append(script.Events, ssetest.Event{
			ID:  strconv.Itoa(n),
			Raw: fmt.Sprintf("event: %s\ndata: {\"type\":%q,\"sequence_number\":%d,%s}\n\n", kind, kind, n, members),
		})
	}
	add("response.created", fmt.Sprintf(`"response":{"id":%q,"background":%t}`, ResponseID, background))
	for _, word := range words {
		add("response.output_text.delta", fmt.Sprintf(`"item_id":"msg_1","output_index":0,"content_index":0,"delta":%q`, word))
	}
	add("response.completed", fmt.Sprintf(`"response":{"id":%q,"status":"completed"}`, ResponseID))
	return script
}

// Chat streams words as the Chat Completions API does.
func Chat(words ...string) ssetest.Script {
	var script ssetest.Script
	add := func(delta, finish string) {
		script.Events = append(script.Events, ssetest.Event{Raw: fmt.Sprintf(
			`data: {"id":"c1","object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":%s,"finish_reason":%s}]}`+"\n\n",
			delta, finish)})
	}
	for _, word := range words {
		add(fmt.Sprintf(`{"content":%q}`, word), "null")
	}
	add("{}", `"stop"`)
	script.Events = append(script.Events, ssetest.Event{Raw: "data: [DONE]\n\n"})
	return script
}

// Anthropic streams words as the Messages API does.
func Anthropic(words ...string) ssetest.Script {
	var script ssetest.Script
	add := func(kind, members string) {
		script.Events = append(script.Events, ssetest.Event{Raw: fmt.Sprintf("event: %s\ndata: {\"type\":%q%s}\n\n", kind, kind, members)})
	}
	add("message_start", `,"message":{"id":"msg_1","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":1}}`)
	add("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`)
	for _, word := range words {
		add("content_block_delta", fmt.Sprintf(`,"index":0,"delta":{"type":"text_delta","text":%q}`, word))
	}
	add("content_block_stop", `,"index":0`)
	add("message_stop", "")
	return script
}

// Size returns the length of the first n events of one of these scripts.
func Size(script ssetest.Script, n int) int {
	size := 0
	for _, e := range script.Events[:n] {
		size += len(e.Raw)
	}
	return size
}
