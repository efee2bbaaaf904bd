package relay_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func ExampleNew() {
	generate := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("the handler runs")
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: Hello\n\ndata: world\n\ndata: [DONE]\n\n")
	})
	server := ssetest.NewServer(ssetest.Script{
		Handler: relay.New(generate, relay.Options{}),
		Faults:  []ssetest.Fault{{Cut: ssetest.Destroy, At: 80}},
	})
	defer server.Close()

	policy := transport.Policy{Rules: transport.Rules{Terminal: protocol.TerminalData("[DONE]")}}
	resp, err := transport.Wrap(server.Client(), policy).Post(server.URL, "text/plain", strings.NewReader("prompt"))
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		if data, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			fmt.Println(data)
		}
	}
	fmt.Println(len(server.Requests()), "requests, error:", lines.Err())
	// Output:
	// the handler runs
	// Hello
	// world
	// [DONE]
	// 2 requests, error: <nil>
}

// model stands for a handler that calls a language model. It writes a word, and
// thinks until it is cancelled.
func model(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprint(w, "data: Once\n\n")
	<-r.Context().Done()
}

// user stands for your authentication.
func user(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
}

// send makes a request as a user, with headers given as name and value.
func send(user, method, url, body string, header ...string) *http.Response {
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	req.SetBasicAuth(user, "password")
	for pair := range slices.Chunk(header, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		panic(err)
	}
	return resp
}

// show prints a response's status, the data of its events, and how it ended.
func show(resp *http.Response) {
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Print(resp.StatusCode)
	for line := range strings.Lines(string(body)) {
		if data, ok := strings.CutPrefix(line, "data: "); ok {
			fmt.Print(" ", strings.TrimSpace(data))
		}
	}
	if err != nil {
		fmt.Print(" (partial)")
	}
	fmt.Println()
}

// awaitEvent returns once a POST's stream has an event, and leaves the response as it was.
func awaitEvent(resp *http.Response) *http.Response {
	body := bufio.NewReader(resp.Body)
	if _, err := body.Peek(1); err != nil {
		panic(err)
	}
	resp.Body = struct {
		io.Reader
		io.Closer
	}{body, resp.Body}
	return resp
}

// Only a stream's owner can read it. To anyone else it does not exist.
func Example_owner() {
	report := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: for %s\n\n", user(r))
	})
	server := httptest.NewServer(relay.New(report, relay.Options{Owner: user}))
	defer server.Close()

	first := send("ann", "POST", server.URL, "")
	show(first)
	location := server.URL + first.Header.Get("Content-Location")
	show(send("ann", "GET", location, ""))
	show(send("bob", "GET", location, ""))
	// Output:
	// 200 for ann
	// 200 for ann
	// 410
}

// A login that is a cookie owns its streams. A request that lacks it is not relayed.
func ExampleCredentials() {
	rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
	}), relay.Options{
		Owner:  relay.Credentials{Cookie: "session"}.Owner,
		Logger: slog.New(slog.DiscardHandler),
	})
	server := httptest.NewServer(rl)
	defer server.Close()

	for _, cookie := range []string{"session=7f3a", "theme=dark"} {
		resp := send("", "POST", server.URL, "", "Cookie", cookie)
		resp.Body.Close()
		fmt.Println(cookie, "can resume:", resp.Header.Get("Content-Location") != "")
	}
	fmt.Println(rl.Stats().Unowned, "passed through")
	// Output:
	// session=7f3a can resume: true
	// theme=dark can resume: false
	// 1 passed through
}

// A model that hangs does not hold its readers for ever.
func ExampleResult_Outcome() {
	rl := relay.New(http.HandlerFunc(model), relay.Options{
		MaxSilence: 100 * time.Millisecond,
		OnEnd:      func(_ context.Context, r relay.Result) { fmt.Println(r.Outcome()+":", r.Cause()) },
	})
	server := httptest.NewServer(rl)
	defer server.Close()

	answer := send("ann", "POST", server.URL, "a story")
	_ = rl.Shutdown(context.Background())
	show(answer)
	// Output:
	// failed: the handler was silent for too long
	// 200 Once (partial)
}

// A request with a key is safe to send again: it joins the first run.
func Example_keys() {
	var runs atomic.Int32
	count := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "data: run %d\n\n", runs.Add(1))
	})
	server := httptest.NewServer(relay.New(count, relay.Options{Owner: user}))
	defer server.Close()

	show(send("ann", "POST", server.URL, "a story", "Idempotency-Key", "k1"))
	show(send("ann", "POST", server.URL, "a story", "Idempotency-Key", "k1"))
	show(send("ann", "POST", server.URL, "a poem", "Idempotency-Key", "k1"))
	show(send("ann", "POST", server.URL, "a poem", "Idempotency-Key", "k2"))
	// Output:
	// 200 run 1
	// 200 run 1
	// 422
	// 200 run 2
}

// A stopped stream is partial, unless its handler is given time to end it properly.
func Example_stopping() {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		model(w, r)
		if errors.Is(context.Cause(r.Context()), relay.ErrStopped) {
			fmt.Fprint(w, "data: (stopped)\n\ndata: [DONE]\n\n")
		}
	})
	server := httptest.NewServer(relay.New(handler, relay.Options{
		Terminal:  protocol.TerminalData("[DONE]"),
		StopGrace: 5 * time.Second,
	}))
	defer server.Close()

	answer := send("ann", "POST", server.URL, "a story")
	show(send("ann", "DELETE", server.URL+answer.Header.Get("Content-Location"), ""))
	show(answer)
	// Output:
	// 204
	// 200 Once (stopped) [DONE]
}

