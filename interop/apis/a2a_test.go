package apis

import (
	"context"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/url"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

// agent says its first word, waits for proceed, says the second, and stops in state last.
func agent(last a2a.TaskState, proceed <-chan struct{}) a2asrv.RequestHandler {
	run := func(_ context.Context, task *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
		return func(yield func(a2a.Event, error) bool) {
			if !yield(a2a.NewSubmittedTask(task, task.Message), nil) || !yield(a2a.NewArtifactEvent(task, a2a.NewTextPart("Hello")), nil) {
				return
			}
			<-proceed
			if yield(a2a.NewArtifactEvent(task, a2a.NewTextPart("World")), nil) {
				yield(a2a.NewStatusUpdateEvent(task, last, nil), nil)
			}
		}
	}
	return a2asrv.NewHandler(a2asrv.AgentExecutorFunc(run), a2asrv.WithLogger(slog.New(slog.DiscardHandler)))
}

// A client of 0.3 sends no version header, so only the events show that its stream is A2A.
var version1 = a2aclient.ServiceParams{a2a.SvcParamVersion: {"1.0"}}

var a2aBindings = map[string]struct {
	params  a2aclient.ServiceParams
	serve   func(a2asrv.RequestHandler, ...a2asrv.TransportOption) http.Handler
	connect func(base string, client *http.Client) (a2aclient.Transport, error)
}{
	"JSON-RPC": {version1, a2asrv.NewJSONRPCHandler, func(base string, client *http.Client) (a2aclient.Transport, error) {
		return a2aclient.NewJSONRPCTransport(base, client), nil
	}},
	"REST": {version1, a2asrv.NewRESTHandler, func(base string, client *http.Client) (a2aclient.Transport, error) {
		u, err := url.Parse(base)
		return a2aclient.NewRESTTransport(u, client), err
	}},
	"JSON-RPC 0.3": {nil, a2av0.NewJSONRPCHandler, func(base string, client *http.Client) (a2aclient.Transport, error) {
		return a2av0.NewJSONRPCTransport(a2av0.JSONRPCTransportConfig{URL: base, Client: client}), nil
	}},
	"REST 0.3": {nil, a2av0.NewRESTHandler, func(base string, client *http.Client) (a2aclient.Transport, error) {
		return a2av0.NewRESTTransport(a2av0.RESTTransportConfig{URL: base, Client: client})
	}},
}

func request() *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart("hi"))}
}

func artifacts(events iter.Seq2[a2a.Event, error]) (text string, err error) {
	for e, err := range events {
		if err != nil {
			return text, err
		}
		if update, ok := e.(*a2a.TaskArtifactUpdateEvent); ok {
			text += update.Artifact.Parts[0].Text()
		}
	}
	return text, nil
}

func TestA2A(t *testing.T) {
	atOnce := make(chan struct{})
	close(atOnce)
	for name, binding := range a2aBindings {
		for _, last := range []a2a.TaskState{a2a.TaskStateCompleted, a2a.TaskStateInputRequired, a2a.TaskStateCanceled} {
			t.Run(name+"/"+string(last), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, binding.serve(agent(last, atOnce)))
				send := func(client *http.Client) (string, error) {
					over, err := binding.connect(s.url, client)
					require.NoError(t, err)
					return artifacts(over.SendStreamingMessage(t.Context(), binding.params, request()))
				}
				text, err := send(stitched(t))
				require.NoError(t, err)
				assert.Equal(t, whole, text)

				s.dieAfter(first)
				text, err = send(stitched(t))
				assert.ErrorIs(t, err, transport.ErrNotResumable)
				assert.Equal(t, first, text)
				assert.Len(t, s.server.Requests(), 2)

				s.dieAfter(first)
				text, err = send(plain(t))
				assert.NoError(t, err, "without Stitch, the cut answer passes for whole")
				assert.Equal(t, first, text)
			})
		}
	}
}

func TestAnA2ASubscriptionAsksOnce(t *testing.T) {
	for name, binding := range a2aBindings {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proceed := make(chan struct{})
			s := newSite(t, binding.serve(agent(a2a.TaskStateCompleted, proceed)))
			over, err := binding.connect(s.url, stitched(t))
			require.NoError(t, err)
			var task a2a.SubscribeToTaskRequest
			for e, err := range over.SendStreamingMessage(t.Context(), binding.params, request()) {
				require.NoError(t, err)
				task.ID = e.TaskInfo().TaskID
				if _, spoke := e.(*a2a.TaskArtifactUpdateEvent); spoke {
					break
				}
			}

			s.dieAfter(first) // which is in the snapshot
			_, err = artifacts(over.SubscribeToTask(t.Context(), binding.params, &task))
			assert.ErrorIs(t, err, transport.ErrNotResumable)

			var last a2a.Event
			for e, err := range over.SubscribeToTask(t.Context(), binding.params, &task) {
				require.NoError(t, err)
				if last == nil {
					close(proceed)
				}
				last = e
			}
			require.IsType(t, new(a2a.TaskStatusUpdateEvent), last)
			assert.Equal(t, a2a.TaskStateCompleted, last.(*a2a.TaskStatusUpdateEvent).Status.State)
			assert.Len(t, s.server.Requests(), 3)
		})
	}
}

func TestAnA2ASubscriptionByGET(t *testing.T) {
	proceed := make(chan struct{})
	handler := agent(a2a.TaskStateCompleted, proceed)
	s := newSite(t, a2av0.NewRESTHandler(handler))
	sent := request()
	sent.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	task, err := handler.SendMessage(t.Context(), sent)
	require.NoError(t, err)
	subscribe := func(id a2a.TaskID, connected func()) string {
		req, err := http.NewRequestWithContext(t.Context(), "GET", s.url+"/v1/tasks/"+string(id)+":subscribe", nil)
		require.NoError(t, err)
		req.Header.Set("Accept", "text/event-stream")
		resp, err := stitched(t).Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		connected()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		return string(text)
	}
	assert.Contains(t, subscribe(task.TaskInfo().TaskID, func() { close(proceed) }), "TASK_STATE_COMPLETED")
	assert.Contains(t, subscribe("unknown", func() {}), `"error"`)
	assert.Len(t, s.server.Requests(), 2)
}
