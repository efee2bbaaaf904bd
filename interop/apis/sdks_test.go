package apis

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/vertex"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tmc/langchaingo/llms"
	langchainanthropic "github.com/tmc/langchaingo/llms/anthropic"
	langchainopenai "github.com/tmc/langchaingo/llms/openai"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/genai"
	"google.golang.org/genai/interactions/models/interactions"
	"google.golang.org/genai/interactions/models/operations"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// Every answer here is "Hello" and "World". A server that dies does so between them.
const first, whole = "Hello", "HelloWorld"

// An sdk reads one answer, with code that knows nothing of Stitch.
type sdk func(ctx context.Context, client *http.Client, url string) (text string, err error)

type stream[T any] interface {
	Next() bool
	Current() T
	Err() error
	Close() error
}

func collect[T any](s stream[T], textOf func(T) string) (text string, err error) {
	defer s.Close()
	for s.Next() {
		text += textOf(s.Current())
	}
	return text, s.Err()
}

func gemini(backend genai.Backend, candidates int32) sdk {
	return func(ctx context.Context, client *http.Client, url string) (text string, err error) {
		c, err := genai.NewClient(ctx, &genai.ClientConfig{Backend: backend, APIKey: "key", HTTPClient: client, HTTPOptions: genai.HTTPOptions{BaseURL: url}})
		if err != nil {
			return "", err
		}
		for chunk, err := range c.Models.GenerateContentStream(ctx, "m", genai.Text("hi"), &genai.GenerateContentConfig{CandidateCount: candidates}) {
			if err != nil {
				return text, err
			}
			text += chunk.Text()
		}
		return text, nil
	}
}

func claudeOnVertex(ctx context.Context, client *http.Client, url string) (string, error) {
	credentials := &google.Credentials{TokenSource: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "token"})}
	c := anthropic.NewClient(anthropicoption.WithHTTPClient(client), vertex.WithCredentials(ctx, "global", "project", credentials), anthropicoption.WithBaseURL(url))
	return collect(c.Messages.NewStreaming(ctx, anthropic.MessageNewParams{Model: "m", MaxTokens: 9}),
		func(e anthropic.MessageStreamEventUnion) string { return e.Delta.Text })
}

func withOpenAI(read func(context.Context, *openai.Client) (string, error)) sdk {
	return func(ctx context.Context, client *http.Client, url string) (string, error) {
		c := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("key"), option.WithHTTPClient(client), option.WithUnsafeAllowHTTP())
		return read(ctx, &c)
	}
}

func completion(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Completions.NewStreaming(ctx, openai.CompletionNewParams{Model: "m"}), func(e openai.Completion) string { return e.Choices[0].Text })
}

func twoChoices(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{Model: "m", N: openai.Int(2)}),
		func(e openai.ChatCompletionChunk) string { return e.Choices[0].Delta.Content })
}

func assistantText(e openai.AssistantStreamEventUnion) string {
	if e.Event != "thread.message.delta" {
		return ""
	}
	return e.AsThreadMessageDelta().Data.Delta.Content[0].Text.Value
}

//nolint:staticcheck // OpenAI has deprecated the Assistants API, but programs still use it
var assistants = map[string]func(context.Context, *openai.Client) (string, error){
	"a thread and its run": func(ctx context.Context, c *openai.Client) (string, error) {
		return collect(c.Beta.Threads.NewAndRunStreaming(ctx, openai.BetaThreadNewAndRunParams{}), assistantText)
	},
	"a run": func(ctx context.Context, c *openai.Client) (string, error) {
		return collect(c.Beta.Threads.Runs.NewStreaming(ctx, "t", openai.BetaThreadRunNewParams{}), assistantText)
	},
	"tool outputs": func(ctx context.Context, c *openai.Client) (string, error) {
		return collect(c.Beta.Threads.Runs.SubmitToolOutputsStreaming(ctx, "t", "r", openai.BetaThreadRunSubmitToolOutputsParams{}), assistantText)
	},
}

func transcription(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Audio.Transcriptions.NewStreaming(ctx, openai.AudioTranscriptionNewParams{Model: "m", File: strings.NewReader("sound")}),
		func(e openai.TranscriptionStreamEventUnion) string { return e.Delta })
}

