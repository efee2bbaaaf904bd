//go:build unix

package feed_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/testsupport/killtest"
)

func TestAKilledReaderSkipsNothing(t *testing.T) {
	dir := t.TempDir()
	result := killtest.Run(t, 600, 20, func(url string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Dir, cmd.Env = dir, append(os.Environ(), readerVariable+"="+url)
		return cmd
	})
	assert.Zero(t, result.Skipped)
	assert.Positive(t, result.Resumes)
}
