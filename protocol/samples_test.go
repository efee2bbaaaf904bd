package protocol_test

import (
	"net/http"
	"strings"
)

// A sample is a healthy stream, in the shape that its server sends.
type sample struct {
	name         string
	api          string // its Rules.Name; empty for another service
	request      string
	header, back http.Header // the request's and the response's
	// stream has ▶ after the event that identifies the API, and ✓ after each at which a close is a proper end.
	stream string
}

var unmarked = strings.NewReplacer("▶", "", "✓", "")

func (s sample) text() string { return unmarked.Replace(s.stream) }

// offsets returns where a mark stands in the stream's text.
func (s sample) offsets(mark string) (offsets []int) {
	at := 0
	parts := strings.Split(s.stream, mark)
	for _, part := range parts[:len(parts)-1] {
		at += len(unmarked.Replace(part))
		offsets = append(offsets, at)
	}
	return offsets
}

func event(kind, text string) string { return "event: " + kind + "\n" + data(text) }

func typed(kind, members string) string { return event(kind, `{"type":"`+kind+`"`+members+`}`) }

func withID(id, event string) string { return "id: " + id + "\n" + event }

func choice(index, finish string) string {
	return data(`{"choices":[{"index":` + index + `,"delta":{"content":"a"},"finish_reason":` + finish + `}]}`)
}

func candidate(members string) string {
	return data(`{"candidates":[{"content":{"parts":[{"text":"a"}]}` + members + `}]}`)
}

func dashScope(output string) string {
	return event("result", `{"output":`+output+`,"request_id":"r"}`)
}

func watsonx(text, reason string) string {
	return data(`{"results":[{"generated_text":"` + text + `","stop_reason":"` + reason + `"}]}`)
}

func difyApp(kind string) string { return data(`{"event":"` + kind + `","task_id":"t","answer":"a"}`) }

func rpc(result string) string { return data(`{"jsonrpc":"2.0","id":1,"result":` + result + `}`) }

func a2aStatus(member, state string) string {
	return `{"` + member + `":{"status":{"state":"TASK_STATE_` + state + `"}}}`
}

func part(kind string) string { return data(`{"type":"` + kind + `"}`) }

const (
	done        = "data: [DONE]\n\n"
	a2aArtifact = `{"artifactUpdate":{"artifact":{"parts":[{"text":"a"}]}}}`
	runStarted  = "data: {\"type\":\"RUN_STARTED\",\"threadId\":\"t\",\"runId\":\"r\"}\n\n"
	imageForm   = "--b\r\nContent-Disposition: form-data; name=\"image\"; filename=\"a\"\r\n\r\nn\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n2\r\n--b--\r\n"
)

var (
	claude = typed("message_start", `,"message":{}`) + "▶" + typed("ping", "") + typed("content_block_delta", `,"delta":{"text":"a"}`) +
		typed("message_delta", `,"delta":{"stop_reason":"end_turn"}`) + "✓" + typed("message_stop", "") + "✓"
	uiStream = http.Header{"X-Vercel-Ai-Ui-Message-Stream": {"v1"}}
)

