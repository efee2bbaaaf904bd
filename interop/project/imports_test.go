package project

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

const module = "github.com/stitch/stitch"

func TestTheTransportBringsFewModulesAlong(t *testing.T) {
	modules := strings.Fields(goTool(t, program.Root(), "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", "./transport"))
	slices.Sort(modules)
	assert.ElementsMatch(t, []string{
		module, "github.com/andybalholm/brotli", "github.com/klauspost/compress",
		"github.com/hashicorp/go-cleanhttp", "github.com/hashicorp/go-retryablehttp", "golang.org/x/time",
	}, slices.Compact(modules))
}

// go mod tidy also follows the imports of the tests of each package that a program uses.
func TestNoDatabaseEntersAUsersGoSum(t *testing.T) {
	sumOf := func(packages ...string) string {
		dir, source := t.TempDir(), "package user\n"
		for _, name := range packages {
			source += fmt.Sprintf("import _ %q\n", module+"/"+name)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, "user.go"), []byte(source), 0o600))
		goTool(t, dir, "mod", "init", "user")
		goTool(t, dir, "mod", "edit", "-replace", module+"="+program.Root())
		goTool(t, dir, "mod", "tidy")
		sum, err := os.ReadFile(filepath.Join(dir, "go.sum"))
		require.NoError(t, err)
		return string(sum)
	}
	require.Contains(t, sumOf("relay/pgstore"), "pgx")
	assert.NotRegexp(t, "pgx|go-redis|prometheus", sumOf("transport", "protocol", "feed", "relay", "ssetest"))
}
