package protocol_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

func TestAnAnswerThatItsServerGaveUpOn(t *testing.T) {
	const chat = "POST /v1/chat/completions {}"
	partial := transport.ErrNotResumable
	begun := choice("0", "null")
	aborted := begun + choice("0", `"abort"`)
	usage := data(`{"choices":[],"usage":{}}`)
	reason := data(`{"error":{"message":"x"}}`)
	run(t, map[string]exchange{
		"abort":                   {request: chat, conns: []string{aborted + done}, want: aborted, err: partial, says: "gave up"},
		"error":                   {request: chat, conns: []string{choice("0", `"error"`) + usage + done}, want: choice("0", `"error"`) + usage, err: partial},
		"no [DONE]":               {request: chat, conns: []string{aborted}, err: partial},
		"no blank line":           {request: chat, conns: []string{aborted + "data: [DONE]"}, want: aborted, err: partial, says: "gave up"},
		"the connection stays":    {request: chat, conns: []string{aborted + done + "…"}, want: aborted, err: partial},
		"one choice of two":       {request: `POST /v1/chat/completions {"n":2}`, conns: []string{aborted + choice("1", `"stop"`)}, err: partial},
		"with the API's error":    {request: chat, conns: []string{aborted + reason + done}},
		"the word in the content": {request: chat, conns: []string{data(`{"choices":[{"delta":{"content":"abort"},"finish_reason":"stop"}]}`) + done}},
		"another service":         {request: "POST /jobs {}", conns: []string{aborted + done}},

		"Gemini's reason, with no line end": {request: "POST /m:streamGenerateContent {}", conns: []string{candidate("") + `{"error":{"code":503}}`}, err: partial},
	})
}

func TestFinishReasons(t *testing.T) {
	const chat, gemini = "POST /v1/chat/completions {}", "POST /m:streamGenerateContent {}"
	partial := transport.ErrNotResumable
	word, stop := choice("0", "null"), choice("0", `"stop"`)
	emptyStop := data(`{"choices":[{"delta":{"content":""},"finish_reason":"stop"}]}`)
	emptySTOP := data(`{"candidates":[{"content":{"parts":[{"text":""}]},"finishReason":"STOP"}]}`)
	STOP := candidate(`,"finishReason":"STOP"`)
	usage := data(`{"choices":[{"delta":{"role":"assistant","content":"","tool_calls":[],"provider":{"name":"p"}}}],"usage":{}}`)
	counted := word + choice("1", "null") + choice("2", "null")
	exchanges := map[string]exchange{
		"the word null":               {request: chat, conns: []string{choice("0", `"null"`)}, err: partial},
		"an unusual reason":           {request: chat, conns: []string{word + choice("0", `"eos"`)}},
		"stop on every chunk":         {request: chat, conns: []string{stop + stop + stop}, err: partial},
		"the same, to its [DONE]":     {request: chat, conns: []string{stop + stop + stop + done}},
		"the same, to an empty chunk": {request: chat, conns: []string{stop + stop + emptyStop}},
		"text after a stop":           {request: chat, conns: []string{emptyStop + word}, err: partial},
		"and a stop after that":       {request: chat, conns: []string{emptyStop + word + stop}},
		"usage after a stop":          {request: chat, conns: []string{stop + usage + emptyStop}},
		"one stop, with no line end":  {request: chat, conns: []string{word + strings.TrimSpace(stop)}},

		"Gemini: text after an empty STOP": {request: gemini, conns: []string{emptySTOP + candidate("")}, err: partial},
		"Gemini: and a STOP with its text": {request: gemini, conns: []string{emptySTOP + STOP}},

		"the index counts tokens":        {request: chat, conns: []string{counted + choice("3", `"stop"`) + usage}},
		"the same, with n unknown":       {request: chat, oneShot: true, conns: []string{counted + choice("3", `"stop"`)}},
		"the same, with a stop at 0":     {request: chat, conns: []string{counted + emptyStop}},
		"the same, cut":                  {request: chat, conns: []string{counted}, err: partial},
		"the same, and text after it":    {request: chat, conns: []string{counted + choice("3", `"stop"`) + choice("4", "null")}, err: partial},
		"four choices were asked for":    {request: `POST /v1/chat/completions {"n":4}`, conns: []string{counted + choice("3", `"stop"`)}, err: partial},
		"real choices, with n unknown":   {request: chat, oneShot: true, conns: []string{counted + counted + choice("2", `"stop"`)}, err: partial},
		"n is behind a very long prompt": {request: `POST /v1/chat/completions {"messages":["` + strings.Repeat("a", 1<<20) + `"],"n":2}`, conns: []string{stop}, err: partial},
	}
	for _, reason := range []string{"network_error", "insufficient_system_resource", "ERROR", "aborted"} {
		failed := word + choice("0", `"`+reason+`"`)
		exchanges[reason] = exchange{request: chat, conns: []string{failed + done}, want: failed, err: partial, says: "gave up"}
	}
	run(t, exchanges)
}

