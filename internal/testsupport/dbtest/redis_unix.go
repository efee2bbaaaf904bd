//go:build unix

package dbtest

import (
	"syscall"
	"testing"
)

// Pause freezes the server with its connections open, until resume is called.
func (r *Redis) Pause(t testing.TB) (resume func()) {
	t.Helper()
	server := r.Server
	server.Signal(syscall.SIGSTOP)
	return func() { server.Signal(syscall.SIGCONT) }
}
