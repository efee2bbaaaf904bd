package web

import (
	"encoding/json"
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

const installedClient = "node_modules/stitch-fetch/dist/index.js"

var installing sync.Once

// TestMain runs more tests at once than there are cores, since most wait for a model or for an outage to end.
func TestMain(m *testing.M) {
	flag.Set("test.parallel", "4")
	m.Run()
}

// install puts the client, built from its source, where the scripts here import it from.
func install(t *testing.T) {
	t.Helper()
	if _, err := os.Stat("node_modules/esbuild"); err != nil {
		program.Missing(t, "node_modules", "run npm ci in interop/web")
	}
	findNode(t)
	installing.Do(func() {
		source := filepath.Join(program.Root(), "js")
		esbuild(t, filepath.Join(source, "src", "index.ts"), filepath.Join(source, "src", "ai-sdk.ts"),
			"--external:ai", "--outdir="+filepath.Dir(installedClient))
		manifest, err := os.ReadFile(filepath.Join(source, "package.json"))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile("node_modules/stitch-fetch/package.json", manifest, 0o600))
	})
}

func esbuild(t *testing.T, args ...string) {
	t.Helper()
	args = append([]string{"--bundle", "--format=esm", "--jsx=automatic"}, args...)
	out, err := exec.CommandContext(t.Context(), "node_modules/.bin/esbuild", args...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func findNode(t *testing.T) string {
	t.Helper()
	return program.Find(t, "node", "install Node.js 22")
}

// node returns a command that runs a script of this folder's.
func node(t *testing.T, script string) *exec.Cmd {
	t.Helper()
	install(t)
	return exec.CommandContext(t.Context(), findNode(t), script)
}

// build returns a function that runs a Go program in dir, until the test ends. It must listen on addr.
func build(t *testing.T, pkg, dir, addr string, args ...string) (start func() *program.Server) {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "program")
	out, err := exec.CommandContext(t.Context(), "go", "build", "-ldflags=-s", "-o", binary, pkg).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return func() *program.Server {
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "ADDR="+addr)
		return program.Serve(t, addr, cmd)
	}
}

// proxyTo passes requests on to a server, and its broken connections back.
func proxyTo(addr string) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: addr})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return proxy
}

// listen serves a handler until the test ends, and returns its address.
func listen(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// exchange gives a command its input as JSON, and decodes its output.
func exchange[Output any](t *testing.T, cmd *exec.Cmd, input any) Output {
	t.Helper()
	encoded, err := json.Marshal(input)
	require.NoError(t, err)
	var stderr strings.Builder
	cmd.Stdin = strings.NewReader(string(encoded))
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	var output Output
	require.NoError(t, json.Unmarshal(stdout, &output), "%s", stdout)
	return output
}

// buildPage returns a new folder whose public/ has a guide's HTML, and a script bundled as its page.js.
func buildPage(t *testing.T, guide, script string, flags ...string) string {
	t.Helper()
	install(t)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(dir, "public"), os.DirFS(filepath.Join(guide, "public"))))
	esbuild(t, append(flags, script, "--outfile="+filepath.Join(dir, "public", "page.js"))...)
	return dir
}
