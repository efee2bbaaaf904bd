package protocol_test

import (
	"cmp"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newRequest(t *testing.T, base, line string, header http.Header) *http.Request {
	parts := append(strings.SplitN(line, " ", 3), "")
	req, err := http.NewRequestWithContext(t.Context(), parts[0], base+parts[1], strings.NewReader(parts[2]))
	require.NoError(t, err)
	req.Header = header.Clone()
	return req
}

func TestWhoClaimsWhat(t *testing.T) {
	for line, want := range map[string]string{
		"POST /v1/responses":                            "openai-responses",
		"POST /openai/responses/?api-version=1":         "openai-responses",
		"GET /v1/responses/resp_1":                      "openai-responses",
		"POST /openai/deployments/x/chat/completions":   "openai-chat",
		"POST /gateway/v1/messages?beta=true":           "anthropic",
		"POST /v1beta/interactions":                     "gemini",
		"GET /v1beta/interactions/1?stream=true":        "gemini",
		"POST /threads/1/runs/stream":                   "langgraph",
		"GET /runs/1/events/sse":                        "dify",
		"GET /.well-known/mercure?topic=a":              "mercure",
		"POST /v1/completions":                          "openai-completions",
		"POST /v1/threads/runs":                         "openai-assistants",
		"POST /v1/threads/t/runs":                       "openai-assistants",
		"POST /v1/threads/t/runs/r/submit_tool_outputs": "openai-assistants",
		"POST /v1/audio/speech":                         "openai-audio",
		"POST /v1/images/edits":                         "openai-images",
		"GET /v1/agents/sessions/s/events":              "openai-sessions",
		"POST /v1/models/claude:streamRawPredict":       "openai-chat anthropic",
		"POST /v1/models/m:streamGenerateContent":       "gemini-generate-content",
		"POST /v1/workflows/w/run":                      "dify-app",
		"QUERY /.well-known/mercure":                    "mercure",
		"GET /api/realtime":                             "pocketbase",
		"POST /v1/message:stream":                       "a2a",
		"GET /tasks/t:subscribe":                        "a2a",
		"POST /api/realtime":                            "",
		"GET /v1/sessions/s/events/stream":              "",
		"GET /v1/responses":                             "",
		"GET /v1/responses/resp_1/input_items":          "",
		"POST /v1/responses/resp_1/cancel":              "",
		"POST /myresponses":                             "",
		"POST /v1/messages/count_tokens":                "",
		"POST /.well-known/mercure":                     "",
		"GET /interactions/feed":                        "",
		"GET /topic/sse":                                "",
		"GET ":                                          "",
	} {
		req := newRequest(t, "http://api.invalid", line, http.Header{"Accept": {"*/*"}})
		all := protocol.All()
		var got []string
		allocations := testing.AllocsPerRun(10, func() {
			got = got[:0]
			for _, p := range all {
				if rules := p(req); rules != nil && !rules.AnyPath {
					got = append(got, rules.Name)
				}
			}
		})
		assert.Equal(t, want, strings.Join(got, " "), line)
		assert.LessOrEqual(t, allocations, 10.0, line)
		if want == "" {
			assert.Zero(t, allocations, line)
		}
	}
}

// An exchange is a stream from a stand-in server. A connection's text ends
// cleanly, unless it ends in ⚡, a destroyed socket, or in …, which stays open.
// "400" and the like are statuses.
type exchange struct {
	protocol     transport.Protocol // nil: All
	request      string
	header, back http.Header // the request's; every response's
	conns        []string
	want         string   // empty: all that was sent
	resumes      []string // the later requests: URL and Last-Event-ID
	resent       bool     // they have the first one's method and body; otherwise they are bodiless GETs
	oneShot      bool     // the request's body cannot be had again, as behind httputil.ReverseProxy
	err          error
	says         string // part of the error's text
}

func run(t *testing.T, exchanges map[string]exchange) {
	statuses := map[string]int{"204": 204, "400": 400, "401": 401, "404": 404, "409": 409, "503": 503}
	for name, x := range exchanges {
		t.Run(name, func(t *testing.T) {
			texts, sent := make(chan string, len(x.conns)), ""
			for _, conn := range x.conns {
				if statuses[conn] == 0 {
					texts <- strings.TrimRight(conn, "⚡…")
					sent += strings.TrimRight(conn, "⚡…")
				}
			}
			server := ssetest.NewServer(ssetest.Script{
				Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
					text := <-texts
					if w.Header().Set("Content-Type", "text/event-stream"); strings.HasPrefix(text, `{"status"`) {
						w.Header().Set("Content-Type", "application/json")
					}
					io.WriteString(w, text)
				}),
				Plan: func(n int, _ *http.Request) ssetest.Fault {
					if n >= len(x.conns) {
						return ssetest.Fault{Status: http.StatusTeapot}
					}
					f := ssetest.Fault{Status: statuses[x.conns[n]], Header: x.back}
					if text, drops := strings.CutSuffix(x.conns[n], "⚡"); drops {
						f.Cut, f.At = ssetest.Destroy, len(text)
					}
					if text, stalls := strings.CutSuffix(x.conns[n], "…"); stalls {
						f.Cut, f.At = ssetest.Stall, len(text)
					}
					return f
				},
			})
			defer server.Close()

			policy := transport.Policy{Delay: -1, MaxBackoff: time.Nanosecond}
			if x.protocol != nil {
				policy.Protocols = []transport.Protocol{x.protocol}
			}
			req := newRequest(t, server.URL, x.request, x.header)
			if x.oneShot {
				req.GetBody = nil
			}
			client := transport.Wrap(server.Client(), policy)
			client.Timeout = time.Minute // turns a hang into a failure
			resp, err := client.Do(req)
			require.NoError(t, err)
			defer resp.Body.Close()
			got, err := io.ReadAll(resp.Body)
			assert.ErrorIs(t, err, x.err)
			if x.says != "" {
				assert.ErrorContains(t, err, x.says)
			}
			assert.Equal(t, cmp.Or(x.want, sent), string(got))

			var resumes []string
			for _, r := range server.Requests()[1:] {
				if first := server.Requests()[0]; x.resent {
					assert.Equal(t, first.Method, r.Method)
					assert.Equal(t, first.Body, r.Body)
					assert.Equal(t, first.Header.Get("Content-Type"), r.Header.Get("Content-Type"))
				} else {
					assert.Equal(t, "GET", r.Method)
					assert.Empty(t, r.Body)
				}
				resumes = append(resumes, strings.TrimSpace(r.URL.String()+" "+r.Cursor+r.Header.Get("X-Since")))
			}
			assert.Equal(t, x.resumes, resumes)
		})
	}
}