// OnEnd learns how each run ended, for metrics or to mark a saved answer as partial.
func Example_onEnd() {
	rl := relay.New(http.HandlerFunc(model), relay.Options{
		Abandon: 100 * time.Millisecond,
		OnEnd: func(_ context.Context, r relay.Result) {
			fmt.Printf("complete: %t, events: %d, because %v\n", r.Complete, r.Events, r.Err)
		},
	})
	server := httptest.NewServer(rl)
	defer server.Close()

	awaitEvent(send("ann", "POST", server.URL, "a story")).Body.Close() // and never comes back
	if err := rl.Shutdown(context.Background()); err != nil {
		panic(err)
	}
	// Output: complete: false, events: 1, because the run has no reader
}

// A page that has been reloaded knows no stream id, but it knows its conversation.
func Example_names() {
	chat := func(r *http.Request) string { return r.PathValue("chat") }
	rl := relay.New(http.HandlerFunc(model), relay.Options{Owner: user, Name: chat})

	mux := http.NewServeMux()
	mux.Handle("/chats/{chat}/ask", rl)
	mux.HandleFunc("/chats/{chat}/answer", func(w http.ResponseWriter, r *http.Request) {
		rl.Follow(w, r, chat(r))
	})
	server := httptest.NewServer(mux)
	defer server.Close()

	awaitEvent(send("ann", "POST", server.URL+"/chats/7/ask", "a story")).Body.Close()
	reloaded := send("ann", "GET", server.URL+"/chats/7/answer", "")
	show(send("bob", "GET", server.URL+"/chats/7/answer", ""))
	if err := rl.Stop(context.Background(), "ann", "7"); err != nil {
		panic(err)
	}
	show(reloaded)
	// Output:
	// 204
	// 200 Once (partial)
}

// These are the requests of useChat({resume: true}) in two tabs, and of a Stop button.
func ExampleAISDK() {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, `data: {"type":"start","messageId":"m1"}`+"\n\n")
		<-r.Context().Done()
	})
	rl := relay.New(handler, relay.Options{Owner: user, AISDK: relay.AISDK{Path: "/api/chat"}})
	mux := http.NewServeMux()
	mux.Handle("/api/chat", rl)
	mux.Handle("/api/chat/", rl)
	server := httptest.NewServer(mux)
	defer server.Close()

	show(send("ann", "GET", server.URL+"/api/chat/7/stream", ""))
	firstTab := awaitEvent(send("ann", "POST", server.URL+"/api/chat", `{"id":"7","messages":[]}`))
	secondTab := send("ann", "GET", server.URL+"/api/chat/7/stream", "")
	show(send("ann", "POST", server.URL+"/api/chat/7/stop", ""))
	show(firstTab)
	show(secondTab)
	// Output:
	// 204
	// 204
	// 200 {"type":"start","messageId":"m1"} {"type":"abort"} [DONE]
	// 200 {"type":"start","messageId":"m1"} {"type":"abort"} [DONE]
}

// The model's server dies between two events, which a proxy takes for a clean end.
func ExampleUpstream() {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, `data: {"choices":[{"delta":{"content":"Once"}}]}`+"\n\n")
	}))
	defer upstream.Close()
	target, _ := url.Parse(upstream.URL)

	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = relay.Upstream(nil, nil)
	rl := relay.New(proxy, relay.Options{})

	server := httptest.NewServer(rl)
	defer server.Close()
	resp := send("ann", "POST", server.URL+"/v1/chat/completions", "{}")
	defer resp.Body.Close()
	_, err := io.ReadAll(resp.Body)
	fmt.Println(err)
	// Output: unexpected EOF
}

func ExampleDeniedError() {
	sessions := map[string]string{"first-token": "ann", "renewed-token": "ann"}
	rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
	}), relay.Options{
		Authenticate: func(r *http.Request) (string, error) {
			if name, ok := sessions[r.Header.Get("Token")]; ok {
				return name, nil
			}
			return "", &relay.DeniedError{Status: http.StatusUnauthorized}
		},
	})
	server := httptest.NewServer(rl)
	defer server.Close()

	first := send("", "POST", server.URL, "", "Token", "first-token")
	defer first.Body.Close()
	location := server.URL + first.Header.Get("Content-Location")
	for _, token := range []string{"expired-token", "renewed-token"} {
		stop := send("", "DELETE", location, "", "Token", token)
		stop.Body.Close()
		fmt.Println(token, stop.StatusCode)
	}
	// Output:
	// expired-token 401
	// renewed-token 204
}

func ExampleOverlap() {
	rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: Once\n\n")
		if r.URL.Path == "/first" {
			<-r.Context().Done()
		}
	}), relay.Options{
		Owner:   user,
		Name:    func(*http.Request) string { return "chat-1" },
		Overlap: relay.OverlapReplace,
		OnEnd:   func(_ context.Context, r relay.Result) { fmt.Println("saved as", r.Outcome()) },
	})
	server := httptest.NewServer(rl)
	defer server.Close()

	first := send("ann", "POST", server.URL+"/first", "")
	defer first.Body.Close()
	second := send("ann", "POST", server.URL+"/second", "")
	defer second.Body.Close()
	_ = rl.Shutdown(context.Background())
	// Output:
	// saved as stopped
	// saved as complete
}
