package interop

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/program"
)

func goTool(t *testing.T, dir string, args ...string) (string, error) {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = filepath.Join(program.Root(), dir)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestExamples(t *testing.T) {
	for dir, want := range map[string]string{
		"examples/quickstart":         "resuming after id 4\n  got:   \"A stitch in time saves nine\"\n  error: <nil>\n",
		"examples/custom":             "the server saw /jobs/7/progress?after=0\n",
		"examples/partial":            "with Stitch:  {Text:It is safe to delete Partial:true}\n",
		"examples/restart":            `["event 1" "event 2" "event 3" "event 4" "event 5"]`,
		"examples/relay":              "A stitch in time saves nine \n3 connections, 1 run\n",
		"interop/examples/openai":     "A stitch in time saves nine.\nthe server saw POST /v1/responses\nthe server saw GET",
		"interop/examples/middleware": "Bearer token-3, cursor \"1\"\n77 bytes, 3 spans\n",
	} {
		out, err := goTool(t, dir, "run", ".")
		require.NoError(t, err, out)
		assert.Contains(t, out, want)
	}
}

func TestTheTransportBringsNothingElseAlong(t *testing.T) {
	out, err := goTool(t, ".", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./protocol")
	require.NoError(t, err, out)
	assert.ElementsMatch(t, []string{
		"github.com/hashicorp/go-cleanhttp", "github.com/hashicorp/go-retryablehttp", "golang.org/x/time/rate",
		"github.com/stitch/stitch/internal/sse", "github.com/stitch/stitch/transport", "github.com/stitch/stitch/protocol",
	}, strings.Fields(out))
}

// TestTheSimulationCatchesPlantedBugs builds the transport with one fault at a time.
func TestTheSimulationCatchesPlantedBugs(t *testing.T) {
	for name, bug := range map[string]struct{ file, sound, broken string }{
		"the half event is kept":            {"transport/outage.go", "b.held.release()\n\t\tb.reconnect", "b.reconnect"},
		"no replay filter":                  {"transport/reconnect.go", "s.history.resume(len(s.cursor) > 0, s.events)", ""},
		"id-less repeats pass":              {"transport/idless.go", "m.seen |= 1 << i\n\t\treturn repeat", "return fresh"},
		"an id-less event is matched twice": {"transport/idless.go", "m.seen |= 1 << i\n", ""},
		"the window is too short":           {"transport/replay.go", "const window = 257", "const window = 255"},
		"an early close is the end":         {"transport/ending.go", "!closed || e.hasTerminal", "!closed"},
		"half a terminal event ends":        {"internal/sse/tail.go", "case !delimited, object, ", "case !delimited, "},
		"the budget never resets":           {"transport/outage.go", "o.attempts, o.refusal = 0, nil", "o.refusal = nil"},
		"every 200 resets the budget":       {"transport/outage.go", "if lasted ||", "if true ||"},
		"the POST is sent again":            {"transport/resume.go", "req.Method, req.Body, req.GetBody = http.MethodGet, nil, nil", ""},
		"a second BOM passes":               {"transport/stream.go", "kind == sse.BOM && s.begun, ", ""},
		"io.EOF shows in an error":          {"transport/redact.go", "target != io.EOF && ", ""},
		"a redirect's body is leaked":       {"transport/redirect.go", "\t\tdiscard(resp)\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			path, dir := filepath.Join(program.Root(), bug.file), t.TempDir()
			source, err := os.ReadFile(path)
			require.NoError(t, err)
			require.Equal(t, 1, strings.Count(string(source), bug.sound), "the code has changed; plant the bug anew")
			planted, overlay := filepath.Join(dir, "planted.go"), filepath.Join(dir, "overlay.json")
			require.NoError(t, os.WriteFile(planted, []byte(strings.Replace(string(source), bug.sound, bug.broken, 1)), 0o600))
			encoded, _ := json.Marshal(map[string]any{"Replace": map[string]string{path: planted}})
			require.NoError(t, os.WriteFile(overlay, encoded, 0o600))

			out, err := goTool(t, "transport", "test", "-vet=off", "-overlay", overlay, "-run", "^TestSimulation$", ".")
			assert.Error(t, err)
			assert.Contains(t, out, "-sim.seed=")
		})
	}
}

// docsPrelude declares what the snippets in the docs take as given.
const docsPrelude = `package docs

import (
	"context"
	"net/http"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/relay/redisstore"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var (
	ctx        context.Context
	t          *testing.T
	client     *http.Client
	base       http.RoundTripper
	handler    http.Handler
	policy     transport.Policy
	readEvents func(*http.Client, string) ([]string, error)
)
`

func TestTheCodeInTheDocsCompiles(t *testing.T) {
	pages, err := filepath.Glob(filepath.Join(program.Root(), "docs", "*.md"))
	require.NoError(t, err)
	source := docsPrelude
	for _, page := range append(pages, filepath.Join(program.Root(), "README.md")) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, snippet := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllSubmatch(text, -1) {
			source += "func _() {\n" + string(snippet[1]) + "_ = client\n}\n"
		}
	}
	file := filepath.Join(t.TempDir(), "docs.go")
	require.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	out, err := goTool(t, ".", "vet", file)
	assert.NoError(t, err, out)
}