func data(texts ...string) (out string) {
	for _, text := range texts {
		out += "data: " + text + "\n\n"
	}
	return out
}

func TestOpenAIResponses(t *testing.T) {
	created := func(id, background string) string {
		return data(`{"response":{"background":` + background + `,"id":"` + id + `"},"sequence_number":0,"type":"response.created"}`)
	}
	start, end := created("resp_1", "true"), data(`{"type":"response.completed","sequence_number":9}`)
	const post, again = "POST /v1/responses {}", "/v1/responses/resp_1?stream=true&starting_after="
	keepalive := data(`{"type":"keepalive"}`)
	resumesAfter := func(text, cursor string) exchange {
		return exchange{request: post, conns: []string{start + text + "⚡", end + "⚡"}, resumes: []string{again + cursor}}
	}
	exchanges := map[string]exchange{
		"from 0":          resumesAfter("", "0"),
		"odd spacing":     resumesAfter("data: { \"sequence\\u005fnumber\" :\ndata:\t4 , \"type\":\"x\" }\n\n", "4"),
		"keepalive":       resumesAfter(data(`{"type":"keepalive","sequence_number":7}`), "0"),
		"only text":       resumesAfter(data(`{"delta":"\",\"sequence_number\":8,\"type\":\"response.completed\\","x":{"type":"error","sequence_number":8},"sequence_number":1}`), "1"),
		"malformed":       resumesAfter(data(`{"sequence_number":3,"type":"response.completed"`, `{"sequence_number":"5&a=b"}`, `nonsense`), "0"),
		"malformed, only": {request: post, conns: []string{start + data("{oops") + end}},
		"a gateway's end": {request: post, conns: []string{start + end + "data: [DONE]\n"}},
		"closed early":    {request: post, conns: []string{start, end}, resumes: []string{again + "0"}},
		"foreground":      {request: post, conns: []string{created("resp_1", "false")}, err: transport.ErrNotResumable},
		"before the id":   {request: post, conns: []string{"⚡"}, err: transport.ErrNotResumable},
		"id of dots":      {request: post, conns: []string{created("..", "true")}, err: transport.ErrNotResumable},
		"hostile id": {
			request: post, conns: []string{created(`../../x?a=b#\/`, "true"), end},
			resumes: []string{"/v1/responses/..%2F..%2Fx%3Fa=b%23%2F?stream=true&starting_after=0"},
		},
		"response.done":   {request: post, conns: []string{start + data(`{"type":"response.done"}`)}},
		"a bare error":    {request: post, conns: []string{start + data(`{"error":{"message":"x"}}`)}},
		"an item's error": resumesAfter(data(`{"type":"response.mcp_call.failed","error":{},"sequence_number":1}`), "1"),
		"the caller's cursor": {
			request: "GET " + again + "5", conns: []string{keepalive + "⚡", keepalive + data(`{"sequence_number":6}`) + keepalive + "⚡", end},
			resumes: []string{again + "5", again + "6"},
		},
		"Azure": {
			request: "POST /openai/responses?api-version=2025;x&a=%2f", conns: []string{start, end},
			resumes: []string{"/openai/responses/resp_1?api-version=2025;x&a=%2f&stream=true&starting_after=0"},
		},
		"GET with a body": {
			request: `GET /v1/responses/resp_1?starting_after=3 {"stream":true}`, conns: []string{"⚡", data(`{"sequence_number":4}`), end},
			resumes: []string{"/v1/responses/resp_1?starting_after=3&stream=true", again + "4"},
		},
	}
	for _, status := range []string{"400", "404"} {
		exchanges[status] = exchange{request: post, conns: []string{start, status}, resumes: []string{again + "0"}, err: transport.ErrExpired}
	}
	for _, last := range []string{"response.failed", "response.incomplete", "error"} {
		exchanges[last] = exchange{request: post, conns: []string{start + "event: " + last + "\ndata: {}\n\n⚡"}}
	}
	run(t, exchanges)
}

