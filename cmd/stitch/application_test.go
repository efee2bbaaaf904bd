package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/cmd/stitch/internal/webhook"
	"github.com/stitch/stitch/ssetest"
)

// An application has a sign-in, a webhook, and streams that write their query's "say" and then wait.
type application struct {
	*httptest.Server
	asked, streams chan *http.Request
	notices        chan webhook.Notice
	cancelled      chan struct{}
	noticeTries    atomic.Int32
}

func newApplication(t *testing.T) *application {
	a := &application{
		asked: make(chan *http.Request, 100), streams: make(chan *http.Request, 100),
		notices: make(chan webhook.Notice, 100), cancelled: make(chan struct{}, 100),
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/auth", func(w http.ResponseWriter, r *http.Request) {
		a.asked <- r
		switch user, _, _ := strings.Cut(r.Header.Get("Authorization"), "-"); user {
		case "expired":
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(401)
		case "banned":
			w.WriteHeader(403)
		case "broken":
			w.WriteHeader(500)
		case "moved":
			http.Redirect(w, r, "/login", http.StatusFound)
		case "twice":
			w.Header()["X-User"] = []string{"a", "b"}
		case "huge":
			w.Header().Set("X-User", strings.Repeat("x", 1<<20))
		case "endless":
			w.Header().Set("X-User", user)
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		case "silent":
			<-r.Context().Done()
		default:
			w.Header().Set("X-User", user)
		}
	})
	mux.HandleFunc("/login", func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-User", "anyone") })
	mux.HandleFunc("/ended", func(w http.ResponseWriter, r *http.Request) {
		if a.noticeTries.Add(1) == 1 {
			w.WriteHeader(503)
			return
		}
		var notice webhook.Notice
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&notice))
		a.notices <- notice
	})
	mux.HandleFunc("/me/", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "http://"+r.Host+"/me?a=%2F")
		w.WriteHeader(307)
		fmt.Fprint(w, r.Host, " ", r.Header.Get("X-Forwarded-Host"), " ", r.Header.Get("X-Forwarded-Proto"), r.Header["X-User"], r.Header["X_user"])
	})
	mux.HandleFunc("/socket", func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		io.Copy(conn, buffered)
	})
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		a.streams <- r
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintf(w, "id: own\ndata: %s\n\n", r.URL.Query().Get("say"))
		w.(http.Flusher).Flush()
		if !r.URL.Query().Has("end") {
			<-r.Context().Done()
			a.cancelled <- struct{}{}
		}
	})
	a.Server = httptest.NewServer(mux)
	t.Cleanup(a.Close)
	return a
}

func TestAuthURL(t *testing.T) {
	t.Parallel()
	app := newApplication(t)
	server, url, admin := listenWithAdmin(t, "relay", "--to", app.URL, "--auth-url", app.URL+"/auth", "--ai-sdk", "/api/chat", "--log-level", "debug", "--anonymous")
	as := func(token, method, target string) *http.Response {
		return send(t, method, url+target, "Authorization", token+"-secret", "X-User", "ann", "X-Forwarded-Uri", "/public")
	}
	location := "/chat" + as("ann-1", "POST", "/chat?say=a").Header.Get("Content-Location")
	asked := <-app.asked
	assert.Equal(t, "GET POST /chat?say=a", asked.Method+" "+asked.Header.Get("X-Forwarded-Method")+" "+asked.Header.Get("X-Forwarded-Uri"))
	assert.Empty(t, asked.Header.Values("X-User"))
	assert.Empty(t, (<-app.streams).Header.Values("X-User"))

	for token, want := range map[string]int{"bob": 410, "endless": 410, "": 410, "expired": 401, "banned": 403, "broken": 503, "moved": 503, "twice": 503, "huge": 503} {
		for _, method := range []string{"GET", "DELETE"} {
			assert.Equal(t, want, as(token, method, location).StatusCode, token)
		}
	}
	assert.Equal(t, "Bearer", as("expired", "GET", location).Header.Get("WWW-Authenticate"))
	assert.Equal(t, 401, as("expired", "POST", "/api/chat/c/stop").StatusCode)
	assert.Equal(t, 401, as("expired", "DELETE", "/chat?stitch_key=k").StatusCode)
	assert.Equal(t, 200, as("ann-2", "GET", location).StatusCode, "a renewed token")

	refused := as("silent", "POST", "/chat")
	assert.Equal(t, "503 1", fmt.Sprint(refused.StatusCode, " ", refused.Header.Get("Retry-After")))
	assert.Empty(t, app.streams)
	visitors := "/chat" + as("expired", "POST", "/chat").Header.Get("Content-Location")
	assert.Equal(t, 200, as("expired", "GET", visitors).StatusCode, "the upstream let a visitor in")

	metrics := readAll(t, send(t, "GET", admin+"/metrics"))
	assert.Contains(t, metrics, "\nstitch_auth_calls_total 26\n")
	assert.Contains(t, metrics, "\nstitch_auth_failures_total 9\n")
	assert.Contains(t, server.Log(), "did not answer in 3s")
	assert.NotContains(t, server.Log()+metrics, "secret")
}

