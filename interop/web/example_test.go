package web

import (
	"flag"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

var screenshot = flag.String("screenshot", "", "save the chat example's picture in this file, as for docs/guides/chat.png")

const lastAnswer = "article:last-child .answer"

func buildExample(t *testing.T, pace string) (start func() *program.Server, addr string) {
	addr = program.FreeAddr(t)
	_, port, _ := net.SplitHostPort(addr)
	return build(t, "github.com/stitch/stitch/examples/chat", t.TempDir(), addr, "-port", port, "-pace", pace), addr
}

// TestTheChatExample uses the page by keyboard alone.
func TestTheChatExample(t *testing.T) {
	t.Parallel() // it mostly waits for its model
	browser := startBrowser(t)
	start, addr := buildExample(t, "120ms")
	server := start()
	url := "http://" + addr

	page := browser.open(t, "ada", url)
	assert.Equal(t, "Open "+url+"\n", server.Log())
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

// padding follows each question. The model repeats it, so that no answer ends before it is stopped.
var padding = strings.Repeat(" la", 1000)

func (p tab) send(prompt string) {
	p.t.Helper()
	p.shows("#status", "Ready")
	p.do("fill", "#prompt", prompt+padding)
	p.do("press", "Enter")
}

// stopAnswer presses Stop in the first tab, and checks that all end with one conversation.
func stopAnswer(t *testing.T, prompts string, tabs ...tab) {
	t.Helper()
	tabs[0].do("click", "#stop")
	for _, tab := range tabs {
		tab.shows("article:last-child .note", "Stopped")
		tab.shows("#status", "Ready")
		assert.Equal(t, prompts, strings.ReplaceAll(tab.text(".prompt"), padding, ""))
		assert.Equal(t, tabs[0].text(".answer"), tab.text(".answer"))
	}
}

func TestTheChatExampleUnderStrain(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	start, addr := buildExample(t, "100ms")
	start()
	var questions gate
	var failures atomic.Int32 // that the API is yet to give
	var dropsQuestion atomic.Bool
	var stops atomic.Int32 // that have been answered
	example := proxyTo(addr)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/api/answer" && r.Method == http.MethodPost {
			questions.pass(t.Context())
			if dropsQuestion.Swap(false) {
				w = cutAtHeaders{w}
			}
		}
		if strings.HasPrefix(r.URL.Path, "/api/") && failures.Add(-1) >= 0 {
			http.Error(w, "Out of thread", http.StatusInternalServerError)
			return
		}
		example.ServeHTTP(w, r)
		if r.Method == http.MethodDelete {
			stops.Add(1)
		}
	}))
	t.Cleanup(site.Close)
	awaitQuestions := func(t *testing.T, n int32) {
		require.Eventually(t, func() bool { return questions.waiting.Load() == n }, patience, 5*time.Millisecond)
	}

	t.Run("two tabs have one conversation", func(t *testing.T) {
		first, second := browser.open(t, "ada", site.URL), browser.open(t, "ada", site.URL)
		second.shows("#status", "Ready")
		first.send("One")
		second.showsPart(lastAnswer, "You")
		stopAnswer(t, "One", second, first)

		arrive := questions.shut()
		first.send("Two")
		second.send("Two")
		awaitQuestions(t, 2)
		arrive()
		require.Eventually(t, func() bool { return first.text("#error")+second.text("#error") != "" }, patience, 20*time.Millisecond)
		assert.Equal(t, "An answer is still running. Send your message once it has ended.", first.text("#error")+second.text("#error"))
		assert.Equal(t, "Two"+padding, first.result("value", "#prompt")+second.result("value", "#prompt"), "the refused text is kept")
		stopAnswer(t, "One|Two", first, second)
		assert.Empty(t, first.text("#error")+second.text("#error"), "no answer is running now")
		answers := first.text(".answer")
		first.do("reload")
		first.shows(".answer", answers)
	})

	t.Run("an error goes when the server is back", func(t *testing.T) {
		first := browser.open(t, "ada", site.URL)
		first.shows("#status", "Ready")
		failures.Store(1 << 20)
		second := browser.open(t, "ada", site.URL)
		second.shows("#error", "The server cannot be reached.")
		failures.Store(0)
		second.shows("#status", "Ready")
		assert.Empty(t, second.text("#error"))

		failures.Store(1)
		first.send("One")
		first.shows("#error", "Your message could not be sent. Try again.")
		first.shows("#status", "Ready")
		first.do("press", "Enter")
		second.showsPart(lastAnswer, "You")
		stopAnswer(t, "One", first, second)
		assert.Empty(t, first.text("#error")+second.text("#error"))
	})

	t.Run("a drop just after Send, and one failed request at a reload", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		dropsQuestion.Store(true)
		page.send("One")
		page.showsPart(lastAnswer, "You")
		assert.Empty(t, page.text("#error"))
		failures.Store(1)
		page.do("reload")
		page.showsPart(lastAnswer, "You")
		assert.Empty(t, page.text("#error"))
		stopAnswer(t, "One", page)
	})

	t.Run("Stop while offline", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		page.send("One")
		page.showsPart(lastAnswer, "You")
		page.do("offline", true)
		page.do("click", "#stop")
		page.shows("#error", "The answer has not been stopped yet. Still trying…")
		page.do("offline", false)
		page.shows(".note", "Stopped")
		page.shows("#error", "")
	})

	t.Run("the tab that reads is suspended", func(t *testing.T) {
		reading, waiting := browser.open(t, "ada", site.URL), browser.open(t, "ada", site.URL)
		reading.send("One")
		waiting.showsPart(lastAnswer, "One la ")
		reading.do("suspend")
		waiting.showsPart(lastAnswer, waiting.text(lastAnswer)+strings.Repeat("la ", 10))
		stopAnswer(t, "One", waiting)
	})

	t.Run("Esc in an input method stops nothing", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		page.send("One")
		page.showsPart(lastAnswer, "You")
		assert.Equal(t, "false true", page.result("evaluate", pressEscapeTwice))
		page.shows(".note", "Stopped")
	})

	t.Run("Stop works with seven tabs, and when the first has been closed", func(t *testing.T) {
		asking := browser.open(t, "ada", site.URL)
		asking.send("One")
		var tabs []tab
		for range 6 {
			tabs = append([]tab{browser.open(t, "ada", site.URL)}, tabs...)
			tabs[0].showsPart(lastAnswer, "You")
		}
		asking.do("close")
		tabs[5].do("close")
		stopAnswer(t, "One", tabs[:5]...)
	})

	t.Run("Stop before the question has arrived", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		arrive := questions.shut()
		page.send("One")
		awaitQuestions(t, 1)
		page.do("type", "And another")
		before := stops.Load()
		page.do("press", "Escape")
		require.Eventually(t, func() bool { return stops.Load() > before }, patience, 5*time.Millisecond)
		arrive()
		page.shows("#error", "Your message was stopped before it was answered.")
		page.shows("#status", "Ready")
		assert.Empty(t, page.text("article"))
		assert.Equal(t, "One"+padding+" And another", page.result("value", "#prompt"))
	})

	t.Run("eight quick cuts", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		page.send("One")
		page.showsPart(lastAnswer, "You")
		longest, err := time.ParseDuration(page.result("evaluate", cutEightTimes))
		require.NoError(t, err)
		t.Log("the longest wait:", longest)
		assert.Positive(t, longest)
		assert.Less(t, longest, 6*time.Second)
		stopAnswer(t, "One", page)
	})

	t.Run("a long question is taken whole, or refused in words", func(t *testing.T) {
		page := browser.open(t, "ada", site.URL)
		long := strings.Repeat("縫", 8000-len(padding))
		page.send(long)
		stopAnswer(t, long, page)
		page.send(long + "!")
		page.shows("#error", "That message is too long. The limit is 8000 characters.")
		assert.Equal(t, long+"!"+padding, page.result("value", "#prompt"))
	})
}

