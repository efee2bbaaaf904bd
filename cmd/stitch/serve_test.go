package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
)

func listen(t *testing.T, args ...string) (*program.Server, string) {
	addr := program.FreeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	return program.Serve(t, addr, process(t, append(args, "--listen", port, "--delay", "0")...)), "http://" + addr
}

func send(t *testing.T, method, url string, header ...string) *http.Response {
	req, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(strings.TrimPrefix(method, "GET")))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp
}

func TestRelayDrainsOnSIGTERM(t *testing.T) {
	t.Parallel()
	for drain, wantCode := range map[string]int{"1m": exitComplete, "10ms": exitFailed} {
		proceed := make(chan struct{})
		upstream := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			select {
			case <-proceed:
				io.WriteString(w, "data: last\n\n")
			case <-r.Context().Done():
			}
		})})
		server, url := listen(t, "relay", "--to", upstream.URL, "--drain", drain)
		body := bufio.NewReader(send(t, "POST", url).Body)
		code := make(chan int)
		go func() { code <- server.Stop(syscall.SIGTERM) }()
		if wantCode == exitComplete {
			require.Eventually(t, func() bool { return strings.Contains(server.Log(), "draining") }, 10*time.Second, time.Millisecond)
			close(proceed)
		}
		rest, err := io.ReadAll(body)
		assert.Equal(t, wantCode == exitComplete, err == nil)
		assert.Equal(t, wantCode == exitComplete, strings.Contains(string(rest), "data: last"))
		assert.Equal(t, wantCode, <-code)
	}
}

func readAll(t *testing.T, resp *http.Response) string {
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func awaitLog(t *testing.T, server *program.Server, text string) {
	require.Eventually(t, func() bool { return strings.Contains(server.Log(), text) }, time.Minute, time.Millisecond, text)
}

// thinking sends one event, and its last when it is told to.
func thinking(t *testing.T) (upstream *ssetest.Server, finish func()) {
	proceed := make(chan struct{})
	return start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: first\n\n")
		w.(http.Flusher).Flush()
		select {
		case <-proceed:
			io.WriteString(w, "data: last\n\n")
		case <-r.Context().Done():
		}
	})}), func() { close(proceed) }
}

func TestReadersGetTheDrainToo(t *testing.T) {
	t.Parallel()
	const moreThanSocketsHold = 120
	events := make([]ssetest.Event, moreThanSocketsHold)
	for i := range events {
		events[i].Data = strings.Repeat("x", 100_000)
	}
	upstream := start(t, ssetest.Script{Events: events})
	for drain, wantCode := range map[string]int{"1m": exitComplete, "10ms": exitFailed} {
		server, url := listen(t, "relay", "--to", upstream.URL, "--drain", drain, "--log-format", "json")
		resp := send(t, "POST", url)
		awaitLog(t, server, `"end":"complete"`)
		server.Signal(syscall.SIGTERM)
		if wantCode == exitComplete {
			time.Sleep(2500 * time.Millisecond) // a slow reader
			assert.Equal(t, len(events), strings.Count(readAll(t, resp), "data: "))
		}
		assert.Equal(t, wantCode, server.Wait())
		assert.Equal(t, wantCode == exitFailed, strings.Contains(server.Log(), "responses outlasted --drain"))
	}
}

func TestAnHTTP10ClientSeesEveryBreak(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"proxy", "relay"} {
		for _, fate := range []string{"finishes", "upstream dies", "outlasts the drain", "is killed"} {
			upstream, finish := thinking(t)
			server, url := listen(t, command, "--to", upstream.URL, "--drain", "10ms")
			conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
			require.NoError(t, err)
			defer conn.Close()
			fmt.Fprint(conn, "POST / HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}")
			resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
			require.NoError(t, err)

			map[string]func(){
				"finishes":           finish,
				"upstream dies":      upstream.Close,
				"outlasts the drain": func() { server.Signal(syscall.SIGTERM) },
				"is killed":          func() { server.Signal(syscall.SIGKILL) },
			}[fate]()
			body, err := io.ReadAll(resp.Body)
			if fate == "finishes" {
				assert.NoError(t, err)
				assert.Contains(t, string(body), "data: last\n")
			} else {
				assert.ErrorIs(t, err, syscall.ECONNRESET, "%s: %s", command, fate)
			}
		}
	}
}

