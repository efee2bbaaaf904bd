package protocol_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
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
		client := transport.Wrap(server.Client(), transport.Policy{Protocols: protocol.All(), EventTimeout: 200 * time.Millisecond})
		resp, err := client.Do(newRequest(t, server.URL, `POST /v1/chat/completions {"n":2}`, nil))
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		assert.Equal(t, sent+": ping\n\n", string(body))
		assert.ErrorIs(t, err, want)
		resp.Body.Close()
		server.Close()
	}
}
