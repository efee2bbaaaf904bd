// Package release builds the stitch command, from this checkout or from the
// released commit, and runs it as a relay.
package release

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// Commit is the release that may share a database with the checkout, during a rolling upgrade.
const Commit = "5c53ce8"

// A Command is the path of a built program.
type Command string

// Current builds the checkout.
func Current(t testing.TB) Command {
	t.Helper()
	return Build(t, program.Root(), "./cmd/stitch")
}

// Released builds Commit.
func Released(t testing.TB) Command {
	t.Helper()
	return At(t, Commit)
}

// At builds a commit, from the repository's history.
func At(t testing.TB, commit string) Command {
	t.Helper()
	archive, err := exec.CommandContext(t.Context(), "git", "-C", program.Root(), "archive", commit).Output() //nolint:gosec // the path is the checkout's
	if err != nil {
		program.Missing(t, "commit "+commit, "git fetch --unshallow")
	}
	unpack := exec.CommandContext(t.Context(), "tar", "x")
	unpack.Dir = t.TempDir()
	unpack.Stdin = bytes.NewReader(archive)
	require.NoError(t, unpack.Run())
	return Build(t, unpack.Dir, "./cmd/stitch")
}

// Build builds a package, from dir.
func Build(t testing.TB, dir, pkg string) Command {
	t.Helper()
	path := filepath.Join(t.TempDir(), "stitch")
	cmd := exec.CommandContext(t.Context(), "go", "build", "-C", dir, "-buildvcs=false", "-ldflags=-s", "-o", path, pkg) //nolint:gosec // the paths are the test's
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, string(out))
	return Command(path)
}

// Relay returns the command line of a relay that listens on addr.
func (c Command) Relay(addr, upstream string, flags ...string) *exec.Cmd {
	return exec.Command(string(c), append([]string{"relay", "--listen", addr, "--to", upstream}, flags...)...) //nolint:gosec // its caller ends it
}
