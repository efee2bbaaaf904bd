package hold_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/hold"
)

func data(texts ...string) (out string) {
	for _, text := range texts {
		out += "data: " + text + "\n\n"
	}
	return out
}

const chat = "/v1/chat/completions"

// An api has events that announce an answer, one that is content, and its error.
type api struct {
	path, opening, content, failure string
	status                          int
	body                            string
}

var apis = map[string]api{
	"Chat": {
		path:    chat,
		opening: ": wait\n\n" + data(`{"choices":[],"prompt_filter_results":[]}`, `{"choices":[{"delta":{"role":"assistant","content":""}}]}`),
		content: data(`{"choices":[{"delta":{"tool_calls":[{"function":{"name":"f"}}]}}]}`),
		failure: data(`{"error":{"code":"rate_limit_exceeded"}}`), status: 429, body: `{"error":{"code":"rate_limit_exceeded"}}`,
	},
	"Responses": {
		path: "/v1/responses",
		opening: data(`{"type":"response.created","response":{}}`, `{"type":"response.in_progress"}`, `{"type":"keepalive"}`,
			`{"type":"response.output_item.added","item":{"type":"message"}}`, `{"type":"response.content_part.added"}`),
		content: data(`{"type":"response.output_text.delta","delta":"a"}`),
		failure: data(`{"type":"error","code":"invalid_prompt"}`), status: 400, body: `{"type":"error","error":{"type":"error","code":"invalid_prompt"}}`,
	},
	"Anthropic": {
		path:    "/v1/messages",
		opening: data(`{"type":"ping"}`, `{"type":"message_start","message":{}}`, `{"type":"content_block_start","content_block":{"type":"text","text":""}}`),
		content: data(`{"type":"content_block_delta","delta":{"text":"a"}}`),
		failure: "event: error\n" + data(`{"error":{"type":"overloaded_error"}}`), status: 529, body: `{"error":{"type":"overloaded_error"}}`,
	},
	"Gemini": {
		path:    "/m:streamGenerateContent",
		opening: data(`{"candidates":[{"content":{"role":"model","parts":[{"text":""}]}}]}`),
		content: data(`{"candidates":[{"content":{"parts":[{"text":"a"}]}}]}`),
		failure: data(`{"error":{"code":503}}`), status: 503, body: `{"error":{"code":503}}`,
	},
}

// A server writes a stream, and knows whether its reader has left.
type server struct{ *io.PipeWriter }

func (s server) wasClosed() bool {
	_, err := s.Write([]byte("x"))
	return errors.Is(err, io.ErrClosedPipe)
}

// call holds a stream that has text at once, and then ends in end, or stays open if that is nil.
// It must run in a bubble, and returns how long the response was held.
func call(path, text string, end error) (*http.Response, server, time.Duration, error) {
	r, w := io.Pipe()
	go func() {
		if io.WriteString(w, text); end != nil {
			w.CloseWithError(end)
		}
	}()
	synctest.Wait() // so that nothing overtakes text
	resp := &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"text/event-stream"}, "Request-Id": {"r"}}, Body: r}
	tracker := completion.NewCatalog(completion.Config{}).Offer(httptest.NewRequest(http.MethodPost, path, nil)).ForEvents(resp.Header)
	start := time.Now()
	resp, err := hold.UntilContent(resp, tracker)
	return resp, server{w}, time.Since(start), err
}

// assertPasses wants the stream's own response, with all of text and what the server adds to it.
func assertPasses(t *testing.T, path, text string, after time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		resp, s, held, err := call(path, text, nil)
		require.NoError(t, err)
		assert.Equal(t, after, held, text)
		assert.Equal(t, http.StatusOK, resp.StatusCode)
		go func() {
			io.WriteString(s, "more")
			s.Close()
		}()
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, text+"more", string(body))
	})
}

func TestAnErrorBeforeContentIsAnErrorResponse(t *testing.T) {
	for name, a := range apis {
		for _, c := range []struct {
			text string
			end  error
		}{
			{a.opening + a.failure, nil}, {a.failure, nil}, {a.opening + strings.TrimSpace(a.failure), io.EOF},
		} {
			synctest.Test(t, func(t *testing.T) {
				resp, s, held, err := call(a.path, c.text, c.end)
				require.NoError(t, err, name)
				assert.Zero(t, held, name)
				require.Equal(t, a.status, resp.StatusCode, c.text)
				assert.Equal(t, "application/json", resp.Header.Get("Content-Type"))
				assert.Equal(t, "r", resp.Header.Get("Request-Id"))
				body, _ := io.ReadAll(resp.Body)
				assert.Equal(t, a.body, string(body))
				assert.EqualValues(t, len(body), resp.ContentLength)
				assert.True(t, s.wasClosed(), name)
			})
		}
	}
}

func TestAnErrorThatIsNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, _, _, err := call(apis["Gemini"].path, "{\n  \"error\": {\"code\": 429}\n}\n", io.EOF)
		require.NoError(t, err)
		assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
	})
}

func TestContentEndsTheWait(t *testing.T) {
	for _, a := range apis {
		assertPasses(t, a.path, a.opening+a.content+a.failure, 0)
	}
}

func TestTheWaitIsBounded(t *testing.T) {
	for _, a := range apis {
		assertPasses(t, a.path, a.opening, 30*time.Second)
	}
	padding := strings.Repeat(":\n", 32<<10)
	assertPasses(t, chat, padding[2:], 30*time.Second)
	assertPasses(t, chat, padding, 0)
}

func TestOtherStreamsAreNotHeld(t *testing.T) {
	assertPasses(t, "/jobs", apis["Chat"].failure, 0)
	assertPasses(t, chat, data(`{"from":"another service"}`), 0)
	assertPasses(t, chat, "raw words\n", 0)
	assertPasses(t, chat, apis["Chat"].opening+data("[DONE]"), 0)
}

func TestACutFailsOnlyBeforeContent(t *testing.T) {
	a := apis["Chat"]
	synctest.Test(t, func(t *testing.T) {
		_, _, _, err := call(chat, a.opening, io.ErrUnexpectedEOF)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)

		resp, _, _, err := call(chat, a.opening+a.content, io.ErrUnexpectedEOF)
		require.NoError(t, err)
		body, err := io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.Equal(t, a.opening+a.content, string(body))
	})
}

func TestCloseEndsTheReadThatOutlastedTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // the bubble fails if a goroutine is left
		resp, s, _, err := call(chat, ": wait\n\n", nil)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.True(t, s.wasClosed())
	})
}

func TestABareErrorMayFollowAGatewaysComments(t *testing.T) {
	for _, failure := range []string{`{"error":{"code":503}}`, "{\n  \"error\": {\n    \"code\": 503\n  }\n}\n"} {
		synctest.Test(t, func(t *testing.T) {
			resp, _, _, err := call(apis["Gemini"].path, ": wait\n\n"+failure, io.EOF)
			require.NoError(t, err)
			assert.Equal(t, http.StatusServiceUnavailable, resp.StatusCode, failure)
		})
	}
}
