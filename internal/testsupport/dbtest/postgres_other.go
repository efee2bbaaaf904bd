//go:build !unix

package dbtest

import (
	"os/exec"
	"testing"
)

func unprivileged(string, string, ...string) *exec.Cmd { return nil }

// unprivilegedDir skips the test, since PostgreSQL is stopped here by Unix's signals.
func unprivilegedDir(t testing.TB) string {
	t.Skip("it needs Unix")
	return ""
}

func handOver(testing.TB, string) {}
