//go:build unix

package answers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	ollama "github.com/ollama/ollama/api"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// The lengths of answers, in words. No test waits for the end of a long one.
const short, long = 6, 30_000

func modelProgram(t *testing.T, name string) string {
	path, err := exec.LookPath(filepath.Join(program.Root(), ".tools", "models", name))
	if err != nil {
		program.Missing(t, name, "run .ci/run")
	}
	return path
}

func tinyModel(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "tiny.gguf")
	out, err := exec.Command(modelProgram(t, "bin/python"), filepath.Join("testdata", "tiny_model.py"), path).CombinedOutput()
	require.NoError(t, err, string(out))
	return path
}

// A modelServer is a real one, with a home of its own.
type modelServer struct {
	url string
	// signal reaches the server and the runners that it has started.
	signal func(syscall.Signal)
}

func startModelServer(t *testing.T, addr string, cmd *exec.Cmd) modelServer {
	outside := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("%s tried to reach %s", cmd.Path, r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	cmd.Env = append(cmd.Env, "HOME="+t.TempDir(), "HTTP_PROXY="+outside, "HTTPS_PROXY="+outside)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	group := -program.Serve(t, addr, cmd).PID()
	s := modelServer{url: "http://" + addr, signal: func(signal syscall.Signal) { syscall.Kill(group, signal) }}
	t.Cleanup(func() { s.signal(syscall.SIGKILL) })
	return s
}

func startLlama(t *testing.T, model string) modelServer {
	addr := program.FreeAddr(t)
	host, port, _ := net.SplitHostPort(addr)
	s := startModelServer(t, addr, exec.Command(modelProgram(t, "bin/llama-server"),
		"--model", model, "--host", host, "--port", port, "--offline", "--no-ui", "--device", "none", "--no-warmup",
		"--threads", "1", "--parallel", "1", "--chat-template", "chatml", "--top-k", "5", "--seed", "1", "--no-cache-prompt"))
	require.Eventually(t, func() bool {
		resp, err := http.Get(s.url + "/health")
		return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	}, time.Minute, 20*time.Millisecond)
	return s
}

func startOllama(t *testing.T, model string) modelServer {
	addr := program.FreeAddr(t)
	cmd := exec.Command(modelProgram(t, "ollama/bin/ollama"), "serve")
	cmd.Env = []string{"OLLAMA_HOST=" + addr, "OLLAMA_NO_CLOUD=1", "OLLAMA_NUM_PARALLEL=1", "OLLAMA_CONTEXT_LENGTH=32768"}
	s := startModelServer(t, addr, cmd)

	weights, err := os.ReadFile(model)
	require.NoError(t, err)
	digest := fmt.Sprintf("sha256:%x", sha256.Sum256(weights))
	client := ollama.NewClient(parse(t, s.url), stitched(t, false))
	require.NoError(t, client.CreateBlob(t.Context(), digest, bytes.NewReader(weights)))
	create := &ollama.CreateRequest{
		Model: "tiny", Files: map[string]string{"tiny.gguf": digest}, Template: "{{ .Prompt }}",
		Parameters: map[string]any{"top_k": 5, "seed": 1, "num_thread": 1},
	}
	require.NoError(t, client.Create(watchedAs(t, "ollama"), create, ignoreProgress))
	return s
}

func ignoreProgress(ollama.ProgressResponse) error { return nil }

// watchedAs returns a context whose one answer must be judged by this protocol, and found whole.
func watchedAs(t *testing.T, name string) context.Context { return endingIn(t, name, "") }

// endingIn is watchedAs for an answer that ends in this error of its API's own.
func endingIn(t *testing.T, name, failure string) context.Context {
	summaries := make(chan transport.Summary, 1)
	t.Cleanup(func() {
		if assert.Len(t, summaries, 1) {
			s := <-summaries
			assert.Equal(t, transport.Summary{Stream: s.Stream, Request: s.Request, Protocol: name, Failure: failure, Events: s.Events, Cursor: s.Cursor}, s)
		}
	})
	return transport.WithPolicy(t.Context(), func(p *transport.Policy) {
		p.OnEnd = func(_ context.Context, s transport.Summary) { summaries <- s }
	})
}

// A route asks for so many words, calls onEvent for each event, and returns the text.
type route struct {
	protocol string
	ask      func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (string, error)
}

var ollamaRoute = route{"ollama", func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (string, error) {
	address, _ := url.Parse(base)
	return chatWithOllama(ctx, ollama.NewClient(address, client), map[string]any{"num_predict": words}, onEvent)
}}

var chatRoute = route{"openai-chat", func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (text string, _ error) {
	stream := openAI(client, base).Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{
		Model: "tiny", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
	}, option.WithJSONSet("max_tokens", words))
	defer stream.Close()
	for ; stream.Next(); onEvent() {
		for _, choice := range stream.Current().Choices {
			text += choice.Delta.Content
		}
	}
	return text, stream.Err()
}}

