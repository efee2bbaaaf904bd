//go:build !unix

package dbtest

import "testing"

// Pause skips the test, since only Unix can freeze a process.
func (r *Redis) Pause(t testing.TB) (resume func()) {
	t.Skip("it needs SIGSTOP")
	return nil
}
