package apis

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genai"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/transport"
)

func holding(t *testing.T) *http.Client {
	client := transport.Wrap(nil, transport.Policy{HoldUntilContent: true})
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// failingOnce answers the first request with failed, and the others with answer.
func failingOnce(failed, answer []string) http.Handler {
	var served atomic.Bool
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		events := failed
		if served.Swap(true) {
			events = answer
		}
		w.Header().Set("Retry-After-Ms", "1") // or the SDKs would wait half a second
		streaming(events...).ServeHTTP(w, r)
	})
}

func claude(ctx context.Context, client *http.Client, url string) (string, error) {
	c := anthropic.NewClient(anthropicoption.WithHTTPClient(client), anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("key"))
	return collect(c.Messages.NewStreaming(ctx, anthropic.MessageNewParams{Model: "m", MaxTokens: 9}),
		func(e anthropic.MessageStreamEventUnion) string { return e.Delta.Text })
}

func chat(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Chat.Completions.NewStreaming(ctx, openai.ChatCompletionNewParams{Model: "m"}), func(e openai.ChatCompletionChunk) (text string) {
		for _, choice := range e.Choices {
			text += choice.Delta.Content
		}
		return text
	})
}

func response(ctx context.Context, c *openai.Client) (string, error) {
	return collect(c.Responses.NewStreaming(ctx, responses.ResponseNewParams{Model: "m"}), func(e responses.ResponseStreamEventUnion) string { return e.Delta })
}

func TestSDKsRetryAFailureBeforeTheFirstWord(t *testing.T) {
	claudes, responsesEvents := texts(standin.Anthropic("Hello", "World")), texts(standin.Responses(false, "Hello", "World"))
	for name, c := range map[string]struct {
		read              sdk
		opening, overload string
		answer            []string
	}{
		"anthropic-sdk-go": {
			claude, claudes[0], event("error", `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}`), claudes,
		},
		"openai-go, chat": {
			withOpenAI(chat), data(`{"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}`),
			data(`{"error":{"type":"server_error","code":"server_is_overloaded","message":"Overloaded"}}`), texts(standin.Chat("Hello", "World")),
		},
		"openai-go, responses": {
			withOpenAI(response), responsesEvents[0],
			event("error", `{"type":"error","sequence_number":1,"error":{"code":"rate_limit_exceeded","message":"Overloaded"}}`), responsesEvents,
		},
	} {
		for kind, failed := range map[string][]string{"an overload": {c.opening, c.overload}, "a cut": {c.opening}} {
			t.Run(name+", "+kind, func(t *testing.T) {
				t.Parallel()
				s := newSite(t, failingOnce(failed, c.answer))
				text, err := c.read(t.Context(), holding(t), s.url)
				require.NoError(t, err)
				assert.Equal(t, whole, text)
				assert.Len(t, s.server.Requests(), 2)

				s = newSite(t, failingOnce(failed, c.answer))
				_, err = c.read(t.Context(), stitched(t), s.url)
				assert.Error(t, err, "unless the response is held, the SDK does not retry")
				assert.Len(t, s.server.Requests(), 1)
			})
		}
	}
}

func TestAHeldErrorIsTheSDKsOwn(t *testing.T) {
	refusing := func(refusal string) *site { return newSite(t, streaming(refusal)) }

	s := refusing(event("error", `{"type":"error","error":{"type":"invalid_request_error","message":"Too long"}}`))
	_, err := claude(t.Context(), holding(t), s.url)
	var fromAnthropic *anthropic.Error
	require.ErrorAs(t, err, &fromAnthropic)
	assert.Equal(t, http.StatusBadRequest, fromAnthropic.StatusCode)
	assert.Len(t, s.server.Requests(), 1, "a request that is at fault is not sent again")

	s = refusing(event("error", `{"type":"error","code":"context_length_exceeded","message":"Too long"}`))
	_, err = withOpenAI(response)(t.Context(), holding(t), s.url)
	var fromOpenAI *openai.Error
	require.ErrorAs(t, err, &fromOpenAI)
	assert.Equal(t, "context_length_exceeded", fromOpenAI.Code)
	assert.Equal(t, "Too long", fromOpenAI.Message)

	s = refusing(data(`{"error":{"code":400,"status":"INVALID_ARGUMENT","message":"Too long"}}`))
	_, err = gemini(genai.BackendGeminiAPI, 0)(t.Context(), holding(t), s.url)
	var fromGemini genai.APIError
	require.ErrorAs(t, err, &fromGemini)
	assert.Equal(t, "INVALID_ARGUMENT", fromGemini.Status)
}

func TestAFailureAfterTheFirstWordIsNotRetried(t *testing.T) {
	s := newSite(t, streaming(texts(standin.Chat("Hello", "World"))...))
	s.dieAfter(first)
	text, err := withOpenAI(chat)(t.Context(), holding(t), s.url)
	assert.ErrorIs(t, err, transport.ErrNotResumable)
	assert.Equal(t, first, text)
	assert.Len(t, s.server.Requests(), 1)
}
