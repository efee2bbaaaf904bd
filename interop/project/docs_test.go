package project

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// projectFiles returns the text of the project's files that have this extension, by path.
func projectFiles(t *testing.T, extension string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(program.Root(), func(path string, d fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case d.IsDir() && slices.Contains([]string{".git", ".tools", "node_modules", "testdata"}, d.Name()):
			return fs.SkipDir
		case filepath.Ext(path) != extension:
			return nil
		}
		text, err := os.ReadFile(path)
		files[path] = string(text)
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// unindented puts each line that is not blank between line ends, with single spaces.
func unindented(code string) string {
	out := "\n"
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			out += strings.Join(words, " ") + "\n"
		}
	}
	return out
}

// The docs quote Examples and example programs, which are compiled and run.
func TestTheCodeInTheDocsCompiles(t *testing.T) {
	var sources []string
	for _, source := range projectFiles(t, ".go") {
		sources = append(sources, unindented(source))
	}
	for page, text := range projectFiles(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			quote := unindented(block[1])
			found := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, quote) })
			assert.True(t, found, "no Go file has this code from %s:\n%s", page, block[1])
		}
	}
}

func TestTheLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := projectFiles(t, ".md")
	for page, text := range pages {
		pages[page] = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(text, "")
	}
	anchors := func(text string) (all []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
			words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
			all = append(all, strings.ReplaceAll(words, " ", "-"))
		}
		return all
	}
	for page, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, "%s: %s", page, link[0])
			if link[2] != "" {
				assert.Contains(t, anchors(pages[target]), link[2], "%s: %s", page, link[0])
			}
		}
	}
}