func TestStreamsThatCannotResume(t *testing.T) {
	chat := func(text string, err error) exchange {
		return exchange{request: "POST /v1/chat/completions", conns: []string{text}, err: err}
	}
	claude := func(text string, err error) exchange {
		return exchange{request: "POST /v1/messages", conns: []string{text}, err: err}
	}
	partial := transport.ErrNotResumable
	const going = `{"choices":[{"index":0,"delta":{"content":"[DONE] \"finish_reason\":\"stop\""},"finish_reason":null}],"error":null}`
	const stop, other = `{"choices":[{"finish_reason":"stop","index":0}]}`, `{"choices":[{"index":1,"finish_reason":""}]}`
	run(t, map[string]exchange{
		"chat: whole":               chat(data(going, "[DONE]")+"⚡", nil),
		"chat: closed early":        chat(data(going), partial),
		"chat: no [DONE]":           chat(data(going, stop)+"data: {\"choices\":[],\"usage\":{}}\n", nil),
		"chat: dropped after stop":  chat(data(going, stop)+"⚡", partial),
		"chat: one choice of two":   chat(data(going, other, stop), partial),
		"chat: an error":            chat(data(going, `{"error":{"message":"x"}}`), nil),
		"chat: a malformed stop":    chat(data(`{"choices":[{"finish_reason":"stop","x":oops}]}`, `{}`), partial),
		"anthropic: whole":          claude("event: message_stop\ndata: {}\n\n⚡", nil),
		"anthropic: no event field": claude(data(`{"type":"message_stop"}`), nil),
		"anthropic: an error":       claude("event: error\ndata: {}\n\n", nil),
		"anthropic: closed early":   claude("event: content_block_delta\n"+data(`{"delta":{"type":"message_stop"}}`), partial),
	})
}

