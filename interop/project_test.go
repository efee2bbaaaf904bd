package interop

import (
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