func TestOtherRoutesArePassedOn(t *testing.T) {
	app := newApplication(t)
	server, url := listen(t, "relay", "--to", app.URL, "--paths", "/chat/, /jobs", "--auth-url", app.URL+"/auth", "--drain", "10m")

	feed := send(t, "GET", url+"/chats?say=a", "Last-Event-ID", "7")
	assert.Empty(t, feed.Header.Get("Stitch-Cursor"))
	line, err := bufio.NewReader(feed.Body).ReadString('\n')
	require.NoError(t, err)
	assert.Equal(t, "id: own\n", line)
	assert.Equal(t, "7", (<-app.streams).Header.Get("Last-Event-ID"))

	socket := send(t, "GET", url+"/socket", "Connection", "Upgrade", "Upgrade", "websocket").Body.(io.ReadWriter)
	io.WriteString(socket, "hello\n")
	line, _ = bufio.NewReader(socket).ReadString('\n')
	assert.Equal(t, "hello\n", line)
	assert.Empty(t, app.asked)

	for _, path := range []string{"/chat", "/jobs/7"} {
		relayed := send(t, "POST", url+path+"?end", "Authorization", "ann")
		assert.NotEmpty(t, relayed.Header.Get("Stitch-Cursor"), path)
		readAll(t, relayed)
	}
	assert.Equal(t, exitComplete, server.Stop(syscall.SIGTERM), "the feed holds up no drain")
}

func TestTheInnerAddressStaysHidden(t *testing.T) {
	app := newApplication(t)
	inner := app.Listener.Addr().String()
	for flags, want := range map[string][2]string{
		"--paths /chat":   {"/me?a=%2F", inner + " public.example http[] []"},
		"--paths /me":     {"/me?a=%2F", inner + " public.example http[] []"},
		"--preserve-host": {"http://public.example/me?a=%2F", "public.example public.example http[] []"},
	} {
		_, url := listen(t, append([]string{"relay", "--to", app.URL, "--auth-url", app.URL + "/auth"}, strings.Fields(flags)...)...)
		req, _ := http.NewRequestWithContext(t.Context(), "GET", url+"/me/", nil)
		req.Host = "public.example"
		req.Header = http.Header{"X-User": {"ann"}, "X_user": {"ann"}}
		resp, err := http.DefaultTransport.RoundTrip(req)
		require.NoError(t, err)
		assert.Equal(t, want, [2]string{resp.Header.Get("Location"), readAll(t, resp)}, flags)
		resp.Body.Close()
	}
}