func TestMCP(t *testing.T) {
	session := http.Header{"mcp-session-id": {"s"}}
	const prime, ask = "id: s_0\ndata: \n\n", "id: s_1\ndata: {\"id\":1,\"method\":\"ping\",\"params\":{\"result\":1}}\n\n"
	result := data(`{"id":1,"result":null}`)
	run(t, map[string]exchange{
		"resumes": {request: "POST /mcp {}", header: session, conns: []string{prime + "⚡", "409", ask, result + "⚡"}, resumes: []string{"/mcp s_0", "/mcp s_0", "/mcp s_1"}},
		"error":   {request: "POST /mcp {}", header: session, conns: []string{data(`{"id":1,"error":{}}`) + "⚡"}},
		"no ids":  {request: "POST /mcp {}", header: session, conns: []string{"⚡"}, err: transport.ErrNotResumable},
		"expired": {request: "POST /mcp {}", header: session, conns: []string{prime, "400"}, resumes: []string{"/mcp s_0"}, err: transport.ErrExpired},
		"2026-07-28": {
			request: "POST /mcp {}", header: http.Header{"Mcp-Protocol-Version": {"2026-07-28"}}, conns: []string{prime}, err: transport.ErrNotResumable,
		},
		"an earlier call's response": {
			request: `POST /mcp {"id":7,"method":"a"}`, header: session, resumes: []string{"/mcp s_0"},
			conns: []string{prime + "⚡", data(`{"id":6,"result":{}}`, `{"id":7,"result":{}}`) + "…"},
		},
		"only an earlier call's":     {request: `POST /mcp {"id":7,"method":"a"}`, header: session, conns: []string{result}, err: transport.ErrNotResumable},
		"its id, spelt otherwise":    {request: `POST /mcp {"id":1.0,"method":"a"}`, header: session, conns: []string{result + "⚡"}},
		"an error with no id":        {request: `POST /mcp {"id":7,"method":"a"}`, header: session, conns: []string{data(`{"id":null,"error":{}}`) + "⚡"}},
		"a resume that is held open": {request: "POST /mcp {}", header: session, conns: []string{prime + "⚡", result + "…"}, resumes: []string{"/mcp s_0"}},
		"a batch that cannot be read again": {
			request: `POST /mcp [{"id":1,"method":"a"},{"id":2,"method":"b"}]`, header: session, oneShot: true,
			conns: []string{prime + result + "⚡", data(`{"id":2,"result":{}}`)}, resumes: []string{"/mcp s_0"},
		},
		"the same, with no ids": {
			request: `POST /mcp [{"id":1,"method":"a"},{"id":2,"method":"b"}]`, header: http.Header{"Mcp-Protocol-Version": {"2025-03-26"}},
			oneShot: true, conns: []string{result + "⚡"}, err: transport.ErrNotResumable,
		},
		"one call that cannot be read again": {request: "POST /mcp {}", header: session, oneShot: true, conns: []string{prime + result}},
		"the same, in a revision with no batches": {
			request: "POST /mcp {}", header: http.Header{"Mcp-Protocol-Version": {"2025-06-18"}}, oneShot: true, conns: []string{prime + result + "⚡"},
		},
		"a batch": {
			request: `POST /mcp [{"id":1,"method":"a"},{"method":"n"},{"id":"b","method":"b"}]`, header: session,
			conns: []string{prime + result + "⚡", data(`[{"id":"b","result":{}}]`) + "⚡"}, resumes: []string{"/mcp s_0"},
		},
	})
}

