package bench

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicstream "github.com/anthropics/anthropic-sdk-go/v2/packages/ssestream"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

const protocolEvents = 20_000

func joined(script ssetest.Script) (stream []byte) {
	for _, e := range script.Events {
		stream = append(stream, e.Raw...)
	}
	return stream
}

func numbered(format, last string) (stream []byte) {
	for i := range protocolEvents {
		stream = fmt.Appendf(stream, format+"\n\n", i)
	}
	return append(stream, last+"\n\n"...)
}

func drain(stream interface {
	Next() bool
	Err() error
}) error {
	for stream.Next() {
		continue
	}
	return stream.Err()
}

func eachData(decode func([]byte) error) func(*http.Response) error {
	return func(resp *http.Response) error {
		lines := bufio.NewScanner(resp.Body)
		for lines.Scan() {
			if data, ok := bytes.CutPrefix(lines.Bytes(), []byte("data: {")); ok {
				if err := decode(lines.Bytes()[len(lines.Bytes())-len(data)-1:]); err != nil {
					return err
				}
			}
		}
		return lines.Err()
	}
}

// decodeMCP is the decoding in go-sdk's client, without its dispatch.
var decodeMCP = eachData(func(data []byte) error {
	message, err := jsonrpc.DecodeMessage(data)
	if call, ok := message.(*jsonrpc.Request); ok {
		return json.Unmarshal(call.Params, new(mcp.ProgressNotificationParams))
	}
	return err
})

// decodeJSON stands in where no Go SDK is measured.
var decodeJSON = eachData(func(data []byte) error { return json.Unmarshal(data, new(map[string]any)) })

// BenchmarkProtocols reports, with no network, what each JSON protocol's rules
// spend on an event, what Stitch spends in all, and both as a share of the SDK's decoding.
func BenchmarkProtocols(b *testing.B) {
	words := slices.Repeat([]string{" token"}, protocolEvents)
	for _, tc := range []struct {
		name, request string
		stream        []byte
		sdk           func(*http.Response) error
	}{
		{"OpenAIResponses", "POST /v1/responses", joined(standin.Responses(true, words...)), func(r *http.Response) error {
			return drain(ssestream.NewStream[responses.ResponseStreamEventUnion](ssestream.NewDecoder(r), nil))
		}},
		{"OpenAIChat", "POST /v1/chat/completions", joined(standin.Chat(words...)), func(r *http.Response) error {
			return drain(ssestream.NewStream[openai.ChatCompletionChunk](ssestream.NewDecoder(r), nil))
		}},
		{"Anthropic", "POST /v1/messages", joined(standin.Anthropic(words...)), func(r *http.Response) error {
			return drain(anthropicstream.NewStream[anthropic.MessageStreamEventUnion](anthropicstream.NewDecoder(r), nil))
		}},
		{"MCP", "POST /mcp", numbered(
			"event: message\nid: S_%[1]d\n"+`data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"p","progress":%[1]d}}`,
			`data: {"jsonrpc":"2.0","id":1,"result":{}}`), decodeMCP},
		{"Gemini", "POST /v1beta/interactions", numbered(
			"event: step.delta\n"+`data: {"index":0,"delta":{"type":"text","text":" token"},"event_id":"e%d","event_type":"step.delta"}`,
			"data: [DONE]"), decodeJSON},
		{"Dify", "GET /runs/1/events/sse", numbered(
			"id: %[1]d-0\nevent: agent_event\n"+`data: {"id":"%[1]d-0","run_id":"1","type":"agent_event","data":{"text":" token"}}`,
			"event: run_succeeded\ndata: {}"), decodeJSON},
		{"OpenAIAssistants", "POST /v1/threads/runs", numbered(
			"event: thread.message.delta\n"+`data: {"id":"msg_%d","object":"thread.message.delta","delta":{"content":[{"index":0,"type":"text","text":{"value":" token"}}]}}`,
			"event: done\ndata: [DONE]"), decodeJSON},
		{"GeminiGenerateContent", "POST /v1beta/models/m:streamGenerateContent", numbered(
			`data: {"candidates":[{"content":{"role":"model","parts":[{"text":" token"}]},"index":0}],"usageMetadata":{"totalTokenCount":%d},"modelVersion":"m"}`,
			`data: {"candidates":[{"finishReason":"STOP"}]}`), decodeJSON},
		{"DifyApp", "POST /v1/chat-messages", numbered(
			`data: {"event":"message","conversation_id":"c","message_id":"m","task_id":"t","created_at":%d,"answer":" token"}`,
			`data: {"event":"message_end"}`), decodeJSON},
		{"A2A", "POST /agent", numbered(
			"id: %d\n"+`data: {"jsonrpc":"2.0","id":1,"result":{"artifactUpdate":{"append":true,"artifact":{"artifactId":"a","parts":[{"text":" token"}]},"contextId":"c","taskId":"t"}}}`,
			`data: {"jsonrpc":"2.0","id":1,"result":{"statusUpdate":{"status":{"state":"TASK_STATE_COMPLETED"}}}}`), decodeJSON},
		{"AGUI", "POST /agent", append([]byte(`data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}`+"\n\n"), numbered(
			`data: {"type":"TEXT_MESSAGE_CONTENT","timestamp":%d,"messageId":"m","delta":" token"}`,
			`data: {"type":"RUN_FINISHED"}`)...), decodeJSON},
		{"Ntfy", "GET /topic/sse?poll=1", numbered(
			`data: {"id":"%012d","time":1790000000,"expires":1790043200,"event":"message","topic":"topic","message":"Backup finished"}`,
			": end"), decodeJSON},
	} {
		b.Run(tc.name, func(b *testing.B) {
			method, path, _ := strings.Cut(tc.request, " ")
			req, _ := http.NewRequestWithContext(context.Background(), method, "http://api.invalid"+path, nil)
			if tc.name == "MCP" {
				req.Header.Set("Mcp-Session-Id", "s")
			}
			base := inMemory(tc.stream, whole)
			timed := func(rt http.RoundTripper, consume func(*http.Response) error) (nanoseconds, allocations float64) {
				seconds, allocations := measure(func() {
					resp, err := rt.RoundTrip(req)
					require.NoError(b, err)
					defer resp.Body.Close()
					require.NoError(b, consume(resp))
				})
				return seconds * 1e9 / protocolEvents, allocations / protocolEvents
			}
			discard := func(r *http.Response) error { _, err := io.Copy(io.Discard, r.Body); return err }
			withRules := transport.New(base, transport.Policy{
				Protocols: append(protocol.All(), protocol.Ntfy()),
				OnEnd:     func(_ context.Context, s transport.Summary) { require.NotEmpty(b, s.Protocol, "no rules were bound") },
			})
			// A rule that reads nothing leaves the framing and the replay protection.
			without := transport.New(base, transport.Policy{Rules: transport.Rules{
				Resend: true, Close: transport.CloseEnd, MayEnd: func(transport.Event) bool { return false },
			}})

			var rules, all, sdks, allocations []float64
			for b.Loop() {
				own, ownAllocations := timed(withRules, discard)
				framing, _ := timed(without, discard)
				sdk, _ := timed(base, tc.sdk)
				rules = append(rules, (own-framing)/sdk)
				all = append(all, own/sdk)
				sdks = append(sdks, sdk)
				allocations = append(allocations, ownAllocations)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(sdks), "sdk-ns/event")
			b.ReportMetric(median(rules), "rules/sdk")
			b.ReportMetric(median(all), "stitch/sdk")
			b.ReportMetric(median(allocations), "allocs/event")
		})
	}
}
