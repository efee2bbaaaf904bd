package project

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// goTool runs the go command in dir, and returns all that it prints.
func goTool(t *testing.T, dir string, args ...string) string {
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return string(out)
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
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			assert.Contains(t, goTool(t, filepath.Join(program.Root(), dir), "run", "."), want)
		})
	}
}
