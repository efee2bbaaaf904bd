package completion_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

func data(texts ...string) (out string) {
	for _, text := range texts {
		out += "data: " + text + "\n\n"
	}
	return out
}

var (
	word      = data(`{"choices":[{"delta":{"content":"a"}}]}`)
	stop      = data(`{"choices":[{"delta":{},"finish_reason":"stop"}]}`)
	done      = data("[DONE]")
	chatError = data(`{"error":{"type":"server_error","message":"key sk-1 failed"}}`)
	claude    = data(`{"type":"message_start","message":{}}`)
	created   = data(`{"type":"response.created","response":{"id":"r","background":true},"sequence_number":0}`)
)

// newRequest takes a method, a path and a body, with spaces between.
func newRequest(t *testing.T, line string) *http.Request {
	parts := append(strings.SplitN(line, " ", 3), "")
	req, err := http.NewRequestWithContext(t.Context(), parts[0], "http://api.invalid"+parts[1], strings.NewReader(parts[2]))
	require.NoError(t, err)
	return req
}

// track shows a stream that ends cleanly to a tracker, and reports whether it is whole.
func track(t *testing.T, tracker *completion.Tracker, stream string) (whole bool) {
	framer := tracker.NewFramer()
	require.NoError(t, framer.Feed([]byte(stream), tracker.See))
	tail, shape := framer.Tail(true)
	return tracker.EndsIn(&tail, shape)
}

func TestAnAPIsOwnErrorIsAFailure(t *testing.T) {
	const chat, ui = "POST /v1/chat/completions", "POST /ui"
	overloaded := "event: error\n" + data(`{"type":"error","error":{"type":"overloaded_error"}}`)
	part := func(kind string) string { return data(`{"type":"` + kind + `"}`) }
	for name, c := range map[string]struct{ request, stream, want string }{
		"chat":                       {chat, word + chatError, "server_error"},
		"chat, then [DONE]":          {chat, word + chatError + done, "server_error"},
		"chat, after its stop":       {chat, word + stop + chatError, "server_error"},
		"chat, at once":              {chat, chatError + done, "server_error"},
		"chat, with no blank line":   {chat, word + strings.TrimSpace(chatError), "server_error"},
		"chat, whole":                {chat, word + stop + done, ""},
		"chat, after [DONE]":         {chat, word + done + chatError, ""},
		"a gateway that tried again": {chat, chatError + word + done, ""},
		"another service goes on":    {chat, chatError + data("a"), ""},
		"an unknown API":             {"POST /jobs", chatError, ""},
		"at a path of its own":       {`POST /llm {"stream":true}`, word + chatError, "server_error"},

		"Anthropic":          {"POST /v1/messages", claude + overloaded, "overloaded_error"},
		"Anthropic, at once": {"POST /v1/messages", overloaded, "overloaded_error"},
		"Responses":          {"POST /v1/responses", created + data(`{"type":"response.failed","response":{"error":{"code":"server_error"}}}`), "server_error"},
		"Responses, a tool":  {"POST /v1/responses", created + data(`{"type":"response.mcp_call.failed","error":{}}`) + part("response.completed"), ""},
		"Responses, a limit": {"POST /v1/responses", created + part("response.incomplete"), ""},
		"Gemini":             {"POST /m:streamGenerateContent", data(`{"candidates":[]}`, `{"error":{"code":503,"status":"UNAVAILABLE"}}`), "UNAVAILABLE"},
		"Cohere":             {"POST /v2/chat", data(`{"type":"message-start","delta":{"message":{}}}`, `{"type":"message-end","delta":{"finish_reason":"ERROR"}}`), "error"},
		"Assistants":         {"POST /threads/runs", "event: thread.run.failed\n" + data("{}") + done, "error"},
		"A2A":                {"POST /message:stream", data(`{"task":{"status":{"state":"TASK_STATE_FAILED"}}}`), "error"},
		"AG-UI":              {"POST /agent", data(`{"type":"RUN_STARTED","threadId":"t","runId":"r"}`) + part("RUN_ERROR"), "RUN_ERROR"},
		"LangGraph":          {"POST /runs/stream", "event: metadata\n" + data(`{"run_id":"r"}`) + "event: error\n" + data("{}") + "event: end\n\n", "error"},
		"Dify":               {"POST /workflows/run", data(`{"event":"workflow_started","task_id":"t"}`, `{"event":"workflow_finished","data":{"status":"failed"}}`), "error"},

		"the AI SDK":           {ui, part("error") + part("finish-step") + part("finish") + done, "error"},
		"the AI SDK recovers":  {ui, part("error") + part("text-delta") + part("finish") + done, ""},
		"the AI SDK is halted": {ui, part("abort") + done, ""},
	} {
		header := http.Header{}
		if c.request == ui {
			header.Set("X-Vercel-Ai-Ui-Message-Stream", "v1")
		}
		tracker := completion.NewCatalog(completion.Config{}).Offer(newRequest(t, c.request)).ForEvents(header)
		assert.True(t, track(t, tracker, c.stream), name)
		assert.Equal(t, c.want, tracker.Failure(), name)
	}
}

