package protocol_test

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

var (
	inLines  = http.Header{"Content-Type": {"application/x-ndjson; charset=utf-8"}}
	inFrames = http.Header{"Content-Type": {"application/vnd.amazon.eventstream"}}
)

// frame takes its headers' names and values in turn.
func frame(payload string, headers ...string) string {
	var head []byte
	for pair := range slices.Chunk(headers, 2) {
		head = append(append(head, byte(len(pair[0]))), pair[0]...)
		head = append(binary.BigEndian.AppendUint16(append(head, 7), uint16(len(pair[1]))), pair[1]...)
	}
	out := binary.BigEndian.AppendUint32(nil, uint32(16+len(head)+len(payload)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(head)))
	out = binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out))
	out = append(append(out, head...), payload...)
	return string(binary.BigEndian.AppendUint32(out, crc32.ChecksumIEEE(out)))
}

func converse(kind string) string { return frame("{}", ":event-type", kind) }

func chunk(event string) string {
	return frame(`{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(event))+`"}`, ":event-type", "chunk")
}

func invoked(name, stream string) sample {
	return sample{name: name, api: "bedrock", request: "POST /model/a/b/invoke-with-response-stream {}", back: inFrames, stream: "▶" + stream}
}

const masked = `{"outputText":"{NAME}","amazon-bedrock-guardrailAction":"INTERVENED"}`

const ollamaWord = `{"model":"m","message":{"content":"},\"done\":true}"},"done":false}` + "\n"

// recordAnswers are in lines or frames. In lines, ✓ stands before the line end, which may be missing.
var recordAnswers = []sample{
	{name: "Ollama chat", api: "ollama", request: "POST /api/chat {}", back: inLines,
		stream: "▶" + ollamaWord + `{"model":"m","message":{},"done":true,"eval_count":1}✓` + "\n✓"},
	{name: "Ollama generate, by a Python server", api: "ollama", request: "POST /ollama/api/generate {}", back: inLines,
		stream: `▶{"done": false, "model": "m", "response": "a"}` + "\r\n" + `{"done": true}✓` + "\r✓\n✓"},
	{name: "Ollama fails", api: "ollama", request: "POST /api/chat {}", back: inLines, stream: "▶" + ollamaWord + `{"error":"EOF"}✓` + "\n✓"},
	{name: "Ollama pull", api: "ollama", request: "POST /api/pull {}", back: inLines,
		stream: `▶{"status":"pulling manifest"}` + "\n" + `{"status":"success"}✓` + "\n✓"},
	{name: "Ollama create, which pulls first", api: "ollama", request: "POST /api/create {}", back: inLines,
		stream: `▶{"status":"pulling manifest"}` + "\n" + `{"status":"success"}` + "\n" + `{"status":"writing manifest"}` + "\n" + `{"status":"success"}✓` + "\n✓"},
	{name: "Ollama with no done", api: "ollama", request: "POST /api/chat {}", back: inLines,
		stream: "▶" + ollamaWord + `{"model":"m","done_reason":"stop"}✓` + "\n✓"},
	{name: "Ollama push fails", api: "ollama", request: "POST /api/push {}", back: inLines,
		stream: `▶{"status":"retrieving manifest"}` + "\n" + `{"error":"no"}✓` + "\n✓"},
	{name: "Cohere", api: "cohere", request: "POST /v1/chat {}", back: http.Header{"Content-Type": {"application/stream+json"}},
		stream: `▶{"is_finished":false,"event_type":"stream-start"}` + "\n" + `{"is_finished":true,"event_type":"stream-end"}✓` + "\n✓"},
	{name: "Bedrock converse", api: "bedrock", request: "POST /model/m/converse-stream {}", back: inFrames,
		stream: "▶" + converse("messageStart") + converse("messageStop") + "✓" + converse("metadata") + "✓"},
	{name: "Bedrock with its metadata first", api: "bedrock", request: "POST /model/m/converse-stream {}", back: inFrames,
		stream: "▶" + converse("metadata") + converse("messageStop") + "✓"},
	{name: "Bedrock fails", api: "bedrock", request: "POST /model/m/converse-stream {}", back: inFrames,
		stream: "▶" + converse("messageStart") + frame("{}", ":exception-type", "x", ":message-type", "exception") + "✓"},
	invoked("Claude on Bedrock", chunk(`{"type":"message_start","message":{}}`)+chunk(`{"type":"content_block_delta","index":0}`)+
		chunk(`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`)+"✓"+chunk(`{"type":"message_stop"}`)+"✓"),
	invoked("Llama on Bedrock", chunk(`{"generation":"a","stop_reason":null}`)+chunk(`{"generation":"","stop_reason":"stop"}`)+"✓"),
	invoked("Nova on Bedrock", chunk(`{"messageStart":{}}`)+chunk(`{"messageStop":{}}`)+"✓"+chunk(`{"amazon-bedrock-invocationMetrics":{}}`)+"✓"),
}

// otherModels end as those do, so only the transport's tests take the time for them.
var otherModels = []sample{
	invoked("Titan", chunk(`{"outputText":"a","completionReason":null}`)+chunk(`{"outputText":"","completionReason":"FINISH"}`)+"✓"),
	invoked("Mistral", chunk(`{"outputs":[{"stop_reason":null}]}`)+chunk(`{"outputs":[{"stop_reason":"stop"}]}`)+"✓"),
	invoked("DeepSeek", chunk(`{"choices":[{"text":"a","stop_reason":null}]}`)+chunk(`{"choices":[{"stop_reason":"stop"}]}`)+"✓"),
	invoked("Command", chunk(`{"is_finished":false}`)+chunk(`{"is_finished":true}`)+"✓"),
	invoked("gpt-oss", chunk(`{"choices":[{"delta":{}}]}`)+chunk(`{"choices":[{"delta":{},"finish_reason":"stop"}]}`)+"✓"),
	invoked("a guardrail blocks", chunk(`{"outputText":"Blocked","amazon-bedrock-guardrailAction":"INTERVENED"}`)+"✓"),
	invoked("a guardrail masks words", chunk(masked)+"✓"+chunk(masked)+chunk(masked)+chunk(`{"completionReason":"FINISH"}`)+"✓"),
	invoked("metrics alone", chunk(`{"generation":"a"}`)+chunk(`{"amazon-bedrock-invocationMetrics":{}}`)+"✓"),
	invoked("an unknown model", chunk(`{"word":"a"}`)+"✓"+chunk(`{"word":"b"}`)+"✓"),
}

type answerFrom func() *http.Response

func (a answerFrom) RoundTrip(*http.Request) (*http.Response, error) { return a(), nil }

// readAs gives the transport body as the answer to a sample's request.
func readAs(t *testing.T, s sample, body io.Reader) (text string, summaries []transport.Summary, err error) {
	base := answerFrom(func() *http.Response {
		return &http.Response{StatusCode: 200, Header: s.back.Clone(), Body: io.NopCloser(body)}
	})
	policy := transport.Policy{OnEnd: func(_ context.Context, s transport.Summary) { summaries = append(summaries, s) }}
	resp, err := transport.New(base, policy).RoundTrip(newRequest(t, "http://api.invalid", s.request, s.header))
	require.NoError(t, err)
	all, err := io.ReadAll(resp.Body)
	resp.Body.Close()
	return string(all), summaries, err
}

func TestLinesAndFramesAreWholeOrAnError(t *testing.T) {
	for _, s := range slices.Concat(recordAnswers, otherModels) {
		text, ends := s.text(), s.offsets("✓")
		for at := range len(text) + 1 {
			for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.DataErrReader} {
				got, summaries, err := readAs(t, s, pieces(strings.NewReader(text[:at])))
				require.Len(t, summaries, 1)
				require.Equal(t, s.api, summaries[0].Protocol)
				require.Equal(t, err, summaries[0].Err)
				if slices.Contains(ends, at) {
					require.NoError(t, err, "%s, cut at %d", s.name, at)
					require.Equal(t, text[:at], got)
					continue
				}
				require.ErrorIs(t, err, transport.ErrNotResumable, "%s, cut at %d", s.name, at)
				require.Equal(t, wholeRecords(s, text[:at]), got, "%s, cut at %d", s.name, at)
			}
			_, _, err := readAs(t, s, io.MultiReader(strings.NewReader(text[:at]), iotest.ErrReader(io.ErrUnexpectedEOF)))
			if at < ends[0] {
				require.ErrorIs(t, err, transport.ErrNotResumable, "%s, broken at %d", s.name, at)
			}
		}
	}
}

