package answers

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime"
	"github.com/aws/aws-sdk-go-v2/service/bedrockruntime/types"
	"github.com/aws/smithy-go/eventstream"
	ollama "github.com/ollama/ollama/api"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/interop/internal/release"
)

// An api is a short answer, and a client that reads it.
type api struct {
	name, mediaType, answer string
	// ask returns what the SDK gave: words, and a full stop for the event that says that they are all.
	ask func(t *testing.T, client *http.Client, base string) (string, error)
	// inOnePiece is for a plain JSON body, whose cut the SDK finds by itself.
	inOnePiece bool
}

const whole = "a."

var ollamaChat = api{
	name: "Ollama", mediaType: "application/x-ndjson",
	answer: `{"model":"m","message":{"content":"a"},"done":false}` + "\n" + `{"model":"m","message":{},"done":true}` + "\n",
	ask: func(t *testing.T, client *http.Client, base string) (string, error) {
		return chatWithOllama(t.Context(), ollama.NewClient(parse(t, base), client), nil, func() {})
	},
}

var apis = []api{
	ollamaChat,
	{
		name: "Bedrock's converse-stream", mediaType: "application/vnd.amazon.eventstream", ask: converse,
		answer: frame("contentBlockDelta", `{"delta":{"text":"a"}}`) + frame("messageStop", `{}`) + frame("metadata", `{}`),
	},
	{
		name: "Bedrock's invoke", mediaType: "application/vnd.amazon.eventstream", ask: invoke,
		answer: chunk(`{"type":"content_block_delta"}`) + chunk(`{"type":"message_stop"}`),
	},
	{
		name: "OpenAI with no streaming", mediaType: "application/json", ask: complete, inOnePiece: true,
		answer: `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}]}`,
	},
}

func chatWithOllama(ctx context.Context, client *ollama.Client, options map[string]any, onLine func()) (text string, err error) {
	request := &ollama.ChatRequest{Model: "tiny", Messages: []ollama.Message{{Role: "user", Content: "hi"}}, Options: options}
	err = client.Chat(ctx, request, func(r ollama.ChatResponse) error {
		if text += r.Message.Content; r.Done {
			text += "."
		}
		onLine()
		return nil
	})
	return text, err
}

func frame(kind, payload string) string {
	m := eventstream.Message{Payload: []byte(payload)}
	m.Headers.Set(":message-type", eventstream.StringValue("event"))
	m.Headers.Set(":event-type", eventstream.StringValue(kind))
	var out strings.Builder
	eventstream.NewEncoder().Encode(&out, m)
	return out.String()
}

func chunk(event string) string {
	return frame("chunk", `{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(event))+`"}`)
}

func bedrock(client *http.Client, base string) *bedrockruntime.Client {
	return bedrockruntime.New(bedrockruntime.Options{
		Region: "us-east-1", BaseEndpoint: &base, HTTPClient: client, Retryer: aws.NopRetryer{},
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "key"}, nil
		}),
	})
}

func converse(t *testing.T, client *http.Client, base string) (text string, err error) {
	out, err := bedrock(client, base).ConverseStream(t.Context(), &bedrockruntime.ConverseStreamInput{ModelId: new("profile/m:0")})
	if err != nil {
		return "", err
	}
	stream := out.GetStream()
	defer stream.Close()
	for event := range stream.Events() {
		switch event := event.(type) {
		case *types.ConverseStreamOutputMemberContentBlockDelta:
			text += event.Value.Delta.(*types.ContentBlockDeltaMemberText).Value
		case *types.ConverseStreamOutputMemberMessageStop:
			text += "."
		}
	}
	return text, stream.Err()
}

func invoke(t *testing.T, client *http.Client, base string) (text string, err error) {
	input := &bedrockruntime.InvokeModelWithResponseStreamInput{ModelId: new("m"), Body: []byte("{}")}
	out, err := bedrock(client, base).InvokeModelWithResponseStream(t.Context(), input)
	if err != nil {
		return "", err
	}
	stream := out.GetStream()
	defer stream.Close()
	for event := range stream.Events() {
		if bytes.Contains(event.(*types.ResponseStreamMemberChunk).Value.Bytes, []byte("message_stop")) {
			text += "."
		} else {
			text += "a"
		}
	}
	return text, stream.Err()
}

func openAI(client *http.Client, base string) *openai.Client {
	return new(openai.NewClient(option.WithHTTPClient(client), option.WithBaseURL(base+"/v1"), option.WithAPIKey("key"), option.WithMaxRetries(0)))
}