func TestGemini(t *testing.T) {
	const post = "POST /v1beta/interactions?key=k {}"
	start := data(`{"event_type":"interaction.created","event_id":"a b&c","interaction":{"id":"v1_x"}}`, `{"event_type":"step.delta"}`)
	completed, again := data(`{"event_type":"interaction.completed"}`), []string{"/v1beta/interactions/v1_x?key=k&stream=true&last_event_id=a+b%26c"}
	run(t, map[string]exchange{
		"resumes": {
			request: post, conns: []string{start, data(`{"event_type":"step.delta"}`) + completed + data("[DONE]") + "⚡"},
			want: start + completed + data("[DONE]"), resumes: again,
		},
		"no [DONE]":    {request: post, conns: []string{start + completed}},
		"an error":     {request: post, conns: []string{start + data(`{"event_type":"error"}`) + "⚡"}},
		"no event ids": {request: post, conns: []string{data(`{"event_type":"interaction.created","interaction":{"id":"v1_x"}}`)}, err: transport.ErrNotResumable},
		"expired":      {request: post, conns: []string{start, "404"}, resumes: again, err: transport.ErrExpired},
	})
}

const one, two = "id: 1\ndata: a\n\n", "id: 2\ndata: b\n\n"

func TestLangGraph(t *testing.T) {
	at := func(location string) http.Header { return http.Header{"Location": {location}} }
	join := at("/threads/t/runs/r/stream?stream_mode=values")
	run1 := http.Header{"Content-Location": {"/threads/t/runs/r"}}
	const post, again = "POST /threads/t/runs/stream", "/threads/t/runs/r/stream"
	const cancels, status = post + ` {"on_disconnect": "cancel"}`, "/threads/t/runs/r"
	const metadata, end = "event: metadata\ndata: {\"run_id\":\"r\"}\n\n", "event: end\ndata: {}\n\n"
	run(t, map[string]exchange{
		"resumes":              {request: "POST /threads/t/runs/stream", back: join, conns: []string{one + "⚡", two + end}, resumes: []string{"/threads/t/runs/r/stream?stream_mode=values 1"}},
		"behind a prefix":      {request: "POST /api/threads/t/runs/stream", back: join, conns: []string{one + "⚡", two + end}, resumes: []string{"/api/threads/t/runs/r/stream?stream_mode=values 1"}},
		"no Location":          {request: "POST /runs/stream", conns: []string{one + "⚡"}, err: transport.ErrNotResumable},
		"no id yet":            {request: "POST /runs/stream", back: join, conns: []string{"⚡"}, err: transport.ErrNotResumable},
		"another origin":       {request: "POST /runs/stream", back: at("//127.0.0.1:1/runs/r/stream"), conns: []string{one + "⚡"}, err: transport.ErrNotResumable},
		"closed early":         {request: post, back: run1, conns: []string{one, two + end}, resumes: []string{again + " 1"}},
		"finished and deleted": {request: post, back: run1, conns: []string{one, "404"}, resumes: []string{again + " 1"}},
		"lost in a restart": {
			request: post, back: run1, conns: []string{one, "503", "404"}, resumes: []string{again + " 1", again + " 1"}, err: transport.ErrExpired,
		},
		"cancelled by a drop": {
			request: cancels, back: run1, conns: []string{one + "⚡", two + end, `{"status":"interrupted"}`}, want: one + two + end,
			resumes: []string{again + " 1", status + " 2"}, err: transport.ErrNotResumable, says: "on_disconnect",
		},
		"cancelled by a clean cut, with no end event": {
			request: cancels, back: run1, conns: []string{one, two, `{"status":"interrupted"}`}, want: one + two,
			resumes: []string{again + " 1", status + " 2"}, err: transport.ErrNotResumable,
		},
		"cancelled and deleted": {
			request: cancels, back: run1, conns: []string{one + "⚡", end, "404"}, resumes: []string{again + " 1", status + " 1"}, err: transport.ErrNotResumable,
		},
		"cancelled behind a proxy": {
			request: cancels, oneShot: true, back: run1, conns: []string{one + "⚡", end, `{"status":"interrupted"}`}, want: one + end,
			resumes: []string{again + " 1", status + " 1"}, err: transport.ErrNotResumable,
		},
		"finished before the drop could cancel it": {
			request: cancels, back: run1, conns: []string{one + "⚡", two + end, `{"status":"success","kwargs":"` + strings.Repeat("x", 70_000) + `"}`},
			want: one + two + end, resumes: []string{again + " 1", status + " 2"},
		},
		"would cancel, and is whole":         {request: cancels, back: run1, conns: []string{one + end}},
		"would cancel, and has no end event": {request: cancels, back: join, conns: []string{one, ""}, resumes: []string{again + "?stream_mode=values 1"}},
		"dropped twice behind a proxy": {
			request: post + " {}", oneShot: true, back: run1, conns: []string{one + "⚡", two + "⚡", end, "404"},
			resumes: []string{again + " 1", again + " 2", status + " 2"},
		},
		"no end event":   {request: post, back: join, conns: []string{one, ""}, resumes: []string{again + "?stream_mode=values 1"}},
		"an error":       {request: post, back: join, conns: []string{one + "event: error\ndata: {}\n\n"}},
		"no ids, no end": {request: post, back: run1, conns: []string{metadata + data("{}")}},
		"no ids, a drop": {request: post, back: run1, conns: []string{metadata + "⚡"}, err: transport.ErrNotResumable, says: "stream_resumable"},
		"nothing":        {request: post, back: run1, conns: []string{": heartbeat\n\n"}, err: transport.ErrNotResumable},
		"only Content-Location": {
			request: post + "?namespace=a%2fb", back: run1, conns: []string{one + "⚡", two + end}, resumes: []string{again + "?namespace=a%2fb 1"},
		},
		"both queries": {
			request: post + "?stream_mode=x&key=k", back: join, conns: []string{one + "⚡", two + end}, resumes: []string{again + "?stream_mode=values&key=k 1"},
		},
		"no thread": {
			request: "POST /runs/stream", back: http.Header{"Content-Location": {"/runs/r"}},
			conns: []string{"id: 0\n" + metadata + "⚡", end}, resumes: []string{"/runs/r/stream 0"},
		},
		"another service's runs": {
			request: "POST /runs/stream", back: http.Header{"Content-Location": {"/runs/7"}},
			conns: []string{one + "⚡", two, "204"}, resumes: []string{"/runs/7 1", "/runs/7 2"},
		},
	})
}

