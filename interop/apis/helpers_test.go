package apis

import (
	"bytes"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func plain(t *testing.T) *http.Client {
	client := &http.Client{Transport: new(http.Transport), Timeout: time.Minute}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// stitched has the README's policy, but for its waits.
func stitched(t *testing.T) *http.Client {
	return transport.Wrap(plain(t), transport.Policy{Delay: time.Millisecond, MaxBackoff: 20 * time.Millisecond, MaxWait: 20 * time.Millisecond})
}

// A site is a server behind a default nginx, which turns a destroyed socket into a clean end.
type site struct {
	url    string // nginx's
	server *ssetest.Server

	mu   sync.Mutex
	last string
}

func newSite(t *testing.T, handler http.Handler) *site {
	s := new(site)
	s.server = ssetest.NewServer(ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler.ServeHTTP(&dyingWriter{w, s}, r)
	})})
	t.Cleanup(s.server.Close)
	s.url = "http://" + program.DefaultNginx(t, strings.TrimPrefix(s.server.URL, "http://"))
	return s
}

// dieAfter makes the server destroy its socket, once, at the end of the next event that holds text.
func (s *site) dieAfter(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = text
}

func (s *site) count(method, pathSuffix string) (n int) {
	for _, r := range s.server.Requests() {
		if r.Method == method && strings.HasSuffix(r.URL.Path, pathSuffix) {
			n++
		}
	}
	return n
}

// cutAt returns where in p the server dies, or -1.
func (s *site) cutAt(p []byte) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := bytes.Index(p, []byte(s.last))
	if s.last == "" || at < 0 {
		return -1
	}
	s.last = ""
	if end := bytes.Index(p[at:], []byte("\n\n")); end >= 0 {
		return at + end + 2
	}
	return len(p)
}

type dyingWriter struct {
	http.ResponseWriter
	site *site
}

func (w *dyingWriter) Write(p []byte) (int, error) {
	at := w.site.cutAt(p)
	if at < 0 {
		return w.ResponseWriter.Write(p)
	}
	w.ResponseWriter.Write(p[:at])
	w.Flush()
	panic(http.ErrAbortHandler)
}

func (w *dyingWriter) Flush() { http.NewResponseController(w.ResponseWriter).Flush() }

// streaming answers every request with these events.
func streaming(events ...string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for _, e := range events {
			io.WriteString(w, e)
		}
	})
}

func data(text string) string { return "data: " + text + "\n\n" }

func event(kind, text string) string { return "event: " + kind + "\n" + data(text) }

// startNode runs a server of testdata/node, which takes its port and a directory, and returns its address.
func startNode(t *testing.T, script string) string {
	addr := program.FreeAddr(t)
	_, port, _ := strings.Cut(addr, ":")
	cmd := exec.Command(program.Find(t, "node", "install Node.js 22, from conda-forge for one"), script, port, t.TempDir())
	cmd.Dir = filepath.Join(program.Root(), "interop", "testdata", "node")
	cmd.Env = []string{} // keeps a developer's LangSmith tracing off
	if _, err := os.Stat(filepath.Join(cmd.Dir, "node_modules", "@langchain")); err != nil {
		program.Missing(t, "node_modules", "run npm ci in interop/testdata/node")
	}
	program.Serve(t, addr, cmd)
	return addr
}

// forwardTo lets a site break the link to a server in another process.
func forwardTo(addr string) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: addr}) },
		ErrorLog: log.New(io.Discard, "", 0),
	}
}

// post sends JSON, and reads the answer to its end.
func post(t *testing.T, client *http.Client, url, body string, header http.Header) (*http.Response, string, error) {
	req, err := http.NewRequestWithContext(t.Context(), "POST", url, strings.NewReader(body))
	require.NoError(t, err)
	if header != nil {
		req.Header = header.Clone()
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Accept", "application/json, text/event-stream")
	resp, err := client.Do(req)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.Less(t, resp.StatusCode, 300, string(text))
	return resp, string(text), err
}
