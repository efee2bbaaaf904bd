//go:build linux && !race

package soak

import (
	"os"
	"os/exec"
	"testing"
)

// TestMain lets the test binary be the processes that the tests kill or cap.
func TestMain(m *testing.M) {
	switch os.Getenv("SOAK_ROLE") {
	case "server":
		serve(os.Args[1])
	case "victim":
		readUnderCap(os.Args[1], os.Args[2])
	default:
		m.Run()
	}
}

func as(role string, args ...string) *exec.Cmd {
	cmd := exec.Command(os.Args[0], args...)
	cmd.Env = append(os.Environ(), "SOAK_ROLE="+role)
	return cmd
}
