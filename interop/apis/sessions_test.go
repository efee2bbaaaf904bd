package apis

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

type lookup struct{}

func (lookup) Name() string { return "lookup" }

func (lookup) Description() string { return "Looks it up." }

func (lookup) InputSchema() (none anthropic.BetaToolInputSchemaParam) { return none }

func (lookup) Execute(context.Context, json.RawMessage) ([]anthropic.BetaToolResultBlockParamContentUnion, error) {
	return []anthropic.BetaToolResultBlockParamContentUnion{{OfText: &anthropic.BetaTextBlockParam{Text: "found"}}}, nil
}

const (
	toolCall    = `{"id":"call","type":"agent.custom_tool_use","name":"lookup","input":{}}`
	needsResult = `{"id":"idle","type":"session.status_idle","stop_reason":{"type":"requires_action","event_ids":["call"]}}`
)

// agentSession calls a tool once the runner has read its empty history. If it
// dies just then, the call is only in the history, and never on a stream.
func agentSession(dies bool) http.Handler {
	var called atomic.Bool
	historyRead := make(chan struct{}, 1)
	reply := func(w http.ResponseWriter, text string) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, text)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { reply(w, `{"id":"s","status":"running"}`) })
	mux.HandleFunc("GET /v1/sessions/s/events", func(w http.ResponseWriter, _ *http.Request) {
		if called.Load() {
			reply(w, `{"data":[`+toolCall+`,`+needsResult+`]}`)
			return
		}
		reply(w, `{"data":[]}`)
		historyRead <- struct{}{}
	})
	mux.HandleFunc("GET /v1/sessions/s/events/stream", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Accel-Buffering", "no")
		w.(http.Flusher).Flush()
		if !called.Load() {
			select {
			case <-historyRead:
			case <-r.Context().Done():
			}
			called.Store(true)
			if dies {
				panic(http.ErrAbortHandler)
			}
			io.WriteString(w, event("agent.custom_tool_use", toolCall)+event("session.status_idle", needsResult))
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	})
	return mux
}

func TestTheSessionToolRunnerLosesNoCall(t *testing.T) {
	for name, tc := range map[string]struct{ dies, direct bool }{
		"healthy":            {},
		"dies behind nginx":  {dies: true},
		"dies with no proxy": {dies: true, direct: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, agentSession(tc.dies))
			url := s.url
			if tc.direct {
				url = s.server.URL
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			client := anthropic.NewClient(option.WithBaseURL(url), option.WithAPIKey("key"), option.WithHTTPClient(stitched(t)))
			runner := client.Beta.Sessions.Events.NewToolRunner(ctx, "s", anthropic.SessionToolRunnerOptions{
				Tools: []anthropic.BetaTool{lookup{}}, Logger: slog.New(slog.DiscardHandler),
			})
			defer runner.Close()
			require.True(t, runner.Next(), runner.Err())
			assert.Equal(t, "call", runner.Current().ToolUseID)
			assert.True(t, runner.Current().Posted)
			assert.Equal(t, s.count("GET", "/events"), s.count("GET", "/stream"), "each connection needs its own reading of the history")
		})
	}
}

func TestAnOpenAISessionIsNeverReconnected(t *testing.T) {
	const delta = `{"type":"agent.session.turn.output_text.delta","event_id":"e","delta":"WORD"}`
	s := newSite(t, streaming(both("id: 1\n"+data(delta))...))
	read := withOpenAI(func(ctx context.Context, c *openai.Client) (string, error) {
		return collect(c.Beta.Agents.Sessions.Events.StreamStreaming(ctx, "s"), func(e openai.AgentSessionEventUnion) string { return e.Delta })
	})
	text, err := read(t.Context(), stitched(t), s.url)
	require.NoError(t, err)
	assert.Equal(t, whole, text)

	// A live stream has no last event, so behind nginx its caller sees an end like any other.
	s.dieAfter(first)
	text, err = read(t.Context(), stitched(t), s.url)
	require.NoError(t, err)
	assert.Equal(t, first, text)

	s.dieAfter(first)
	_, err = read(t.Context(), stitched(t), s.server.URL)
	assert.ErrorIs(t, err, transport.ErrNotResumable)
	assert.Len(t, s.server.Requests(), 3)
}