var completionsRoute = route{"openai-completions", func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (text string, _ error) {
	stream := openAI(client, base).Completions.NewStreaming(ctx, openai.CompletionNewParams{Model: "tiny"},
		option.WithJSONSet("prompt", "hi"), option.WithJSONSet("max_tokens", words))
	defer stream.Close()
	for ; stream.Next(); onEvent() {
		for _, choice := range stream.Current().Choices {
			text += choice.Text
		}
	}
	return text, stream.Err()
}}

var responsesRoute = route{"openai-responses", func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (text string, _ error) {
	stream := openAI(client, base).Responses.NewStreaming(ctx, responses.ResponseNewParams{Model: "tiny"},
		option.WithJSONSet("input", "hi"), option.WithJSONSet("max_output_tokens", words))
	defer stream.Close()
	for ; stream.Next(); onEvent() {
		text += stream.Current().Delta
	}
	return text, stream.Err()
}}

var messagesRoute = route{"anthropic", func(ctx context.Context, client *http.Client, base string, words int, onEvent func()) (text string, _ error) {
	sdk := anthropic.NewClient(anthropicoption.WithHTTPClient(client), anthropicoption.WithBaseURL(base),
		anthropicoption.WithAPIKey("key"), anthropicoption.WithMaxRetries(0))
	stream := sdk.Messages.NewStreaming(ctx, anthropic.MessageNewParams{
		Model: "tiny", MaxTokens: int64(words), Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("hi"))},
	})
	defer stream.Close()
	for ; stream.Next(); onEvent() {
		text += stream.Current().Delta.Text
	}
	return text, stream.Err()
}}

var sseRoutes = []route{chatRoute, completionsRoute, responsesRoute, messagesRoute}

func TestRealModelServers(t *testing.T) {
	t.Parallel()
	model := tinyModel(t)
	for name, server := range map[string]struct {
		start  func(*testing.T, string) modelServer
		routes []route
	}{
		"llama-server": {startLlama, sseRoutes},
		"ollama":       {startOllama, append([]route{ollamaRoute}, sseRoutes...)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := server.start(t, model)
			for _, r := range server.routes {
				t.Run(r.protocol, func(t *testing.T) { testHealthyAndCut(t, s, r) })
			}
			if name == "ollama" {
				testOllamasTransfers(t, s)
			} else {
				t.Run("busy", func(t *testing.T) { testBusy(t, s) })
			}
			t.Run("killed", func(t *testing.T) { testSignalled(t, s, server.routes[0], syscall.SIGKILL) })
			t.Run("stopped", func(t *testing.T) { testStoppedByItsClient(t, server.start(t, model), server.routes[0]) })
			t.Run("terminated", func(t *testing.T) { testSignalled(t, server.start(t, model), chatRoute, syscall.SIGTERM) })
		})
	}
}

