package interop

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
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
		"interop/examples/metrics":    "attempts{protocol=mercure,status=429} 1\nattempts{protocol=mercure,status=503} 2\nreconnects{} 1\n",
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
	const own = "github.com/stitch/stitch/"
	assert.ElementsMatch(t, []string{
		"github.com/hashicorp/go-cleanhttp", "github.com/hashicorp/go-retryablehttp", "golang.org/x/time/rate",
		own + "internal/buffer", own + "internal/ends", own + "internal/failure", own + "internal/origin", own + "internal/replay",
		own + "internal/record", own + "internal/request", own + "internal/sse", own + "internal/wire", own + "transport", own + "protocol",
	}, strings.Fields(out))
}

// TestTheSimulationCatchesPlantedBugs builds the transport with one fault at a time.
func TestTheSimulationCatchesPlantedBugs(t *testing.T) {
	for name, bug := range map[string]struct{ file, sound, broken string }{
		"the half event is kept":            {"transport/body.go", "b.framer.discard()\n\tb.route.commit", "b.route.commit"},
		"no replay filter":                  {"transport/body.go", "b.progress.resumed(fromStart)", "_ = fromStart"},
		"id-less repeats pass":              {"internal/replay/idless.go", "m.seen |= 1 << i\n\t\treturn Duplicate", "return New"},
		"an id-less event is matched twice": {"internal/replay/idless.go", "m.seen |= 1 << i\n", ""},
		"the window is too short":           {"internal/replay/history.go", "const window = 257", "const window = 255"},
		"an early close is the end":         {"transport/ending.go", "!e.closed() || e.needsEndMark", "!e.closed()"},
		"half a terminal event ends":        {"internal/sse/tail.go", "case !delimited, object, ", "case !delimited, "},
		"the budget never resets":           {"transport/retrier.go", "\tr.attempts = 0\n", ""},
		"every 200 resets the budget":       {"transport/recovery.go", "return lasted(d, s) ||", "return true ||"},
		"the POST is sent again":            {"internal/request/request.go", "\treq.Method = http.MethodGet\n", ""},
		"a second BOM passes":               {"transport/framer.go", "b.Kind == sse.BOM && f.begun, ", ""},
		"io.EOF shows in an error":          {"transport/redact.go", "target != io.EOF && ", ""},
		"a redirect's body is leaked":       {"transport/dialer.go", "\t\tdiscard(resp)\n", ""},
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