func TestAnErrorLineIsAFailure(t *testing.T) {
	const line, failure = `{"model":"m","response":"a","done":false}` + "\n", `{"error":"out of memory"}` + "\n"
	for text, want := range map[string]string{line + failure: "error", failure: "error", line + `{"done":true}`: ""} {
		offer := completion.NewCatalog(completion.Config{}).Offer(newRequest(t, "POST /api/generate"))
		answer := offer.ForRecords(http.Header{"Content-Type": {"application/x-ndjson"}}, false)
		require.True(t, track(t, answer, text))
		assert.Equal(t, want, answer.Failure(), text)
	}
}

func TestAKnownAPIAtAPathOfItsOwn(t *testing.T) {
	const call = `POST /llm {"model":"m","stream":true}`
	for name, c := range map[string]struct {
		config          completion.Config
		request, stream string
		api             string // if set, the stream is partial
	}{
		"chat":                {request: call, stream: word, api: "openai-chat"},
		"at Cohere's path":    {request: `POST /v1/chat {"stream":true}`, stream: word, api: "openai-chat"},
		"Anthropic":           {request: call, stream: claude, api: "anthropic"},
		"Responses":           {request: call, stream: created, api: "openai-responses"},
		"one choice of two":   {request: `POST /llm {"stream":true,"n":2}`, stream: word + stop, api: "openai-chat"},
		"All and no built-in": {config: completion.Config{NoBuiltins: true, Protocols: protocol.All()}, request: call, stream: word, api: "openai-chat"},

		"an application":     {request: `POST /llm {"question":"a","options":{"stream":true}}`, stream: word},
		"its own event":      {request: call, stream: data(`{"sources":[]}`) + word},
		"a poll":             {request: call, stream: data(`{"choices":[]}`, `{"choices":["a"]}`)},
		"a chat bot":         {request: call, stream: "event: message_start\n" + data(`{"id":1}`)},
		"another vocabulary": {request: call, stream: data(`{"type":"response.text","delta":"a"}`)},
		"no built-in":        {config: completion.Config{NoBuiltins: true}, request: call, stream: word},
		"the user's rules":   {config: completion.Config{Rules: &protocol.Rules{Resend: true}}, request: call, stream: word},
	} {
		tracker := completion.NewCatalog(c.config).Offer(newRequest(t, c.request)).ForEvents(nil)
		assert.Equal(t, c.api == "", track(t, tracker, c.stream), name)
		assert.Equal(t, c.api, tracker.Protocol(), name)
		assert.Nil(t, tracker.InForce().Resume, name)
	}
}

func TestEvidenceThatLacksItsBlankLineIsNoEmptyStream(t *testing.T) {
	mine := protocol.ForPath("/mine", protocol.Rules{Recognize: protocol.TerminalJSON("mine", "true")})
	catalog := completion.NewCatalog(completion.Config{Protocols: []protocol.Protocol{mine}})
	for stream, whole := range map[string]bool{`data: {"mine":true}`: true, `data: {"mine":tr`: false, "": false} {
		assert.Equal(t, whole, track(t, catalog.Offer(newRequest(t, "POST /mine")).ForEvents(nil), stream), stream)
	}
}

func TestAPromptIsReadAgainOnlyIfTheVerdictNeedsIt(t *testing.T) {
	for stream, want := range map[string]int{word + stop + done: 0, word: 0, word + stop: 1} {
		req, reads := newRequest(t, "POST /v1/chat/completions {}"), 0
		req.GetBody = func() (io.ReadCloser, error) {
			reads++
			return http.NoBody, nil
		}
		tracker := completion.NewCatalog(completion.Config{}).Offer(req).ForEvents(nil)
		framer := frame.New(frame.Events, 0)
		require.NoError(t, framer.Feed([]byte(stream), func(b *sse.Block) error {
			defer tracker.Complete() // as the transport asks after each Read
			return tracker.See(b)
		}))
		assert.Equal(t, track(t, tracker, ""), tracker.Complete())
		assert.Equal(t, want, reads, stream)
	}
}

func TestAllIsNotAskedTwice(t *testing.T) {
	req := newRequest(t, "POST /v1/chat/completions {}")
	allocations := func(own ...protocol.Protocol) float64 {
		catalog := completion.NewCatalog(completion.Config{Protocols: own})
		return testing.AllocsPerRun(10, func() { catalog.Offer(req).ForEvents(nil) })
	}
	assert.Equal(t, allocations(), allocations(protocol.All()...))
	assert.Equal(t, allocations(), allocations(append(protocol.All(), protocol.Ntfy())...))
	assert.Less(t, allocations(), allocations(protocol.OpenAIChat()), "a second asking would show")
}

func TestWhichRequestsPointToAProtocol(t *testing.T) {
	catalog := completion.NewCatalog(completion.Config{Protocols: []protocol.Protocol{protocol.ForPath("/mine", protocol.Rules{})}})
	for line, want := range map[string]bool{
		"POST /v1/chat/completions": true, "POST /api/generate": true, "POST /mine": true, "POST /orders": false, "GET /v1/messages": false,
	} {
		_, byProtocol := catalog.Offer(newRequest(t, line)).Hinted()
		assert.Equal(t, want, byProtocol, line)
	}
}
