//go:build unix

package program

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// Pause freezes the server with its connections open, until resume is called.
func (r *Redis) Pause(t testing.TB) (resume func()) {
	t.Helper()
	process := r.cmd.Process
	require.NoError(t, process.Signal(syscall.SIGSTOP))
	return func() { _ = process.Signal(syscall.SIGCONT) } // fails only if it has exited
}
