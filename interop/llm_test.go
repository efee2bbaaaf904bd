package interop

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/azure"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/packages/ssestream"
	"github.com/openai/openai-go/v3/responses"
	sashabaranov "github.com/sashabaranov/go-openai"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var words = []string{"Hello", ", wörld"}

const sentence = "Hello, wörld"

// An sdk reads one stream, with code that knows nothing of Stitch.
type sdk func(client *http.Client, url string) (text string, err error)

func openaiClient(client *http.Client, url string) *openai.Client {
	c := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("key"), option.WithHTTPClient(client), option.WithUnsafeAllowHTTP())
	return &c
}

// responseText marks each response.completed with a full stop.
func responseText(stream *ssestream.Stream[responses.ResponseStreamEventUnion]) (text string, err error) {
	defer stream.Close()
	for stream.Next() {
		if text += stream.Current().Delta; stream.Current().Type == "response.completed" {
			text += "."
		}
	}
	return text, stream.Err()
}

var background = responses.ResponseNewParams{Model: "m", Background: openai.Bool(true)}

func openaiResponse(client *http.Client, url string) (string, error) {
	return responseText(openaiClient(client, url).Responses.NewStreaming(context.Background(), background))
}

func azureResponse(client *http.Client, url string) (string, error) {
	c := openai.NewClient(azure.WithEndpoint(url, "2025-04-01-preview"), azure.WithAPIKey("key"), option.WithHTTPClient(client))
	return responseText(c.Responses.NewStreaming(context.Background(), background))
}

func openaiGetStreaming(client *http.Client, url string) (string, error) {
	return responseText(openaiClient(client, url).Responses.GetStreaming(context.Background(), standin.ResponseID, responses.ResponseGetParams{}))
}

func openaiChat(client *http.Client, url string) (text string, err error) {
	stream := openaiClient(client, url).Chat.Completions.NewStreaming(context.Background(), openai.ChatCompletionNewParams{Model: "m"})
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
	}
	return text, stream.Err()
}

func anthropicMessage(client *http.Client, url string) (text string, err error) {
	c := anthropic.NewClient(anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("key"), anthropicoption.WithHTTPClient(client))
	stream := c.Messages.NewStreaming(context.Background(), anthropic.MessageNewParams{Model: "m", MaxTokens: 9})
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Delta.Text
	}
	return text, stream.Err()
}

func sashabaranovChat(client *http.Client, url string) (text string, err error) {
	config := sashabaranov.DefaultConfig("key")
	config.BaseURL, config.HTTPClient = url+"/v1", client
	stream, err := sashabaranov.NewClientWithConfig(config).CreateChatCompletionStream(context.Background(), sashabaranov.ChatCompletionRequest{Model: "m"})
	if err != nil {
		return "", err
	}
	defer stream.Close()
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return text, nil
		} else if err != nil {
			return text, err
		}
		text += chunk.Choices[0].Delta.Content
	}
}

// silentlyShort counts the cuts at which an SDK, without Stitch, takes part of the text for all of it.
func silentlyShort(script ssetest.Script, read sdk, whole string) (n int) {
	atEveryByte(script, standin.Size(script, len(script.Events)), func(s *ssetest.Server, _ ssetest.Cut, _ int) {
		if text, err := read(s.Client(), s.URL); err == nil && text != whole {
			n++
		}
	})
	return n
}

func TestBackgroundResponsesResume(t *testing.T) {
	for name, tc := range map[string]struct {
		read   sdk
		posts  int
		resume string
	}{
		"NewStreaming": {openaiResponse, 1, "/v1/responses/resp_1?stream=true"},
		"Azure":        {azureResponse, 1, "/openai/responses/resp_1?api-version=2025-04-01-preview&stream=true"},
		"GetStreaming": {openaiGetStreaming, 0, "/v1/responses/resp_1?stream=true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			script := standin.Responses(true, words...)
			script.TLS = name == "Azure" // a handshake for every cut is slow, so only the SDK that insists gets one
			atEveryByte(script, standin.Size(script, len(script.Events)), func(s *ssetest.Server, cut ssetest.Cut, at int) {
				text, err := tc.read(stitched(s.Client()), s.URL)
				require.Equal(t, tc.posts, count(s, "POST"))
				if tc.posts > 0 && at < standin.Size(script, 1) {
					require.ErrorIs(t, err, transport.ErrNotResumable, "the response's id has not come")
					return
				}
				require.NoError(t, err, "cut %d at %d", cut, at)
				require.Equal(t, sentence+".", text, "cut %d at %d", cut, at)
				for _, r := range s.Requests()[1:] {
					require.True(t, strings.HasPrefix(r.URL.String(), tc.resume), r.URL)
				}
			})
			assert.Positive(t, silentlyShort(script, tc.read, sentence+"."))
		})
	}
}

func TestTruncationIsAnError(t *testing.T) {
	for name, tc := range map[string]struct {
		read   sdk
		script ssetest.Script
		whole  string
		needs  int // events
	}{
		"openai-go, foreground": {openaiResponse, standin.Responses(false, words...), sentence + ".", 4},
		"openai-go, chat":       {openaiChat, standin.Chat(words...), sentence, 3},
		"anthropic-sdk-go":      {anthropicMessage, standin.Anthropic(words...), sentence, 6},
		"go-openai":             {sashabaranovChat, standin.Chat(words...), sentence, 3},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			size := standin.Size(tc.script, len(tc.script.Events))
			atEveryByte(tc.script, size+1, func(s *ssetest.Server, cut ssetest.Cut, at int) {
				text, err := tc.read(stitched(s.Client()), s.URL)
				require.Len(t, s.Requests(), 1)
				require.True(t, strings.HasPrefix(tc.whole, text))
				switch {
				case at >= size:
					require.NoError(t, err)
					require.Equal(t, tc.whole, text)
				case err != nil || at < standin.Size(tc.script, tc.needs)-2:
					require.True(t, isPartial(err), "cut %d at %d: %v", cut, at, err)
				default:
					// A clean end in the last two line ends is a server that left them off.
					require.Equal(t, ssetest.End, cut)
					require.Equal(t, sentence, strings.TrimSuffix(text, "."))
				}
			})
			assert.Positive(t, silentlyShort(tc.script, tc.read, tc.whole))
		})
	}
}