// speech has no streaming method: the SDK hands over the response.
func speech(ctx context.Context, c *openai.Client) (string, error) {
	resp, err := c.Audio.Speech.New(ctx, openai.AudioSpeechNewParams{Model: "m", StreamFormat: openai.AudioSpeechNewParamsStreamFormatSSE})
	type chunk struct{ Audio string }
	return collect(ssestream.NewStream[chunk](ssestream.NewDecoder(resp), err), func(e chunk) string { return e.Audio })
}

func twoImages(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Images.GenerateStreaming(ctx, openai.ImageGenerateParams{N: openai.Int(2)}), func(e openai.ImageGenStreamEventUnion) string { return e.B64JSON })
}

func twoEdits(ctx context.Context, c *openai.Client) (string, error) {
	params := openai.ImageEditParams{N: openai.Int(2), Image: openai.ImageEditParamsImageUnion{OfFile: strings.NewReader("picture")}}
	return collect(c.Images.EditStreaming(ctx, params), func(e openai.ImageEditStreamEventUnion) string { return e.B64JSON })
}

func langchain(newModel func(client *http.Client, url string) (llms.Model, error)) sdk {
	return func(ctx context.Context, client *http.Client, url string) (text string, err error) {
		model, err := newModel(client, url+"/v1")
		if err != nil {
			return "", err
		}
		_, err = llms.GenerateFromSinglePrompt(ctx, model, "hi", llms.WithStreamingFunc(func(_ context.Context, chunk []byte) error {
			text += string(chunk)
			return nil
		}))
		return text, err
	}
}

func langchainChat(client *http.Client, url string) (llms.Model, error) {
	return langchainopenai.New(langchainopenai.WithBaseURL(url), langchainopenai.WithToken("key"), langchainopenai.WithHTTPClient(client))
}

func langchainClaude(client *http.Client, url string) (llms.Model, error) {
	return langchainanthropic.New(langchainanthropic.WithBaseURL(url), langchainanthropic.WithToken("key"), langchainanthropic.WithHTTPClient(client))
}

func texts(script ssetest.Script) (events []string) {
	for _, e := range script.Events {
		events = append(events, e.Raw)
	}
	return events
}

// both returns an event for each word, where format has WORD, and then the rest.
func both(format string, rest ...string) []string {
	return append([]string{strings.Replace(format, "WORD", "Hello", 1), strings.Replace(format, "WORD", "World", 1)}, rest...)
}

func candidate(text, members string) string {
	return data(`{"candidates":[{"content":{"role":"model","parts":[{"text":"` + text + `"}]}` + members + `}]}`)
}

func TestSDKsSeeACutAnswer(t *testing.T) {
	type call struct {
		read    sdk
		events  []string
		noticed bool // the SDK notices this cut by itself
	}
	const stop = `,"finishReason":"STOP"`
	done := data("[DONE]")
	generated := []string{candidate("Hello", ""), candidate("World", stop)}
	claude := texts(standin.Anthropic("Hello", "World"))
	calls := map[string]call{
		"genai":                 {read: gemini(genai.BackendGeminiAPI, 0), events: generated},
		"genai on Vertex":       {read: gemini(genai.BackendVertexAI, 0), events: generated},
		"genai, two candidates": {read: gemini(genai.BackendGeminiAPI, 2), events: []string{candidate("Hello", stop), candidate("World", `,"index":1`+stop)}},
		"Claude on Vertex":      {read: claudeOnVertex, events: claude},
		"langchaingo, OpenAI":   {read: langchain(langchainChat), events: texts(standin.Chat("Hello", "World"))},
		"langchaingo, Claude":   {read: langchain(langchainClaude), events: claude, noticed: true},
		"openai-go, completions": {
			read: withOpenAI(completion), events: both(data(`{"object":"text_completion","choices":[{"index":0,"text":"WORD"}]}`), done),
		},
		"openai-go, two choices": {read: withOpenAI(twoChoices), events: []string{
			data(`{"choices":[{"index":0,"delta":{"content":"Hello"},"finish_reason":"stop"}]}`),
			data(`{"choices":[{"index":1,"delta":{"content":"World"},"finish_reason":"stop"}]}`),
		}},
		"openai-go, transcription": {
			read: withOpenAI(transcription), events: both(data(`{"type":"transcript.text.delta","delta":"WORD"}`), data(`{"type":"transcript.text.done"}`)),
		},
		"openai-go, speech": {read: withOpenAI(speech), events: both(data(`{"type":"speech.audio.delta","audio":"WORD"}`), data(`{"type":"speech.audio.done"}`))},
		"openai-go, images": {read: withOpenAI(twoImages), events: both(event("image_generation.completed", `{"type":"image_generation.completed","b64_json":"WORD"}`))},
		"openai-go, edits":  {read: withOpenAI(twoEdits), events: both(event("image_edit.completed", `{"type":"image_edit.completed","b64_json":"WORD"}`))},
	}
	for name, read := range assistants {
		calls["openai-go, "+name] = call{read: withOpenAI(read), events: both(
			event("thread.message.delta", `{"object":"thread.message.delta","delta":{"content":[{"index":0,"type":"text","text":{"value":"WORD"}}]}}`),
			event("thread.run.completed", `{"object":"thread.run"}`), event("done", "[DONE]"),
		)}
	}

	for name, c := range calls {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, streaming(c.events...))
			text, err := c.read(t.Context(), stitched(t), s.url)
			require.NoError(t, err)
			assert.Equal(t, whole, text)

			s.dieAfter(first)
			text, err = c.read(t.Context(), stitched(t), s.url)
			assert.ErrorIs(t, err, transport.ErrNotResumable)
			assert.Equal(t, first, text)
			assert.Len(t, s.server.Requests(), 2)

			if !c.noticed {
				s.dieAfter(first)
				text, err = c.read(t.Context(), plain(t), s.url)
				assert.NoError(t, err, "without Stitch, the cut answer passes for whole")
				assert.Equal(t, first, text)
			}
		})
	}
}