// answers are the streams that end with a mark.
var answers = []sample{
	{name: "a background response", api: "openai-responses", request: "POST /v1/responses {}",
		stream: typed("response.created", `,"sequence_number":0,"response":{"id":"r","background":true}`) + "▶" +
			typed("response.output_text.delta", `,"sequence_number":1`) + typed("response.completed", `,"sequence_number":2`) + "✓"},
	{name: "a response, by GET", api: "openai-responses", request: "GET /v1/responses/r?stream=true",
		stream: typed("response.created", `,"sequence_number":0`) + "▶" + typed("response.completed", `,"sequence_number":1`) + "✓"},
	{name: "xAI's response", api: "openai-responses", request: "POST /v1/responses {}",
		stream: data(`{"type":"response.created","response":{"id":"r"}}`) + "▶" + part("response.output_text.delta") + part("response.done") + "✓" + done + "✓"},

	{name: "chat", api: "openai-chat", request: "POST /v1/chat/completions {}",
		stream: choice("0", "null") + "▶" + choice("0", `"stop"`) + "✓" + data(`{"choices":[],"usage":{}}`) + "✓" + done + "✓"},
	{name: "chat on Azure", api: "openai-chat", request: "POST /openai/deployments/d/chat/completions {}",
		stream: data(`{"choices":[],"object":"","prompt_filter_results":[]}`) + "▶" + choice("0", `"stop"`) + "✓" +
			data(`{"choices":[{"index":0,"finish_reason":null,"content_filter_results":{}}]}`) + "✓"},
	{name: "chat behind a gateway", api: "openai-chat", request: "POST /chat/completions {}",
		stream: ": wait\n\n" + event("status", `{"queued":1}`) + data(`{"choices":[{"delta":{}}],"error":""}`) + "▶" + done + "✓"},
	{name: "chat, two choices in turn", api: "openai-chat", request: `POST /v1/chat/completions {"n":2}`,
		stream: choice("0", "null") + "▶" + choice("0", `"stop"`) + choice("1", "null") + choice("1", `"length"`) + "✓"},
	{name: "chat, n ignored", api: "openai-chat", request: `POST /v1/chat/completions {"n":2}`,
		stream: choice("0", "null") + "▶" + choice("0", `"stop"`) + done + "✓"},
	{name: "chat, an error", api: "openai-chat", request: "POST /v1/chat/completions {}",
		stream: choice("0", "null") + "▶" + data(`{"error":{"message":"x"}}`) + "✓"},
	{name: "chat on Vertex", api: "openai-chat", request: "POST /v1/models/mistral:streamRawPredict {}",
		stream: choice("0", "null") + "▶" + choice("0", `"stop"`) + "✓"},
	{name: "completions, two prompts", api: "openai-completions", request: `POST /v1/completions {"prompt":["a","b"]}`,
		stream: data(`{"choices":[{"index":0,"text":"a"}]}`) + "▶" + data(`{"choices":[{"index":0,"finish_reason":"stop"}]}`) +
			data(`{"choices":[{"index":1,"finish_reason":"stop"}]}`) + "✓"},
	{name: "completions, a prompt of tokens", api: "openai-completions", request: `POST /v1/completions {"prompt":[1,2]}`,
		stream: data(`{"object":"text_completion"}`) + "▶" + data(`{"choices":[{"finish_reason":"stop"}]}`) + "✓"},

	{name: "an assistant's run", api: "openai-assistants", request: "POST /v1/threads/runs {}",
		stream: event("thread.created", `{"object":"thread"}`) + "▶" + event("thread.message.completed", "{}") + event("thread.run.step.completed", "{}") +
			event("thread.run.completed", "{}") + "✓" + event("done", "[DONE]") + "✓"},
	{name: "a run that needs a tool", api: "openai-assistants", request: "POST /v1/threads/t/runs {}",
		stream: event("thread.run.created", "{}") + "▶" + event("thread.run.requires_action", "{}") + "✓"},
	{name: "a run that fails", api: "openai-assistants", request: "POST /v1/threads/t/runs/r/submit_tool_outputs {}",
		stream: event("thread.run.queued", "{}") + "▶" + event("error", "{}") + "✓"},
	{name: "a transcription", api: "openai-audio", request: "POST /v1/audio/transcriptions",
		stream: part("transcript.text.delta") + "▶" + part("transcript.text.segment") + part("transcript.text.done") + "✓" + done + "✓"},
	{name: "speech", api: "openai-audio", request: "POST /v1/audio/speech {}",
		stream: part("speech.audio.delta") + "▶" + part("speech.audio.done") + "✓"},
	{name: "an image", api: "openai-images", request: "POST /v1/images/generations {}",
		stream: typed("image_generation.partial_image", "") + "▶" + typed("image_generation.completed", "") + "✓"},
	{name: "two images", api: "openai-images", request: `POST /v1/images/generations {"n":2}`,
		stream: part("image_generation.completed") + "▶" + part("image_generation.completed") + "✓"},
	{name: "two edits", api: "openai-images", request: "POST /v1/images/edits " + imageForm, header: http.Header{"Content-Type": {"multipart/form-data; boundary=b"}},
		stream: part("image_edit.partial_image") + "▶" + part("image_edit.completed") + part("image_edit.completed") + "✓"},

	{name: "Claude", api: "anthropic", request: "POST /v1/messages {}", stream: claude},
	{name: "Claude on Vertex", api: "anthropic", request: "POST /v1/models/claude:streamRawPredict {}", stream: claude},
	{name: "Claude, overloaded", api: "anthropic", request: "POST /v1/messages {}", header: http.Header{"Anthropic-Version": {"2023-06-01"}},
		stream: "▶" + typed("ping", "") + typed("error", `,"error":{}`) + "✓"},

	{name: "Claude's text completion", api: "anthropic", request: "POST /v1/complete {}",
		stream: typed("completion", `,"completion":"a","stop_reason":null`) + "▶" + typed("ping", "") + typed("completion", `,"completion":"","stop_reason":"max_tokens"`) + "✓"},

	{name: "Cohere v2", api: "cohere", request: "POST /v2/chat {}",
		stream: typed("message-start", `,"delta":{"message":{}}`) + "▶" + typed("content-end", "") + typed("message-end", "") + "✓" + done + "✓"},
	{name: "Workers AI", api: "workers-ai", request: "POST /accounts/a/ai/run/@cf/maker/model {}",
		stream: data(`{"response":"a"}`) + "▶" + data(`{}`, `{"response":"","usage":{}}`) + done + "✓"},
	{name: "DashScope, as text", api: "dashscope", request: "POST /api/v1/services/aigc/text-generation/generation {}",
		stream: dashScope(`{"text":"a","finish_reason":"null"}`) + "▶" + dashScope(`{"text":"","finish_reason":"stop"}`) + "✓"},
	{name: "DashScope, two messages", api: "dashscope", request: `POST /api/v1/services/aigc/text-generation/generation {"parameters":{"n":2}}`,
		stream: dashScope(`{"choices":[{"finish_reason":"stop"}]}`) + "▶" + dashScope(`{"choices":[{"index":1,"finish_reason":"length"}]}`) + "✓"},
	{name: "watsonx", api: "watsonx", request: "POST /ml/v1/text/generation_stream {}",
		stream: watsonx("a", "not_finished") + "▶" + watsonx("b", "eos_token") + "✓" + watsonx("", "not_finished") + "✓"},
	{name: "Replicate", api: "replicate", request: "GET /v1/streams/p",
		stream: withID("1700000000:0", event("output", "a")) + "▶" + withID("1700000000:1", event("done", "{}")) + "✓"},

	{name: "an interaction", api: "gemini", request: "POST /v1beta/interactions {}",
		stream: data(`{"event_type":"interaction.created","event_id":"a","interaction":{"id":"i"}}`) + "▶" +
			data(`{"event_type":"step.delta","event_id":"b"}`) + data(`{"event_type":"interaction.completed","event_id":"c"}`) + "✓" + done + "✓"},
	{name: "Gemini", api: "gemini-generate-content", request: "POST /v1beta/models/m:streamGenerateContent?alt=sse {}",
		stream: candidate("") + "▶" + candidate(`,"finishReason":"FINISH_REASON_UNSPECIFIED"`) + candidate(`,"finishReason":"STOP"`) + "✓" + data(`{"usageMetadata":{}}`) + "✓"},
	{name: "Gemini, two candidates", api: "gemini-generate-content", request: `POST /v1/models/m:streamGenerateContent {"generationConfig":{"candidateCount":2}}`,
		stream: candidate(`,"finishReason":"STOP"`) + "▶" + candidate(`,"index":1,"finishReason":1`) + "✓"},
	{name: "Gemini, blocked", api: "gemini-generate-content", request: "POST /v1/models/m:streamGenerateContent {}",
		stream: data(`{"promptFeedback":{"blockReason":"SAFETY"}}`) + "▶✓"},
	{name: "Gemini, an error", api: "gemini-generate-content", request: "POST /v1/models/m:streamGenerateContent {}",
		stream: data(`{"usageMetadata":{}}`) + "▶" + data(`{"error":{"code":503}}`) + "✓"},

	{name: "an MCP call", api: "mcp", request: `POST /mcp {"id":1}`, header: http.Header{"Mcp-Session-Id": {"s"}},
		stream: "▶" + withID("0", data("")) + withID("1", data(`{"method":"notifications/progress"}`)) + withID("2", rpc("{}")) + "✓"},
	{name: "a LangGraph run", api: "langgraph", request: "POST /threads/t/runs/stream {}", back: http.Header{"Content-Location": {"/threads/t/runs/r"}},
		stream: withID("0", event("metadata", `{"run_id":"r"}`)) + "▶" + withID("1", event("values", "{}")) + event("end", "{}") + "✓"},
	{name: "a Dify agent's run", api: "dify", request: "GET /runs/r/events/sse",
		stream: difyEvent("1", "run_started") + "▶" + difyEvent("2", "run_succeeded") + "✓"},
	{name: "a Dify chat, spoken", api: "dify-app", request: "POST /v1/chat-messages {}",
		stream: "event: ping\n\n" + difyApp("message") + "▶" + difyApp("message_end") + "✓" + difyApp("tts_message") + difyApp("tts_message_end") + "✓"},
	{name: "a Dify chatflow", api: "dify-app", request: "POST /v1/chat-messages {}",
		stream: difyApp("workflow_started") + "▶" + difyApp("tts_message") + difyApp("message_end") + "✓" + difyApp("workflow_finished") + "✓"},
	{name: "an older Dify chatflow", api: "dify-app", request: "POST /v1/chat-messages {}",
		stream: difyApp("workflow_started") + "▶" + difyApp("workflow_finished") + "✓" + difyApp("message") + difyApp("message_end") + "✓"},
	{name: "a Dify workflow that pauses", api: "dify-app", request: "POST /v1/workflows/run {}",
		stream: difyApp("workflow_started") + "▶" + difyApp("human_input_required") + difyApp("workflow_paused") + "✓"},
	{name: "a Dify completion that fails", api: "dify-app", request: "POST /v1/completion-messages {}",
		stream: difyApp("message") + "▶" + difyApp("error") + "✓"},

	{name: "A2A", api: "a2a", request: "POST /agent {}",
		stream: withID("x", rpc(a2aStatus("task", "SUBMITTED"))) + "▶" + withID("y", rpc(a2aArtifact)) + withID("z", rpc(a2aStatus("statusUpdate", "COMPLETED"))) + "✓"},
	{name: "A2A, a second turn", api: "a2a", request: "POST /agent {}", header: http.Header{"A2a-Version": {"1.0"}},
		stream: "▶" + rpc(a2aStatus("task", "AUTH_REQUIRED")) + "✓" + rpc(a2aStatus("statusUpdate", "WORKING")) + rpc(a2aStatus("statusUpdate", "INPUT_REQUIRED")) + "✓"},
	{name: "A2A, a message", api: "a2a", request: "POST /agent {}", stream: rpc(`{"message":{"messageId":"m"}}`) + "▶✓"},
	{name: "A2A 0.3", api: "a2a", request: "POST / {}",
		stream: rpc(`{"kind":"task","status":{"state":"working"}}`) + "▶" + rpc(`{"kind":"status-update","status":{"state":"unknown"},"final":true}`) + "✓"},
	{name: "A2A, an error", api: "a2a", request: "POST /v1/message:stream {}",
		stream: data(a2aStatus("task", "WORKING")) + "▶" + data(`{"error":{"code":500}}`) + "✓"},
	{name: "A2A, a subscription", api: "a2a", request: "GET /tasks/t:subscribe",
		stream: withID("x", data(a2aStatus("task", "WORKING"))) + "▶" + withID("y", data(a2aStatus("statusUpdate", "CANCELLED"))) + "✓"},
	{name: "AG-UI, two runs", api: "ag-ui", request: "POST /agent {}",
		stream: runStarted + "▶" + part("TEXT_MESSAGE_CONTENT") + part("RUN_FINISHED") + "✓" + part("CUSTOM") + "✓" + runStarted + part("RUN_ERROR") + "✓"},
	{name: "the AI SDK", api: "ai-sdk", request: "POST /api/chat {}", back: uiStream,
		stream: "▶" + part("start") + part("error") + "✓" + part("text-delta") + part("finish-step") + part("finish") + "✓" + part("data-usage") + "✓" + done + "✓"},
	{name: "the AI SDK, a tool after an error", api: "ai-sdk", request: "POST /api/chat {}", back: uiStream,
		stream: "▶" + part("error") + "✓" + part("tool-input-available") + part("tool-output-available") + part("finish") + "✓"},
	{name: "the AI SDK, by GET", api: "ai-sdk", request: "GET /api/chat/c/stream", back: uiStream,
		stream: "▶" + part("text-delta") + part("abort") + "✓"},
}

