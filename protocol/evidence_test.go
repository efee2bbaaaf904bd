package protocol_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestAPathIsOnlyAHint(t *testing.T) {
	const chat = "POST /v1/chat/completions {}"
	exchanges := map[string]exchange{
		"another service":           {request: "POST /room/v1/messages", conns: []string{data(`{"from":"a"}`)}},
		"the same, by GET":          {request: "GET /surveys/7/responses/live", conns: []string{one + "⚡", two, "204"}, resumes: []string{"/surveys/7/responses/live 1", "/surveys/7/responses/live 2"}},
		"no SSE":                    {request: chat, conns: []string{`{"object":"chat.completion","choices":[{"message":{"content":"a"}}]}`}},
		"an error comes first":      {request: chat, conns: []string{data(`{"error":{"message":"x"}}`)}},
		"an empty first chunk":      {request: chat, conns: []string{data(`{"choices":[]}`)}, err: transport.ErrNotResumable},
		"a search with no result":   {request: "POST /search/completions", conns: []string{data(`{"choices":[]}`)}},
		"nothing":                   {request: chat, conns: []string{""}, err: transport.ErrNotResumable},
		"only comments":             {request: chat, conns: []string{": wait\n\n"}, err: transport.ErrNotResumable},
		"nothing, elsewhere":        {request: "POST /agent {}", conns: []string{": wait\n\n"}},
		"nothing, at a common path": {request: "GET /v1/streams/7", conns: []string{": wait\n\n"}},
		"AG-UI's event, later":      {request: "POST /log {}", conns: []string{data("a") + runStarted}},
	}
	// Before its first event, another service's GET keeps its header and body. It gains
	// a parameter only where the API at that path would otherwise miss the saved cursor.
	for path, added := range map[string]string{
		"/surveys/7/responses/live": "", "/api/realtime": "", "/tasks/7:subscribe": "", "/agents/sessions/7/events": "",
		"/interactions/7?stream=true": "&last_event_id=0", "/runs/7/events/sse": "?after=0",
	} {
		exchanges["no event yet at "+path] = exchange{
			request: "GET " + path + " a body", header: http.Header{"Last-Event-Id": {"0"}, "Content-Type": {"text/plain"}},
			conns: []string{"⚡", one, "204"}, resumes: []string{path + added + " 0", path + " 1"}, resent: true,
		}
	}
	run(t, exchanges)
}

func TestAProgramCanStartFromASavedCursor(t *testing.T) {
	for want, tc := range map[string]struct {
		protocol transport.Protocol
		path     string
	}{
		"stream=true&starting_after=5": {protocol.OpenAIResponses(), "/v1/responses/r"},
		"stream=true&last_event_id=5":  {protocol.Gemini(), "/v1/interactions/i?stream=true"},
		"after=5":                      {protocol.Dify(), "/runs/r/events/sse"},
	} {
		req := newRequest(t, "http://api.invalid", "GET "+tc.path, http.Header{"Last-Event-Id": {"5"}})
		require.NoError(t, tc.protocol(req).Resume(req, transport.State{Cursor: "5"}))
		assert.Equal(t, want, req.URL.RawQuery)
	}
}

func TestHalfAFirstEventIsPartial(t *testing.T) {
	on := newStage(t, ssetest.Script{})
	got := on.call(t, on.client(), "POST /v1/chat/completions {}", nil, performance{pieces: []string{`data: {"choices":[{"del`}})
	assert.ErrorIs(t, got.err, transport.ErrNotResumable)
}

func TestSeveralAnswers(t *testing.T) {
	const chat, images = `POST /v1/chat/completions {"n":2}`, `POST /v1/images/generations {"n":2}`
	first := choice("0", `"stop"`)
	image := part("image_generation.completed")
	partial := transport.ErrNotResumable
	run(t, map[string]exchange{
		"the second choice has begun":   {request: chat, conns: []string{first + choice("1", "null")}, err: partial},
		"the same, with n unknown":      {request: chat, oneShot: true, conns: []string{first + choice("1", "null")}, err: partial},
		"both finish, with n unknown":   {request: chat, oneShot: true, conns: []string{first + choice("1", `"stop"`)}},
		"an index out of all bounds":    {request: chat, conns: []string{first + choice("99999999999999999999999", `"stop"`)}},
		"an image, with n unknown":      {request: images, oneShot: true, conns: []string{image}},
		"the second image has begun":    {request: images, oneShot: true, conns: []string{image + part("image_generation.partial_image")}, err: partial},
		"one image, and a server's end": {request: images, conns: []string{image + done}},
	})
}

func TestStreamsThatAreNeverReconnected(t *testing.T) {
	const connect = "id:c1\nevent:PB_CONNECT\ndata:{\"clientId\":\"c1\"}\n\n"
	anthropic := http.Header{"Anthropic-Version": {"2023-06-01"}}
	openai := http.Header{"Openai-Beta": {"agents=v1"}}
	working := withID("x", data(a2aStatus("task", "WORKING")))
	partial := transport.ErrNotResumable
	run(t, map[string]exchange{
		"PocketBase: a close":      {request: "GET /api/realtime", conns: []string{connect}},
		"PocketBase: a drop":       {request: "GET /api/realtime", conns: []string{connect + "⚡"}, err: partial, says: "subscribe again"},
		"Anthropic: a drop":        {request: "GET /v1/sessions/s/events/stream", header: anthropic, conns: []string{"⚡"}, err: partial, says: "live only"},
		"Anthropic: a close":       {request: "GET /v1/sessions/s/events/stream", header: anthropic, conns: []string{one}},
		"OpenAI: a drop":           {request: "GET /v1/agents/sessions/s/events", header: openai, conns: []string{"⚡"}, err: partial, says: "live only"},
		"A2A: to its final state":  {request: "GET /tasks/t:subscribe", conns: []string{working + withID("y", data(a2aStatus("statusUpdate", "COMPLETED")))}},
		"A2A: a finished task":     {request: "GET /tasks/t:subscribe", conns: []string{withID("x", data(`{"error":{"code":400}}`))}},
		"A2A: a drop":              {request: "GET /tasks/t:subscribe", conns: []string{working + "⚡"}, err: partial, says: "snapshot"},
		"A2A: before a first word": {request: "GET /tasks/t:subscribe", header: http.Header{"A2a-Version": {"1.0"}}, conns: []string{""}, err: partial},
	})
}