func TestAnotherServicesLinesAreUntouched(t *testing.T) {
	for _, request := range []string{"POST /api/chat {}", "POST /api/create {}", "POST /v1/chat {}", "POST /export {}", "GET /api/chat"} {
		for _, mediaType := range []string{"application/x-ndjson", "application/stream+json", "application/json"} {
			for _, text := range []string{
				`{"status":"working","done":false}` + "\n" + `{"half`, `{"event_type":"a"}`, "plain words", "[1,2]\n[3", "{\n  \"a\": 1\n}", "\n\n{}\n",
			} {
				s := sample{request: request, back: http.Header{"Content-Type": {mediaType}}}
				for _, end := range []error{nil, io.ErrUnexpectedEOF} {
					var body io.Reader = strings.NewReader(text)
					if end != nil {
						body = io.MultiReader(body, iotest.ErrReader(end))
					}
					got, summaries, err := readAs(t, s, iotest.OneByteReader(body))
					assert.Equal(t, text, got)
					assert.Equal(t, end, err)
					assert.Empty(t, summaries)
				}
			}
		}
	}
}

func TestAnEventStreamAtOllamasPathIsNotOllamas(t *testing.T) {
	s := sample{request: "POST /api/chat {}", back: http.Header{"Content-Type": {"text/event-stream"}}}
	for _, text := range []string{"", data(strings.TrimSpace(ollamaWord))} {
		_, summaries, err := readAs(t, s, strings.NewReader(text))
		require.NoError(t, err)
		assert.Empty(t, summaries[0].Protocol)
	}
}

