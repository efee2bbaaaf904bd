package program

import (
	"os/exec"
	"path/filepath"
	"testing"
)

// Python returns the path of the Python that .ci/run installs. The system's would lack the packages.
func Python(t testing.TB) string {
	t.Helper()
	path, err := exec.LookPath(filepath.Join(Root(), ".tools", "python", "bin", "python"))
	if err != nil {
		Missing(t, "Python with the tests' packages", "run .ci/run")
	}
	return path
}
