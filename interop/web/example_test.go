package web

import (
	"flag"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/internal/program"
)

var screenshot = flag.String("screenshot", "", "save the chat example's picture in this file, as for docs/guides/chat.png")

// TestTheChatExample uses the page by keyboard alone.
func TestTheChatExample(t *testing.T) {
	t.Parallel() // it mostly waits for its model
	browser := startBrowser(t)
	addr := program.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	server := start(t, "github.com/stitch/stitch/examples/chat", t.TempDir(), addr, "-port", port)
	url := "http://" + addr

	page := browser.open(t, "ada", url)
	assert.Equal(t, "Open "+url+"\n", server.Log())
	const lastAnswer = "article:last-child .answer"
	ask := func(prompt, awaited string) {
		page.shows("#status", "Ready")
		page.do("type", prompt)
		page.do("press", "Enter")
		page.showsPart(lastAnswer, "You wrote “"+prompt+"”."+awaited)
	}

	ask("Hello", " I am")
	page.do("press", "Escape")
	page.shows(".note", "Stopped")
	stopped := page.text(".answer")
	assert.NotContains(t, stopped, "saves nine")

	const markup = "Is <b>this</b> safe?"
	ask(markup, " I am a made-up model, so I have only one answer, but I give it slowly")
	page.do("record", "#status")
	for _, key := range []string{"Tab", "Tab", "Enter"} { // past Stop, to "Cut the connection"
		page.do("press", key)
	}
	if *screenshot != "" {
		page.shows("#status", "Reconnecting…")
		page.do("screenshot", *screenshot)
	}
	page.shows("#status", "Ready")
	assert.JSONEq(t, `["Reconnecting…", "Streaming", "Ready"]`, string(page.do("recorded")))
	whole := page.text(lastAnswer)
	assert.True(t, strings.HasSuffix(whole, "saves nine."), whole)
	assert.Empty(t, page.text("main b"))

	// The focus is back in the field, although it was on a button that is disabled.
	ask("Again", "")
	page.do("reload")
	second := browser.open(t, "ada", url)
	stranger := browser.open(t, "bob", url)
	stranger.shows("#status", "Ready")
	assert.Empty(t, stranger.text("article"))
	for _, tab := range []tab{page, second} {
		tab.shows("#status", "Ready")
		assert.Equal(t, stopped+"|"+whole+"|"+strings.Replace(whole, markup, "Again", 1), tab.text(".answer"))
		assert.Equal(t, "Stopped||", tab.text(".note"))
		assert.Empty(t, tab.text("#error"))
	}
}