func testHealthyAndCut(t *testing.T, s modelServer, r route) {
	client, relayURL := stitched(t, false), relayBefore(t, s.url)
	want, err := r.ask(watchedAs(t, r.protocol), client, s.url, short, func() {})
	require.NoError(t, err)
	require.Len(t, strings.Fields(want), short)

	alone, relayed := cutterBefore(t, s.url), cutterBefore(t, relayURL)
	for _, cut := range cuts {
		for _, at := range []int{0, 50, 333} {
			text, err := r.ask(t.Context(), client, alone+cutAt(cut, at), short, func() {})
			require.Error(t, err, "%s at %d: %q", cut, at, text)
			require.True(t, isPartial(err) || cut == "reset", "%v", err)

			text, err = r.ask(t.Context(), stitched(t, true), relayed+cutAt(cut, at), short, func() {})
			require.NoError(t, err, "%s at %d", cut, at)
			require.Equal(t, want, text)
		}
	}
}

// testBusy has users who share the relay's connections, which llama-server closes after each answer.
func testBusy(t *testing.T, s modelServer) {
	client, base := stitched(t, false), relayBefore(t, s.url)
	ask := func() {
		_, err := completionsRoute.ask(t.Context(), client, base, short, func() {})
		assert.NoError(t, err)
	}
	ask() // its answer tells the relay which server this is
	var users sync.WaitGroup
	for range 4 {
		users.Go(func() {
			for range 50 {
				ask()
			}
		})
	}
	users.Wait()
}

func testStoppedByItsClient(t *testing.T, s modelServer, r route) {
	ended := make(chan relay.Result, 1)
	ctx, stop := context.WithCancel(t.Context())
	base := relayBefore(t, s.url, func(o *relay.Options) {
		o.OnEnd = func(_ context.Context, result relay.Result) { ended <- result }
	})
	_, err := r.ask(ctx, stitched(t, true), base, long, stop)
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, (<-ended).Err, relay.ErrStopped)
}

// testSignalled ends the server in mid-answer, behind a gateway that makes every end a clean one.
func testSignalled(t *testing.T, s modelServer, r route, signal syscall.Signal) {
	ctx := t.Context()
	if signal == syscall.SIGTERM { // llama-server then falls silent, and keeps the connection
		ctx = transport.WithPolicy(ctx, func(p *transport.Policy) { p.EventTimeout = 3 * time.Second })
	}
	text, err := r.ask(ctx, stitched(t, false), smoothingBefore(t, s.url), long, sync.OnceFunc(func() { s.signal(signal) }))
	t.Logf("%d words, then: %v", len(strings.Fields(text)), err)
	require.ErrorIs(t, err, transport.ErrNotResumable)
}

func smoothingBefore(t *testing.T, upstream string) string {
	proxy := httputil.NewSingleHostReverseProxy(parse(t, upstream))
	proxy.Transport, proxy.ErrorLog = newBase(t), quiet
	return serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { recover() }()
		proxy.ServeHTTP(w, r)
	}))
}

// testOllamasTransfers pulls from and pushes to a registry that refuses. Ollama's own error is a proper end.
func testOllamasTransfers(t *testing.T, s modelServer) {
	name := serve(t, http.NotFoundHandler()) + "/library/tiny"
	client := ollama.NewClient(parse(t, s.url), stitched(t, false))
	_, err := client.Copy(t.Context(), &ollama.CopyRequest{Source: "tiny", Destination: name})
	require.NoError(t, err)
	for _, err := range []error{
		client.Push(endingIn(t, "ollama", "error"), &ollama.PushRequest{Model: name, Insecure: true}, ignoreProgress),
		client.Pull(endingIn(t, "ollama", "error"), &ollama.PullRequest{Model: name, Insecure: true}, ignoreProgress),
	} {
		assert.Error(t, err)
		assert.False(t, isPartial(err), "%v", err)
	}
}
