package clients

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/standin"
	"github.com/stitch/stitch/ssetest"
)

const proverb = "A stitch in time"

// A model answers chat completions, and waits where a test tells it to.
type model struct {
	// It waits for these, if they are set, before its headers and after its first word.
	headers, rest chan struct{}

	runs             atomic.Int32
	began, cancelled chan struct{}
}

func newModel() *model {
	return &model{began: make(chan struct{}, 9), cancelled: make(chan struct{}, 9)}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.runs.Add(1)
	m.began <- struct{}{}
	if !m.await(r, m.headers) {
		return
	}
	if !strings.Contains(string(body), `"stream":true`) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"choices":[{"message":{"content":"`+proverb+`"}}]}`)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, e := range standin.Chat(strings.SplitAfter(proverb, " ")...).Events {
		io.WriteString(w, e.Raw)
		http.NewResponseController(w).Flush()
		if !m.await(r, m.rest) {
			return
		}
	}
}

func (m *model) await(r *http.Request, gate chan struct{}) bool {
	if gate == nil {
		return true
	}
	select {
	case <-gate:
		return true
	case <-r.Context().Done():
		m.cancelled <- struct{}{}
		return false
	}
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// front records the requests to h, and gives the first of them these faults.
func front(t *testing.T, h http.Handler, faults ...ssetest.Fault) *ssetest.Server {
	server := ssetest.NewServer(ssetest.Script{Handler: h, Faults: faults})
	t.Cleanup(server.Close)
	return server
}

func methods(server *ssetest.Server) (all []string) {
	for _, r := range server.Requests() {
		all = append(all, r.Method)
	}
	return all
}

// chat is openai-go as it comes, with its own retries on.
func chat(client *http.Client, url string) *openai.ChatCompletionService {
	c := openai.NewClient(option.WithBaseURL(url+"/v1"), option.WithAPIKey("key"), option.WithHTTPClient(client), option.WithUnsafeAllowHTTP())
	return &c.Chat.Completions
}

var question = openai.ChatCompletionNewParams{Model: "m"}

func streamed(t *testing.T, client *http.Client, url string) (text string, err error) {
	stream := chat(client, url).NewStreaming(t.Context(), question)
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Choices[0].Delta.Content
	}
	return text, stream.Err()
}

func plain(t *testing.T, client *http.Client, url string) (string, error) {
	answer, err := chat(client, url).New(t.Context(), question)
	if err != nil {
		return "", err
	}
	return answer.Choices[0].Message.Content, nil
}

func always(*http.Request) bool { return true }

func within(t *testing.T, limit time.Duration, happened <-chan struct{}) {
	t.Helper()
	select {
	case <-happened:
	case <-time.After(limit):
		require.FailNow(t, "it did not happen within "+limit.String())
	}
}