func TestStandardStreamsUnderAll(t *testing.T) {
	state := func(text string) string { return event("state", text) }
	run(t, map[string]exchange{
		"the server will not say": {request: "GET /", conns: []string{one, "401"}, resumes: []string{"/ 1"}, err: transport.ErrRejected, says: "CloseEnd"},
		"state is no greeting": {
			request: "GET /", conns: []string{state("idle") + one + state("busy") + "⚡", state("idle") + "⚡", "204"}, resumes: []string{"/ 1", "/ 1"},
		},
		"a browser would deliver it": {
			protocol: protocol.EventSource(), request: "GET /", conns: []string{one, data("x"), data("x"), "204"}, resumes: []string{"/ 1", "/ 1", "/ 1"},
		},
	})
}

func TestAResumeWithABodySendsItEachTime(t *testing.T) {
	server := ssetest.NewServer(ssetest.Script{
		Events: ssetest.Numbered(2),
		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 25}, {Status: http.StatusServiceUnavailable}},
	})
	defer server.Close()
	jobs := protocol.ForPath("/jobs", transport.Rules{Close: transport.CloseEnd, Resume: func(next *http.Request, s transport.State) error {
		next.Method = http.MethodPost
		next.Body = io.NopCloser(strings.NewReader("after " + s.Cursor))
		return nil
	}})
	client := transport.Wrap(server.Client(), transport.Policy{Protocols: []transport.Protocol{jobs}, Delay: -1, MaxBackoff: time.Nanosecond})
	resp, err := client.Do(newRequest(t, server.URL, "POST /jobs start", nil))
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	require.NoError(t, err)

	var bodies []string
	for _, r := range server.Requests() {
		bodies = append(bodies, string(r.Body))
	}
	assert.Equal(t, []string{"start", "after 1", "after 1"}, bodies)
}

func TestOnlyHeartbeatsIsADrop(t *testing.T) {
	for request, texts := range map[string]struct{ first, heartbeat string }{
		"POST /v1/chat/completions": {choice("0", "null"), ": waiting\n\n"},
		"POST /v1/messages":         {typed("message_start", `,"message":{}`), typed("ping", "")},
		"POST /v1/responses":        {typed("response.created", `,"response":{}`), typed("keepalive", "")},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, texts.first)
			for range time.Tick(time.Millisecond) {
				io.WriteString(w, texts.heartbeat)
				if http.NewResponseController(w).Flush() != nil || r.Context().Err() != nil {
					return
				}
			}
		}))
		client := transport.Wrap(server.Client(), transport.Policy{EventTimeout: 50 * time.Millisecond})
		client.Timeout = time.Minute
		resp, err := client.Do(newRequest(t, server.URL, request, nil))
		require.NoError(t, err)
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, transport.ErrNotResumable, request)
		assert.ErrorContains(t, err, "no event for too long", request)
		resp.Body.Close()
		server.Close()
	}
}

func TestATokenStaysInTheCallersOrigin(t *testing.T) {
	other := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(2), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 25}}})
	defer other.Close()
	// net/http compares host names, not ports, before it takes Authorization off.
	home := httptest.NewServer(http.RedirectHandler(strings.Replace(other.URL, "127.0.0.1", "localhost", 1), http.StatusFound))
	defer home.Close()

	client := transport.Wrap(other.Client(), transport.Policy{Delay: -1, Prepare: func(r *http.Request) error {
		r.Header.Set("Authorization", "Bearer fresh")
		return nil
	}})
	resp, err := client.Do(newRequest(t, home.URL, "GET /feed", http.Header{"Authorization": {"Bearer first"}}))
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Contains(t, string(body), "event 2")
	for _, r := range other.Requests() {
		assert.Empty(t, r.Header.Get("Authorization"))
	}
}

func TestNtfyScheduledMessages(t *testing.T) {
	open := func(time string) string { return event("open", `{"event":"open","time":`+time+`}`) }
	message := func(id, time string) string { return data(`{"event":"message","id":"` + id + `","time":` + time + `}`) }
	drops := func(before, after, since string) exchange {
		return exchange{
			protocol: protocol.Ntfy(), request: "GET /t/sse", conns: []string{open("100") + before + "⚡", after + message("C", "130") + "⚡", "204"},
			want: open("100") + before + message("C", "130"), resumes: []string{"/t/sse?since=" + since, "/t/sse?since=130"},
		}
	}
	var busy string
	for _, id := range strings.Split("fghi", "") {
		busy += message(id, "110")
	}
	run(t, map[string]exchange{
		"A was posted before B": drops(message("B", "100")+message("A", "111"), message("A", "111"), "111"),
		"two are due at once":   drops(message("B", "100")+message("A", "111")+message("Z", "111"), message("A", "111")+message("Z", "111"), "111"),
		"A is sent late":        drops(message("D", "115")+message("A", "111"), "", "D"),
		"a busy topic":          drops(busy, "", "i"),
	})
}