func difyEvent(id, kind string) string {
	return "id: " + id + "\nevent: " + kind + "\n" + data(`{"run_id":"r","type":"`+kind+`","data":{}}`)
}

func TestFeeds(t *testing.T) {
	const hub = "/.well-known/mercure"
	gap := func(name string) exchange {
		return exchange{request: "GET " + hub, back: http.Header{name: {"earliest"}}, conns: []string{one, two}, want: one, resumes: []string{hub + " 1"}, err: transport.ErrExpired}
	}
	open := func(time string) string {
		return "event: open\n" + data(`{"id":"o`+time+`","time":`+time+`,"event":"open"}`)
	}
	message := data(`{"id":"m1","time":6,"event":"message"}`) + "event: keepalive\n" + data(`{"id":"k","event":"keepalive"}`)
	ntfySince := func(query, want string) exchange {
		return exchange{protocol: protocol.Ntfy(), request: "GET /t/sse" + query, conns: []string{open("1000"), "204"}, resumes: []string{"/t/sse?since=" + want}}
	}
	run(t, map[string]exchange{
		"dify": {
			request: "GET /runs/r/events/sse?after=0-0", conns: []string{difyEvent("1", "run_started"), difyEvent("2", "run_failed") + "⚡"},
			resumes: []string{"/runs/r/events/sse?after=1 1"},
		},
		"mercure": {
			request: "GET " + hub, back: http.Header{"Mercure-Last-Event-Id": {"1"}}, conns: []string{one, "", "", "204"},
			resumes: []string{hub + " 1", hub + " 1", hub + " 1"},
		},
		"mercure: by QUERY": {
			request: "QUERY " + hub + " match=a", header: http.Header{"Content-Type": {"application/x-www-form-urlencoded"}},
			conns: []string{":\n", one, two, "204"}, resumes: []string{hub, hub + " 1", hub + " 2"}, resent: true,
		},
		"mercure: a gap":        gap("Mercure-Last-Event-Id"),
		"mercure: an older hub": gap("Last-Event-Id"),
		"ntfy": {
			protocol: protocol.Ntfy(), request: "GET /t/sse?si=none&tags=a", header: http.Header{"X-Since": {"none"}},
			conns:   []string{open("5") + "⚡", open("6") + message, open("8"), "204"},
			resumes: []string{"/t/sse?tags=a&since=5", "/t/sse?tags=a&since=m1", "/t/sse?tags=a&since=m1"},
		},
		"ntfy: since=all": ntfySince("?since=all", "all"),
		"ntfy: since=10m": ntfySince("?since=10m", "400"),
		"ntfy: poll":      {protocol: protocol.Ntfy(), request: "GET /t/sse?poll=1", conns: []string{message}},
		"query": {
			protocol: protocol.Query("from"), request: "GET /?from=0", conns: []string{"⚡", "id: a&b #é\ndata: a\n\n⚡", "id\ndata: b\n\n⚡", "204"},
			resumes: []string{"/?from=0", "/?from=a%26b+%23%C3%A9 a&b #é", "/"},
		},
		"eventsource": {protocol: protocol.EventSource(), request: "GET /", conns: []string{"503", data("a"), data("a") + "⚡", "204"}, resumes: []string{"/", "/", "/"}},
	})
}

