package web

import (
	"fmt"
	"io/fs"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// countTo returns the answer of the guide's servers.
func countTo(last int) string {
	var text strings.Builder
	for n := range last {
		fmt.Fprint(&text, n+1, " ")
	}
	return text.String()
}

// The guide must be enough in an empty directory, so it quotes every file, whole.
func TestTheGuideQuotesItsFiles(t *testing.T) {
	guide, err := os.ReadFile(filepath.Join(program.Root(), "docs", "guides", "chat.md"))
	require.NoError(t, err)
	quoted := map[string]bool{}
	for _, block := range regexp.MustCompile("(?s)```(?:go|jsx?|html)\n(.*?)```").FindAllSubmatch(guide, -1) {
		quoted[string(block[1])] = true
	}

	files := map[string]bool{}
	require.NoError(t, filepath.WalkDir("guide", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(path)
		packageComment := regexp.MustCompile(`\A// .*\npackage`)
		files[packageComment.ReplaceAllString(string(text), "package")] = true
		return err
	}))
	assert.Equal(t, files, quoted)
}

func TestTheGuidesPlainPageAndSDK(t *testing.T) {
	t.Parallel() // it mostly waits for its model
	browser := startBrowser(t)
	addr := program.FreeAddr(t)
	server := build(t, "./guide/plain", buildPage(t, "guide/plain", "guide/plain/page.js"), addr)()
	proxy := httptest.NewServer(proxyTo(addr))
	t.Cleanup(proxy.Close)

	// The SDK reads its answer meanwhile.
	var out strings.Builder
	script := node(t, "guide/plain/ask.mjs")
	script.Env = append(os.Environ(), "ADDR="+addr)
	script.Stdout, script.Stderr = &out, &out
	require.NoError(t, script.Start())

	page := browser.open(t, "ada", proxy.URL)
	page.do("click", "#ask")
	page.showsPart("#answer", countTo(2))
	proxy.CloseClientConnections()
	page.shows("#ask:enabled", "Ask")
	assert.Equal(t, countTo(80), page.text("#answer"))
	assert.Empty(t, server.Log())

	page.do("click", "#ask")
	page.showsPart("#answer", countTo(1))
	page.do("click", "#stop")
	page.showsPart("#answer", "[Stopped]")
	assert.Eventually(t, func() bool { return strings.Contains(server.Log(), "the answer was cancelled") }, patience, 5*time.Millisecond)

	assert.NoError(t, script.Wait())
	assert.Equal(t, countTo(80), out.String())
}

func TestTheGuidesUseChat(t *testing.T) {
	t.Parallel() // it mostly waits for its model
	browser := startBrowser(t)
	addr := program.FreeAddr(t)
	build(t, "./guide/usechat", buildPage(t, "guide/usechat", "guide/usechat/page.jsx"), addr)()

	page := browser.open(t, "ada", "http://"+addr)
	page.ask("Q")
	page.showsPart(messages, "Q|"+countTo(2))
	page.do("reload")
	page.settles("Q|" + countTo(80))

	page.ask("R")
	page.showsPart(messages, "R|"+countTo(1))
	page.do("click", stopButton)
	page.shows(status, "ready")
	stopped := page.text(messages)
	assert.NotContains(t, stopped, "R|"+countTo(80))
	page.do("reload")
	page.settles(stopped)
}