func complete(t *testing.T, client *http.Client, base string) (string, error) {
	completion, err := openAI(client, base).Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{Model: "m"})
	if err != nil {
		return "", err
	}
	require.Equal(t, "stop", completion.Choices[0].FinishReason)
	return completion.Choices[0].Message.Content + ".", nil
}

// start returns the URL of a server that gives the answer, and counts its runs.
func (a api) start(t *testing.T, runs *atomic.Int64) string {
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		runs.Add(1)
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", a.mediaType)
		io.WriteString(w, a.answer)
	}))
}

func (a api) everyCut() (paths []string) {
	for _, cut := range cuts {
		for at := range len(a.answer) + 1 {
			paths = append(paths, cutAt(cut, at))
		}
	}
	return paths
}

func TestAloneACutIsAnError(t *testing.T) {
	for _, a := range apis {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			var runs atomic.Int64
			cutter, client := cutterBefore(t, a.start(t, &runs)), stitched(t, false)
			if !a.inOnePiece {
				text, err := a.ask(t, &http.Client{Transport: newBase(t)}, cutter+cutAt("end", 0))
				require.NoError(t, err, "without Stitch, the SDK takes a cut answer for a whole one")
				require.Empty(t, text)
				runs.Store(0)
			}
			for _, path := range a.everyCut() {
				text, err := a.ask(t, client, cutter+path)
				switch {
				case err == nil, path == cutAt("end", len(a.answer)):
					require.NoError(t, err)
					require.Equal(t, whole, text, path)
				case strings.HasPrefix(path, "/end") && !a.inOnePiece: // a reset may overtake even the header
					require.True(t, isPartial(err), "%s: %v", path, err)
				}
				require.EqualValues(t, 1, runs.Swap(0), path)
			}
		})
	}
}

func TestBehindTheRelayACutIsMended(t *testing.T) {
	for _, a := range apis {
		t.Run(a.name, func(t *testing.T) {
			t.Parallel()
			var runs atomic.Int64
			cutter, client := cutterBefore(t, relayBefore(t, a.start(t, &runs))), stitched(t, true)
			for _, path := range a.everyCut() {
				text, err := a.ask(t, client, cutter+path)
				require.NoError(t, err, path)
				require.Equal(t, whole, text, path)
				require.EqualValues(t, 1, runs.Swap(0), path)
			}
		})
	}
}

// askFromNode returns a line for each path: what Ollama's JavaScript client gave, or "error".
func askFromNode(t *testing.T, fetch, base string, paths []string) []string {
	node := program.Find(t, "node", "install Node.js 22, from conda-forge for one")
	cmd := exec.CommandContext(t.Context(), node, append([]string{"ollama-chat.js", fetch, base}, paths...)...)
	cmd.Dir, cmd.Stderr = filepath.Join("..", "testdata", "node"), t.Output()
	for _, dir := range []string{filepath.Join(cmd.Dir, "node_modules", "ollama"), filepath.Join(program.Root(), "js", "dist")} {
		if _, err := os.Stat(dir); err != nil {
			program.Missing(t, dir, "run .ci/run")
		}
	}
	out, err := cmd.Output()
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
	require.Len(t, lines, len(paths))
	return lines
}

func TestOllamaForJavaScript(t *testing.T) {
	t.Parallel()
	stitch, paths := release.Current(t), ollamaChat.everyCut()
	proxyBefore := func(upstream string, flags ...string) string {
		addr := program.FreeAddr(t)
		program.Serve(t, addr, exec.Command(string(stitch), append([]string{"proxy", "--to", upstream, "--listen", addr}, flags...)...))
		return "http://" + addr
	}
	var runs atomic.Int64
	upstream := ollamaChat.start(t, &runs)
	alone, relayed := cutterBefore(t, upstream), cutterBefore(t, relayBefore(t, upstream))

	for _, setup := range []struct {
		name, fetch, base string
		resumes           bool
	}{
		{"stitch-fetch alone", "stitch", alone, false},
		{"the proxy alone", "plain", proxyBefore(alone), false},
		{"stitch-fetch and the relay", "relayed", relayed, true},
		{"the proxy and the relay", "plain", proxyBefore(relayed, "--relayed"), true},
	} {
		for i, got := range askFromNode(t, setup.fetch, setup.base, paths) {
			if setup.resumes || got != "error" || paths[i] == cutAt("end", len(ollamaChat.answer)) {
				require.Equal(t, whole, got, fmt.Sprint(setup.name, paths[i]))
			}
		}
		assert.EqualValues(t, len(paths), runs.Swap(0), setup.name)
	}
}
