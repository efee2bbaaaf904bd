package web

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

// clientPage reads an answer, and returns its events' data, or its text, and how it ended.
const clientPage = `<!doctype html><link rel="icon" href="data:,"><script>
async function collect() {
	for (const type of ["minor", "major"]) await gc({ type, execution: "async" });
}
async function read(leaveAt) {
	const { createFetch } = await import("/stitch-fetch.js");
	const controller = new AbortController();
	if (leaveAt === "headers") fetch("/running").then(() => controller.abort());
	let text = "", end = "complete";
	try {
		const open = async () => (await createFetch({ relayed: true })("/run", { method: "POST", signal: controller.signal })).body;
		if (leaveAt === "once") return await open().then(() => setInterval(collect, 50) && "dropped");
		const body = (await open()).values();
		for await (const chunk of body) {
			text += new TextDecoder().decode(chunk);
			if (leaveAt === "b") await collect().then(() => fetch("/go-on"));
			if (leaveAt && text.includes("data: " + leaveAt)) controller.abort();
		}
	} catch (error) {
		end = error.stopped ? "stopped" : (error.reason ?? error.name);
	}
	return [...(text.match(/(?<=^data: ).*/gm) ?? [text]), end].join(" ").trim();
}
</script>`

// The client's own tests run the wire's exchanges in Node. These show that Chromium's fetch acts alike.
func TestTheClientInChromium(t *testing.T) {
	t.Parallel()
	install(t)
	browser := startBrowser(t)
	const stream = "0123456789abcdef0123456789abcdef"
	marked := func(after int, mediaType string) http.Header {
		return http.Header{
			"Content-Type": {mediaType}, "Content-Location": {"?stitch_stream=" + stream},
			"Stitch-Cursor": {fmt.Sprint(stream, ".", after)}, "Stitch-Heartbeat": {"1"},
		}
	}
	afterFirstEvent := ssetest.Fault{Cut: ssetest.End, At: len("id: S.0\nretry: 250\ndata: a\nid: S.1\n\n") + 2*len(stream[1:])}
	whole := func(w http.ResponseWriter, _ *http.Request, _ *relay.Relay) {
		writeEvents(w, []string{"data: a", "data: b"})
	}
	goOn := make(chan struct{}, 2) // the page has collected its garbage
	wait := func(_ http.ResponseWriter, r *http.Request, _ *relay.Relay) { <-r.Context().Done() }

	for name, c := range map[string]struct {
		handler        func(http.ResponseWriter, *http.Request, *relay.Relay)
		faults         []ssetest.Fault
		gateway        bool // it answers the POST with 504, whatever the relay said
		leaveAt        string
		want, requests string
	}{
		"a token that expires after the answer": {
			handler: whole, faults: []ssetest.Fault{{}, {Status: 401}},
			want: "a b complete", requests: "POST",
		},
		"a gateway's timeout":       {handler: whole, gateway: true, want: "a b complete", requests: "POST HEAD GET"},
		"a stop before the headers": {handler: wait, leaveAt: "headers", want: "AbortError", requests: "POST HEAD DELETE"},
		"a body that is dropped": {
			handler: func(w http.ResponseWriter, r *http.Request, _ *relay.Relay) {
				writeEvents(w, []string{"data: a"})
				<-r.Context().Done()
			},
			leaveAt: "once", want: "dropped", requests: "POST DELETE",
		},
		"a body of which only the reader is kept": {
			handler: func(w http.ResponseWriter, r *http.Request, _ *relay.Relay) {
				for _, event := range []string{"data: a", "data: b"} {
					writeEvents(w, []string{event})
					<-goOn
				}
				<-r.Context().Done()
			},
			leaveAt: "b", want: "a b AbortError", requests: "POST DELETE",
		},
		"leaving at [DONE]": {
			handler: func(w http.ResponseWriter, r *http.Request, _ *relay.Relay) {
				writeEvents(w, []string{"data: [DONE]"})
				<-r.Context().Done()
			},
			leaveAt: "[DONE]", want: "[DONE] AbortError", requests: "POST",
		},
		"a 204 with no mark, a gap and a 409": {
			handler: whole,
			faults:  []ssetest.Fault{afterFirstEvent, {Status: 204}, {Status: 200, Header: marked(2, "text/event-stream"), Body: "data: c\n\n"}, {Status: 409}},
			want:    "a b complete", requests: "POST GET GET GET GET",
		},
		"a dead connection": {
			faults: []ssetest.Fault{
				{Status: 200, Header: marked(0, "text/event-stream"), Body: "data: a\n\n", Cut: ssetest.Stall, At: len("data: a\n\n")},
				{Status: 204, Header: marked(1, "text/event-stream")},
			},
			want: "a complete", requests: "POST GET",
		},
		"JSON with the relay's headers": {
			faults: []ssetest.Fault{{Status: 200, Header: marked(0, "application/json"), Body: "{}"}},
			want:   "{} complete", requests: "POST",
		},
		"a run that was stopped": {
			handler: func(w http.ResponseWriter, r *http.Request, rl *relay.Relay) {
				writeEvents(w, []string{"data: a"})
				assert.NoError(t, rl.Stop(r.Context(), "ada", "chat"))
				<-r.Context().Done()
			},
			want: "a stopped",
		},
		"a run that crashed": {
			handler: func(w http.ResponseWriter, _ *http.Request, _ *relay.Relay) {
				writeEvents(w, []string{"data: a"})
				panic(http.ErrAbortHandler)
			},
			want: "a gone",
		},
	} {
		t.Run(name, func(t *testing.T) {
			running := make(chan struct{})
			var rl *relay.Relay
			rl = relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				close(running) // a second run would panic
				c.handler(w, r, rl)
			}), relay.Options{Owner: func(*http.Request) string { return "ada" }, Name: func(*http.Request) string { return "chat" }})
			api := ssetest.NewServer(ssetest.Script{Handler: rl, Faults: c.faults})
			t.Cleanup(func() {
				rl.Shutdown(t.Context())
				api.Close()
			})
			toAPI := proxyTo(strings.TrimPrefix(api.URL, "http://"))

			mux := http.NewServeMux()
			mux.HandleFunc("/{$}", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, clientPage) })
			mux.HandleFunc("/running", func(http.ResponseWriter, *http.Request) { <-running })
			mux.HandleFunc("/go-on", func(http.ResponseWriter, *http.Request) { goOn <- struct{}{} })
			mux.HandleFunc("/stitch-fetch.js", func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, installedClient) })
			mux.HandleFunc("/run", func(w http.ResponseWriter, r *http.Request) {
				if c.gateway && r.Method == http.MethodPost {
					toAPI.ServeHTTP(httptest.NewRecorder(), r)
					w.WriteHeader(http.StatusGatewayTimeout)
					return
				}
				toAPI.ServeHTTP(w, r)
			})
			page := browser.open(t, "ada", "http://"+listen(t, mux))

			assert.Equal(t, c.want, page.result("evaluate", fmt.Sprintf("read(%q)", c.leaveAt)))
			requests := func() (methods string) {
				for _, request := range api.Requests() {
					methods += " " + request.Method
				}
				return strings.TrimSpace(methods)
			}
			if c.requests != "" {
				assert.EventuallyWithT(t, func(t *assert.CollectT) { assert.Equal(t, c.requests, requests()) }, patience, 5*time.Millisecond)
				assert.Never(t, func() bool { return requests() != c.requests }, 100*time.Millisecond, 10*time.Millisecond)
			}
		})
	}
}