// cutAtHeaders turns a response into a gateway's failure, once the server has begun it.
type cutAtHeaders struct{ http.ResponseWriter }

func (w cutAtHeaders) WriteHeader(int) {
	clear(w.Header())
	w.ResponseWriter.WriteHeader(http.StatusBadGateway)
}

func (cutAtHeaders) Write([]byte) (int, error) { return 0, net.ErrClosed }

func TestTheChatExampleThroughARestart(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	start, addr := buildExample(t, "50ms")
	server := start()
	var tabs []tab
	for range 3 {
		tabs = append(tabs, browser.open(t, "ada", "http://"+addr))
	}
	tabs[0].send("One")
	tabs[0].showsPart(lastAnswer, "You")
	stopAnswer(t, "One", tabs...)

	tabs[1].send("Two")
	for _, tab := range tabs {
		tab.showsPart(lastAnswer, "You wrote “Two")
	}
	server.Stop(os.Kill)
	start()
	const cutShort = "This answer was cut short. Ask again."
	for _, tab := range tabs {
		tab.shows(".note", "Stopped|"+cutShort)
		tab.shows("#status", "Ready")
		assert.Empty(t, tab.text("#error"))
	}

	tabs[2].send("Three")
	tabs[2].showsPart(lastAnswer, "You wrote “Three")
	stopAnswer(t, "One|Two|Three", tabs[2], tabs[0], tabs[1])
	for _, tab := range tabs {
		assert.Equal(t, "Stopped|"+cutShort+"|Stopped", tab.text(".note"))
	}
}

// pressEscapeTwice does so in an input method and outside it, and returns whether each pressed Stop.
const pressEscapeTwice = `[true, false].map((isComposing) => {
	let pressed = false;
	document.getElementById("stop").onclick = () => (pressed = true);
	document.getElementById("prompt").dispatchEvent(new KeyboardEvent("keydown", { key: "Escape", bubbles: true, isComposing }));
	return pressed;
}).join(" ")`

// cutEightTimes returns the longest time for which the page then said that it was reconnecting.
const cutEightTimes = `(async () => {
	const status = document.getElementById("status");
	let longest = 0, since = performance.now();
	for (let tick = 0; tick < 80 || status.dataset.state === "reconnecting"; tick++) {
		if (tick < 80 && tick % 10 === 0) document.getElementById("cut").click();
		await new Promise((resolve) => setTimeout(resolve, 30));
		if (status.dataset.state === "reconnecting") longest = Math.max(longest, performance.now() - since);
		else since = performance.now();
	}
	return Math.round(longest) + "ms";
})()`