func TestChunksWithNoBlankLineBetweenThem(t *testing.T) {
	const chat = "POST /v1/chat/completions {}"
	partial := transport.ErrNotResumable
	lines := strings.NewReplacer("\n\n", "\n").Replace
	words, stop := choice("0", "null")+choice("0", "null"), choice("0", `"stop"`)
	run(t, map[string]exchange{
		"to [DONE]":                {request: chat, conns: []string{lines(words + stop + done)}},
		"with no line end":         {request: chat, conns: []string{lines(words) + "data: [DONE]"}},
		"with one blank line":      {request: chat, conns: []string{lines(words+stop) + done}},
		"to a reason":              {request: chat, conns: []string{lines(words + stop)}},
		"to its usage":             {request: chat, conns: []string{lines(words + stop + data(`{"choices":[],"usage":{}}`))}},
		"with CRLF":                {request: chat, conns: []string{strings.ReplaceAll(words+done, "\n\n", "\r\n")}},
		"cut":                      {request: chat, conns: []string{lines(words)}, err: partial},
		"cut in a line":            {request: chat, conns: []string{lines(words) + `data: {"cho`}, err: partial},
		"the server gave up":       {request: chat, conns: []string{lines(words + choice("0", `"abort"`) + done)}, err: partial},
		"another service":          {request: chat, conns: []string{lines(data(`{"a":1}`, `{"a":2}`))}},
		"only [DONE] is not apart": {request: chat, conns: []string{words + lines(stop) + done}},
	})

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, lines(words))
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	client := transport.Wrap(server.Client(), transport.Policy{})
	client.Timeout = 30 * time.Second
	resp, err := client.Do(newRequest(t, server.URL, chat, nil))
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadFull(resp.Body, make([]byte, len(lines(words))))
	assert.NoError(t, err, "they come while the answer goes on")
}

func TestALastEventNeedsItsData(t *testing.T) {
	begun := typed("response.created", `,"response":{}`)
	cut := func(request, text string) exchange {
		return exchange{request: request, conns: []string{text}, err: transport.ErrNotResumable}
	}
	run(t, map[string]exchange{
		"no data":    cut("POST /v1/responses {}", begun+"event: response.completed\n\n"),
		"empty data": cut("POST /v1/responses {}", begun+event("response.completed", "")),
		"half of it": cut("POST /v1/responses {}", begun+event("response.completed", `{"response":{`)),
		"Anthropic":  cut("POST /v1/messages {}", typed("message_start", `,"message":{}`)+"event: message_stop\n\n"),
		"Assistants": cut("POST /v1/threads/runs {}", event("thread.run.created", "{}")+"event: thread.run.completed\n\n"),
	})
}

func TestAnthropicWithNoMessageStop(t *testing.T) {
	const messages = "POST /v1/messages {}"
	begun := typed("message_start", `,"message":{}`)
	stopped := begun + typed("message_delta", `,"delta":{"stop_reason":"end_turn"}`)
	run(t, map[string]exchange{
		"a close":        {request: messages, conns: []string{stopped}},
		"a drop":         {request: messages, conns: []string{stopped + "⚡"}, err: transport.ErrNotResumable},
		"no reason yet":  {request: messages, conns: []string{begun + typed("message_delta", `,"delta":{"stop_reason":null}`)}, err: transport.ErrNotResumable},
		"it has gone on": {request: messages, conns: []string{stopped + typed("content_block_start", "")}, err: transport.ErrNotResumable},
	})
}

func TestOnlyCommentsAfterTheLastChoiceAreAnEnd(t *testing.T) {
	for sent, want := range map[string]error{
		choice("0", `"stop"`) + choice("1", `"stop"`): nil,
		choice("0", `"stop"`) + choice("1", "null"):   transport.ErrNotResumable,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			io.Copy(io.Discard, r.Body)
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, sent+": ping\n\n")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}))
		client := transport.Wrap(server.Client(), transport.Policy{EventTimeout: 200 * time.Millisecond})
		resp, err := client.Do(newRequest(t, server.URL, `POST /v1/chat/completions {"n":2}`, nil))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		assert.Equal(t, sent+": ping\n\n", string(body))
		assert.ErrorIs(t, err, want)
		resp.Body.Close()
		server.Close()
	}
}