func TestAServerRefusesWrongFlags(t *testing.T) {
	url := start(t, ssetest.Script{}).URL
	for cause, args := range map[string][]string{
		"--to URL":                              {"proxy", url},
		"no user or password":                   {"proxy", "--to", "http://me:secret@127.0.0.1"},
		"--listen wants":                        {"proxy", "--to", url, "--listen", "localhost"},
		"--admin wants":                         {"proxy", "--to", url, "--admin", "70000"},
		"json, text":                            {"relay", "--to", url, "--log-format", "xml"},
		"cluster, sentinel":                     {"relay", "--to", url, "--redis-mode", "ring"},
		"master_name=":                          {"relay", "--to", url, "--redis", "redis://:secret@127.0.0.1:1", "--redis-mode", "sentinel"},
		"URL such as":                           {"relay", "--to", url, "--redis", "redis://127.0.0.1:1?master_name=m&route_randomly=true", "--redis-mode", "sentinel"},
		"need --redis":                          {"relay", "--to", url, "--redis-prefix", "a:"},
		"exact origins":                         {"relay", "--to", url, "--allow-origin", "*"},
		"with no path":                          {"relay", "--to", url, "--allow-origin", "https://a.example/app"},
		"--ai-sdk wants":                        {"relay", "--to", url, "--ai-sdk", "api/chat"},
		"--owner-cookie wants":                  {"relay", "--to", url, "--owner-cookie", "session=secret"},
		"--owner-header wants":                  {"relay", "--to", url, "--owner-header", "X-Key: secret"},
		"want paths such as":                    {"relay", "--to", url, "--paths", "/chat,api/*"},
		"--terminal-path needs":                 {"relay", "--to", url, "--terminal-path", "/chat"},
		"--auth-url: ":                          {"relay", "--to", url, "--auth-url", "ftp://secret@127.0.0.1"},
		"--auth-url takes no":                   {"relay", "--to", url, "--auth-url", "http://me:secret@127.0.0.1"},
		"takes no --owner-header":               {"relay", "--to", url, "--auth-url", url, "--owner-cookie", "session"},
		"needs --auth-url":                      {"relay", "--to", url, "--auth-user-header", "X-Id"},
		"holds a credential":                    {"relay", "--to", url, "--log-header", "x-request-id, cookie"},
		"--keep\" flag: want a time above 0":    {"relay", "--to", url, "--keep", "0"},
		"--abandon\" flag: want a time above 0": {"relay", "--to", url, "--abandon", "0s"},
		"--memory\" flag: want a size":          {"relay", "--to", url, "--memory", "0"},
		"must be at least 1":                    {"relay", "--to", url, "--max-per-owner", "0"},
		"add --owner-cookie or --anonymous":     {"relay", "--to", url, "--owner-header", ""},
		"--redis wants":                         {"relay", "--to", url, "--redis", "redis://:secret@127.0.0.1:x"},
	} {
		assertRefused(t, cause, args...)
	}
}

// assertRefused expects one line that names the cause, and no value that may be a secret.
func assertRefused(t *testing.T, cause string, args ...string) {
	t.Helper()
	r := stitch(args...)
	assert.Equal(t, result{code: exitUsage, err: r.err}, r, cause)
	assert.Contains(t, r.err, cause)
	assert.NotContains(t, r.err, "secret")
	assert.Equal(t, 1, strings.Count(r.err, "\n"), r.err)
}

func TestTimesThatMayBeZero(t *testing.T) {
	upstream := start(t, ssetest.Script{Events: ssetest.Numbered(2)})
	for command, own := range map[string][]string{"proxy": nil, "relay": {"--max-silence=0", "--stop-grace=0"}} {
		server, url, _ := listenWithAdmin(t, append([]string{command, "--to", upstream.URL,
			"--drain=0", "--drain-delay=0", "--idle-timeout=0", "--event-timeout=0", "--max-attempts=0", "--log-level=info"}, own...)...)
		assert.Equal(t, 2, strings.Count(readAll(t, send(t, "POST", url)), "data: "), command)
		awaitLog(t, server, "end=complete")
		assert.Equal(t, exitComplete, server.Stop(syscall.SIGTERM), command)
	}
}