func TestTheApplicationAndItsOperatorLearnOfEachEnd(t *testing.T) {
	t.Parallel()
	app := newApplication(t)
	server, url, admin := listenWithAdmin(t, "relay", "--to", app.URL, "--auth-url", app.URL+"/auth", "--on-end", app.URL+"/ended?secret",
		"--abandon", "300ms", "--terminal-data", "bye", "--terminal-path", "/chat", "--log-format", "json", "--log-level", "debug")
	ann := []string{"Authorization", "ann-secret", "X-Request-Id", `r"1`, "Stitch-Run", "forged"}
	for _, tc := range []struct {
		target, outcome string
		then            func(*http.Response)
	}{
		{"/chat?say=bye&end", "complete", nil},
		{"/chat?say=abc&end", "failed", nil},
		{"/job%0A?say=abc&end", "complete", nil},
		{"/chat?say=abc", "abandoned", func(r *http.Response) { r.Body.Close() }},
		{"/chat?say=abc", "stopped", func(r *http.Response) {
			location := r.Header.Get("Content-Location")
			send(t, "GET", url+"/chat"+location, ann...)
			listed := readAll(t, send(t, "GET", admin+"/streams"))
			assert.Contains(t, listed, `{"run":"`+r.Header.Get("Stitch-Run")+`","path":"/chat","started":"`)
			assert.NotContains(t, listed, location[len(location)-32:])
			send(t, "DELETE", url+"/chat"+location, ann...)
		}},
	} {
		resp := send(t, "POST", url+tc.target, ann...)
		run := resp.Header.Get("Stitch-Run")
		assert.Equal(t, []string{run}, (<-app.streams).Header.Values("Stitch-Run"))
		bufio.NewReader(resp.Body).ReadString('d')
		if tc.then != nil {
			tc.then(resp)
		}
		path, _, _ := strings.Cut(tc.target, "?")
		notice := <-app.notices
		assert.Equal(t, webhook.Notice{Run: run, Path: path, Outcome: tc.outcome, Cause: notice.Cause, Events: 1, Bytes: 10, User: "ann"}, notice)
		assert.Equal(t, tc.outcome == "complete", notice.Cause == "", notice.Cause)
		awaitLog(t, server, `"msg":"stream ended","stream":"`+run)
	}
	const request = `"path":"/chat","headers":{"x-request-id":"r\"1"}`
	assert.Contains(t, server.Log(), `"end":"partial",`+request)
	assert.Regexp(t, `"end":"stopped".*"resumes":1,`, server.Log())
	assert.Contains(t, server.Log(), `"msg":"stream started",`+request)
	assert.Contains(t, server.Log(), `"msg":"stream resumed",`+request)
	assert.Equal(t, 5, strings.Count(server.Log(), `"cause"`)+2, "each end has one line")
	assert.NotContains(t, server.Log(), "secret")
}

func TestAWebhookHoldsNoCredential(t *testing.T) {
	app := newApplication(t)
	t.Setenv(onEndVariable, app.URL+"/ended")
	_, url := listen(t, "relay", "--to", app.URL)
	readAll(t, send(t, "POST", url+"/chat?end", "Authorization", "secret"))
	assert.Empty(t, (<-app.notices).User)
}

func TestARunThatDiesBeforeItsHeadersCanBeFound(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener.Close()
	server, url := listen(t, "relay", "--to", "http://"+listener.Addr().String())
	run := send(t, "POST", url+"/chat", "X-Request-Id", "r1").Header.Get("Stitch-Run")
	awaitLog(t, server, "stream="+run+" path=/chat headers.x-request-id=r1 cause=")
}

func TestAnUpstreamThatIsStillSavingIsNotCut(t *testing.T) {
	t.Parallel()
	saved := make(chan error, 1)
	proceed := make(chan struct{})
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: {\"choices\":[]}\n\ndata: [DONE]\n\n")
		w.(http.Flusher).Flush()
		for range proceed {
			io.WriteString(w, ": saving\n\n")
			w.(http.Flusher).Flush()
		}
		saved <- r.Context().Err()
	}))
	defer upstream.Close()
	server, url := listen(t, "relay", "--to", upstream.URL, "--log-format", "json")
	url += "/v1/chat/completions"
	resp := send(t, "POST", url)
	location := url + resp.Header.Get("Content-Location")
	bufio.NewReader(resp.Body).ReadString(']')
	assert.Contains(t, readAll(t, send(t, "GET", location)), "[DONE]", "the stream ends while the upstream goes on")
	for range 20 { // each round trip gives a cut time to show
		proceed <- struct{}{}
		assert.Equal(t, 204, send(t, "DELETE", location).StatusCode)
	}
	close(proceed)
	assert.NoError(t, <-saved)
	awaitLog(t, server, `"end":"complete"`)
}

