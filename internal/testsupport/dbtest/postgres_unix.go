//go:build unix

package dbtest

import (
	"cmp"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// nobody is the user and group of PostgreSQL and PgBouncer if the tests run as root, which both refuse to be.
const nobody = 65534

// unprivileged returns a command that runs in dir, and not as root.
func unprivileged(dir, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...) //nolint:gosec // its caller ends it
	cmd.Dir = dir
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	return cmd
}

// unprivilegedDir returns a directory for such a command, which could not enter the parent of t.TempDir.
func unprivilegedDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "stitch-postgres")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // at worst a temporary directory stays
	handOver(t, dir)
	return dir
}

// handOver gives a directory, and all in it, to the user of such a command.
func handOver(t testing.TB, dir string) {
	t.Helper()
	if os.Geteuid() == 0 {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
			return cmp.Or(err, os.Lchown(path, nobody, nobody)) //nolint:gosec // the test has just made it
		}))
	}
}