// The SDK reports such an event, so the stream has ended properly.
func TestAModelServersOwnError(t *testing.T) {
	failed := choice("0", "null") + data(`{"error":{"code":500,"message":"x"}}`)
	run(t, map[string]exchange{
		"llama.cpp": {request: "POST /v1/chat/completions {}", conns: []string{failed}},
		"vLLM":      {request: "POST /v1/chat/completions {}", conns: []string{failed + done}},
	})
}

func TestHelpers(t *testing.T) {
	event := func(kind, data string) transport.Event {
		return transport.Event{Type: []byte(kind), Data: []byte(data)}
	}
	cursor := protocol.JSONCursor("meta", "at")
	assert.Equal(t, "é", string(cursor(event("", `{"at":1,"meta":{"at":"\u00e9"}}`))))
	assert.Equal(t, "12.5", string(cursor(event("", `{"meta":{"at":12.5}}`))))
	for _, none := range []string{`{"meta":{"at":null}}`, `{"meta":{"at":""}}`, `{"meta":[]}`, `[1]`, ``} {
		assert.Nil(t, cursor(event("", none)), none)
	}
	assert.True(t, protocol.TerminalTypes("message")(event("", "x")))
	assert.False(t, protocol.TerminalTypes("end")(event("", "end")))
	assert.True(t, protocol.TerminalData("END")(event("", "END ")))
	assert.False(t, protocol.TerminalData("END")(event("", "THE END")))
	assert.True(t, protocol.TerminalJSON("done", "true")(event("", `{"done": true}`)))
	assert.False(t, protocol.TerminalJSON("done", "true")(event("", `{"a":{"done":true}}`)))
	assert.Nil(t, protocol.ForPath("/a", transport.Rules{})(newRequest(t, "http://api.invalid", "GET /a/b", nil)))
}
