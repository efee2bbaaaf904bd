package web

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

// patience is how long a test waits for something that should happen at once.
const patience = time.Minute

// A browser is headless Chromium, behind browser/driver.js.
type browser struct {
	commands *json.Encoder
	replies  *json.Decoder
}

func startBrowser(t *testing.T) *browser {
	install(t)
	// The whole browser takes four times the CPU to open a tab.
	chromium := program.Find(t, "chromium-headless-shell", "apt-get install chromium-headless-shell")
	// It outlives the test's context: at the end of its input it closes Chromium itself.
	driver := exec.CommandContext(context.Background(), findNode(t), "browser/driver.js", chromium)
	driver.Stderr = os.Stderr
	stdin, err := driver.StdinPipe()
	require.NoError(t, err)
	stdout, err := driver.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, driver.Start())
	t.Cleanup(func() {
		stdin.Close()
		assert.NoError(t, driver.Wait())
	})
	return &browser{commands: json.NewEncoder(stdin), replies: json.NewDecoder(stdout)}
}

// A tab is an open page.
type tab struct {
	t       *testing.T
	browser *browser
	number  int
}

// open opens a tab with a user's cookies. When the test ends it closes, and
// must have had no uncaught error.
func (b *browser) open(t *testing.T, user, url string) tab {
	t.Helper()
	opened := tab{t: t, browser: b}
	t.Cleanup(func() { assert.JSONEq(t, "[]", string(opened.do("closeAll"))) })
	require.NoError(t, json.Unmarshal(opened.do("open", user, url), &opened.number))
	return opened
}

func (p tab) do(command string, args ...any) json.RawMessage {
	p.t.Helper()
	require.NoError(p.t, p.browser.commands.Encode(map[string]any{"command": command, "tab": p.number, "args": args}))
	var reply struct {
		Result json.RawMessage
		Error  string
	}
	require.NoError(p.t, p.browser.replies.Decode(&reply))
	require.Empty(p.t, reply.Error, command)
	return reply.Result
}

// text returns the texts of the elements that match, joined by "|".
func (p tab) text(selector string) string {
	p.t.Helper()
	var texts []string
	require.NoError(p.t, json.Unmarshal(p.do("texts", selector), &texts))
	return strings.Join(texts, "|")
}

// result returns that of a command which gives a string.
func (p tab) result(command string, args ...any) (text string) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal(p.do(command, args...), &text))
	return text
}

// await waits until the selector's text is accepted.
func (p tab) await(selector, wanted string, accept func(text, wanted string) bool) {
	p.t.Helper()
	deadline := time.Now().Add(patience)
	for {
		text := p.text(selector)
		if accept(text, wanted) {
			return
		}
		require.False(p.t, time.Now().After(deadline), "%s has %q; wanted %q", selector, text, wanted)
		time.Sleep(20 * time.Millisecond)
	}
}

func (p tab) shows(selector, want string) {
	p.t.Helper()
	p.await(selector, want, func(text, wanted string) bool { return text == wanted })
}

func (p tab) showsPart(selector, want string) {
	p.t.Helper()
	p.await(selector, want, strings.Contains)
}

// receive waits for a channel's next value.
func receive[T any](t *testing.T, from <-chan T, what string) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(patience):
		require.FailNow(t, "waited in vain for "+what)
		panic("unreachable")
	}
}