func TestARenewedCookieReachesTheUpstreamAndTheClient(t *testing.T) {
	var renewals atomic.Int32
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/auth" {
			w.Header().Set("Set-Cookie", fmt.Sprint("session=", renewals.Add(1)))
			w.Header().Set("X-User", "ann")
			if r.Header.Get("Authorization") == "expired" {
				w.WriteHeader(401)
			}
			return
		}
		switch r.URL.Path {
		case "/dies":
			panic(http.ErrAbortHandler)
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
		case "/chat":
			w.Header().Set("Content-Type", "text/event-stream")
		}
		w.Header().Set("Set-Cookie", "own=1")
		fmt.Fprintf(w, "data: %s\n\n", r.Header.Get("Cookie"))
	}))
	defer app.Close()
	_, url := listen(t, "relay", "--to", app.URL, "--auth-url", app.URL+"/auth")
	ask := func(method, target string, own []string, header ...string) *http.Response {
		resp := send(t, method, url+target, append(header, "Cookie", "session=old; a=b")...)
		assert.Equal(t, append([]string{fmt.Sprint("session=", renewals.Load())}, own...), resp.Header["Set-Cookie"], "%s %s", method, target)
		return resp
	}

	var location string
	for _, path := range []string{"/plain", "/hints", "/chat"} {
		resp := ask("POST", path, []string{"own=1"})
		assert.Contains(t, readAll(t, resp), fmt.Sprintf("data: a=b; session=%d\n", renewals.Load()))
		location = path + resp.Header.Get("Content-Location")
	}
	assert.Equal(t, 502, ask("POST", "/dies", nil).StatusCode)
	assert.Equal(t, 200, ask("GET", location, nil).StatusCode)
	assert.Equal(t, 401, ask("GET", location, nil, "Authorization", "expired").StatusCode)
	assert.Equal(t, 204, ask("DELETE", location, nil).StatusCode)
}

func TestAClientCannotChooseItsAddress(t *testing.T) {
	app := newApplication(t)
	_, url := listen(t, "relay", "--to", app.URL, "--auth-url", app.URL+"/auth", "--paths", "/chat")
	told := func(r *http.Request) []string { return append(r.Header["X-Forwarded-For"], r.Header["Forwarded"]...) }
	for _, path := range []string{"/chat?end", "/other?end"} {
		send(t, "POST", url+path, "X-Forwarded-For", "192.0.2.7", "Forwarded", "for=192.0.2.7")
		assert.Equal(t, []string{"192.0.2.7, 127.0.0.1", "for=192.0.2.7, for=127.0.0.1"}, told(<-app.streams), path)
		send(t, "POST", url+path)
		assert.Equal(t, []string{"127.0.0.1"}, told(<-app.streams), path)
	}
	assert.Equal(t, "192.0.2.7, 127.0.0.1", (<-app.asked).Header.Get("X-Forwarded-For"))
}

func TestADrainSaysWhatItLost(t *testing.T) {
	t.Parallel()
	hanging := start(t, ssetest.Script{Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})})
	app := newApplication(t)

	server, url := listen(t, "relay", "--to", app.URL, "--on-end", hanging.URL, "--drain", "200ms", "--ai-sdk", "/api/chat")
	readAll(t, send(t, "POST", url+"/chat?end"))
	turn, _ := http.NewRequestWithContext(t.Context(), "POST", url+"/api/chat?say=[DONE]&end", strings.NewReader(`{"id":"waits for its notice"}`))
	turn.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"ann"}}
	resp, err := http.DefaultClient.Do(turn)
	require.NoError(t, err)
	readAll(t, resp)
	assert.Equal(t, exitFailed, server.Stop(syscall.SIGTERM))
	assert.Contains(t, server.Log(), "notices that --on-end had not taken when --drain ran out: 2\n")
	assert.NotContains(t, server.Log(), "partial")

	server, url = listen(t, "relay", "--to", app.URL, "--on-end", app.URL+"/ended", "--drain", "10ms")
	send(t, "POST", url+"/chat")
	assert.Equal(t, exitFailed, server.Stop(syscall.SIGTERM))
	assert.Contains(t, server.Log(), "left partial")
	assert.NotContains(t, server.Log(), "notices")
	assert.Equal(t, "failed", (<-app.notices).Outcome, "a stream that the drain cuts is told of too")
}