// feeds are the streams of known APIs that have no last event.
var feeds = []sample{
	{name: "Mercure", api: "mercure", request: "GET /.well-known/mercure", stream: ":\n" + one + two},
	{name: "PocketBase", api: "pocketbase", request: "GET /api/realtime",
		stream: withID("c1", event("PB_CONNECT", `{"clientId":"c1"}`)) + withID("c1", event("posts/*", `{"action":"create"}`))},
	{name: "an Anthropic session", api: "anthropic-sessions", request: "GET /v1/sessions/s/events/stream", header: http.Header{"Anthropic-Version": {"2023-06-01"}},
		stream: typed("session.status_running", "") + typed("session.status_idle", "")},
	{name: "an Anthropic session's thread", api: "anthropic-sessions", request: "GET /v1/sessions/s/threads/t/stream", header: http.Header{"Anthropic-Version": {"2023-06-01"}},
		stream: typed("agent.message", "")},
	{name: "an OpenAI session", api: "openai-sessions", request: "GET /v1/agents/sessions/s/events",
		stream: withID("1", typed("agent.session.idle", `,"event_id":"e"`))},
}

// strangers are made-up services whose events resemble those of a known API.
var strangers = []sample{
	{name: "a chat room", stream: data(`{"from":"a"}`, `{"message":{"messageId":"m"}}`)},
	{name: "a chat bot", stream: event("message_start", `{"id":1}`) + event("message_delta", `{"text":"a"}`) + event("message_end", "{}")},
	{name: "a numbered feed", stream: one + two},
	{name: "plain text", stream: data("one", "two\ndata: lines") + "retry: 1\n\n"},
	{name: "a poll", stream: data(`{"choices":["yes","no"]}`, `{"choices":[{"text":"yes","votes":3}]}`)},
	{name: "a survey", stream: withID("1", typed("response.created", `,"id":7`)) + withID("2", data(`{"sequence_number":4}`))},
	{name: "a sales tool", stream: data(`{"event_type":"interaction.created","id":7}`, `{"interaction":{"id":"i"}}`)},
	{name: "a forum", stream: event("thread.created", `{"title":"a"}`) + event("thread.message.created", "{}")},
	{name: "a build server", stream: data(`{"type":"RUN_STARTED","runId":"r"}`) + withID("1", data(`{"type":"step","run_id":"r"}`)) + event("metadata", "{}")},
	{name: "a workflow engine", stream: data(`{"event":"workflow_started"}`, `{"event":"message","task_id":"t"}`)},
	{name: "a task board", stream: rpc(`{"task":{"taskId":"t","status":"working"}}`) + data(`{"status":{"state":"working"}}`)},
	{name: "llama.cpp's own API", stream: data(`{"content":"a","stop":false,"model":"m"}`, `{"content":"","stop":true}`)},
	{name: "a job's log", stream: withID("1:1", event("output", "a")) + withID("1:2", event("exit", "0"))},
	{name: "a search", stream: data(`{"results":[{"title":"a"}]}`, `{"output":{"text":"a"},"request_id":"r"}`)},
	{name: "a mail client", stream: event("message-start", `{"id":1}`) + event("completion", `{"completion":0.5}`)},
	{name: "a feed of pings", stream: part("ping") + part("keepalive") + part("start")},
	{name: "a feed that reports errors", stream: withID("1", data(`{"error":"disk full"}`)) + withID("2", event("error", "{}")) + withID("3", data("a"))},
}
