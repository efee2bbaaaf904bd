package project

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// largestCircle is how many files a reader may have to keep in mind to understand one of them.
const largestCircle = 8

// A fileGraph says which files each file of a package uses.
type fileGraph map[string]map[string]bool

func graphOf(t *testing.T, paths []string, imports types.Importer) fileGraph {
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		file, err := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		files = append(files, file)
	}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	pkg, err := (&types.Config{Importer: imports}).Check("checked", positions, files, info)
	require.NoError(t, err)

	graph := fileGraph{}
	for use, declared := range info.Uses {
		if declared.Pkg() != pkg {
			continue
		}
		from := filepath.Base(positions.File(use.Pos()).Name())
		if graph[from] == nil {
			graph[from] = map[string]bool{}
		}
		graph[from][filepath.Base(positions.File(declared.Pos()).Name())] = true
	}
	return graph
}

// reach adds to seen all that a file uses, by any number of steps.
func (g fileGraph) reach(file string, seen map[string]bool) map[string]bool {
	for used := range g[file] {
		if !seen[used] {
			seen[used] = true
			g.reach(used, seen)
		}
	}
	return seen
}

// circle returns the largest set of files of which each reaches all the others.
func (g fileGraph) circle() (largest []string) {
	for file := range g {
		circle := slices.DeleteFunc(slices.Sorted(maps.Keys(g.reach(file, map[string]bool{}))), func(other string) bool {
			return !g.reach(other, map[string]bool{})[file]
		})
		if len(circle) > len(largest) {
			largest = circle
		}
	}
	return largest
}

func TestACircleIsFound(t *testing.T) {
	var paths []string
	for name, source := range map[string]string{
		"a.go": "type a struct{}; func (a) run() { b() }", "b.go": "func b() { a{}.stop() }", "c.go": "func (a) stop() {}", "d.go": "var _ a",
	} {
		paths = append(paths, filepath.Join(t.TempDir(), name))
		require.NoError(t, os.WriteFile(paths[len(paths)-1], []byte("package p; "+source), 0o600))
	}
	assert.Equal(t, []string{"a.go", "b.go", "c.go"}, graphOf(t, paths, nil).circle())
}

func TestFewFilesUseEachOtherInACircle(t *testing.T) {
	const format = "{{.ImportPath}}\t{{.Export}}{{range .GoFiles}}\t{{$.Dir}}/{{.}}{{end}}"
	exports, sources := map[string]string{}, map[string][]string{}
	for line := range strings.Lines(goTool(t, program.Root(), "list", "-export", "-deps", "-f", format, "./...")) {
		fields := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
		if len(fields) > 1 { // not a notice of a download
			exports[fields[0]], sources[fields[0]] = fields[1], fields[2:]
		}
	}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	require.NotEmpty(t, sources[module+"/transport"])
	for path, files := range sources {
		if strings.HasPrefix(path, module) && len(files) > largestCircle {
			circle := graphOf(t, files, imports).circle()
			assert.LessOrEqual(t, len(circle), largestCircle, "%s: %v", path, circle)
		}
	}
}