func TestGenaisInteractionResumes(t *testing.T) {
	delta := func(id, text string) string {
		return event("step.delta", `{"event_type":"step.delta","event_id":"`+id+`","index":0,"delta":{"type":"text","text":"`+text+`"}}`)
	}
	created := event("interaction.created", `{"event_type":"interaction.created","event_id":"a","interaction":{"id":"i","status":"in_progress"}}`)
	completed := event("interaction.completed", `{"event_type":"interaction.completed","event_id":"d","interaction":{"id":"i","status":"completed"}}`)
	rest := delta("c", "World") + completed + event("done", "[DONE]")
	mux := http.NewServeMux()
	mux.Handle("POST /v1/interactions", streaming(created, delta("b", "Hello"), rest))
	mux.Handle("GET /v1/interactions/i", streaming(rest))
	s := newSite(t, mux)

	client, err := genai.NewClient(t.Context(), &genai.ClientConfig{
		Backend: genai.BackendGeminiAPI, APIKey: "key", HTTPClient: stitched(t), HTTPOptions: genai.HTTPOptions{BaseURL: s.url},
	})
	require.NoError(t, err)
	for _, last := range []string{"", first} {
		s.dieAfter(last)
		resp, err := client.Interactions.Create(t.Context(), operations.CreateInteractionRequest{Body: operations.NewCreateInteractionRequestBody(
			interactions.CreateModelInteraction{Model: "m", Input: new(interactions.NewInteractionsInput("hi")), Stream: new(true)},
		)})
		require.NoError(t, err)
		events := resp.InteractionSSEStreamEvent
		text := ""
		for events.Next() {
			if step := events.Value().GetDataStepDelta(); step != nil {
				text += step.GetDeltaText().GetText()
			}
		}
		require.NoError(t, events.Err())
		events.Close()
		assert.Equal(t, whole, text)
	}
	requests := s.server.Requests()
	require.Len(t, requests, 3)
	assert.Equal(t, "/v1/interactions/i?stream=true&last_event_id=b", requests[2].URL.String())
}

// Gemini can report a failure as bare JSON, with no data field, after some events.
func TestGenaiStillGetsTheServersOwnError(t *testing.T) {
	s := newSite(t, streaming(candidate("Hello", ""), "{\n  \"error\": {\"code\": 503, \"message\": \"busy\"}\n}\n"))
	text, err := gemini(genai.BackendGeminiAPI, 0)(t.Context(), stitched(t), s.url)
	assert.Equal(t, first, text)
	var failure genai.APIError
	require.ErrorAs(t, err, &failure)
	assert.Equal(t, 503, failure.Code)
}