func TestWatchingAllocatesNothingForARecord(t *testing.T) {
	for _, s := range slices.Concat(recordAnswers, otherModels) {
		text := s.text()
		first := wholeRecords(s, text[:len(text)-3])
		for shorter := first; shorter != ""; shorter = wholeRecords(s, shorter[:len(shorter)-3]) {
			first = shorter
		}
		allocations := func(records int) float64 {
			long := strings.Repeat(first, records) + text
			return testing.AllocsPerRun(3, func() {
				base := answerFrom(func() *http.Response {
					return &http.Response{StatusCode: 200, Header: s.back, Body: io.NopCloser(strings.NewReader(long))}
				})
				resp, _ := transport.New(base, transport.Policy{}).RoundTrip(newRequest(t, "http://api.invalid", s.request, nil))
				_, err := io.Copy(io.Discard, resp.Body)
				require.NoError(t, err)
			})
		}
		assert.Less(t, allocations(2000)-allocations(0), 100.0, s.name) // under the race detector, pools lose some buffers
	}
}

// wholeRecords returns the whole lines or frames with which text opens.
func wholeRecords(s sample, text string) string {
	if s.api != "bedrock" {
		at := strings.LastIndexByte(text, '\n') + 1
		if json.Valid([]byte(text[at:])) {
			return text
		}
		return text[:at]
	}
	rest := []byte(text)
	for len(rest) >= 4 && int(binary.BigEndian.Uint32(rest)) <= len(rest) {
		rest = rest[binary.BigEndian.Uint32(rest):]
	}
	return text[:len(text)-len(rest)]
}
