package web

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/dbtest"
	"github.com/stitch/stitch/relay"
)

// These select the parts of browser/app.jsx, and of the guide's page.
const (
	messages      = "form p"
	status        = "output"
	sendButton    = "button:text('Send')"
	stopButton    = "button:text('Stop')"
	againButton   = "button:text('Again')"
	approveButton = "button:text('Approve')"
)

// A scene is one test of the React page, and the tab that it starts with.
type scene struct {
	*chatApp
	browser *browser
	url     string
	tab     tab
}

func (p tab) ask(question string) {
	p.t.Helper()
	p.shows(sendButton+":enabled", "Send")
	p.do("fill", "input", question)
	p.do("click", sendButton)
}

// settles waits until the page is idle, with exactly these messages.
func (p tab) settles(want string) {
	p.t.Helper()
	p.shows(messages, want)
	p.shows(status, "ready")
	p.shows(sendButton+":enabled", "Send")
	require.Equal(p.t, want, p.text(messages))
}

func (s scene) ask(question string) *turn {
	s.t.Helper()
	s.tab.ask(question)
	return receive(s.t, s.turns, "a turn")
}

// midAnswer starts a turn, and returns once the page shows its first word.
func (s scene) midAnswer() *turn {
	s.t.Helper()
	turn := s.ask("Q")
	turn.say("né ")
	s.tab.shows(messages, "Q|né ")
	return turn
}

// finish ends a turn that midAnswer began, and checks that each tab has all of it, once.
func (s scene) finish(turn *turn, tabs ...tab) {
	s.t.Helper()
	turn.say("né ")
	turn.finish("🧵")
	for _, tab := range tabs {
		tab.settles("Q|" + wholeText)
	}
	require.NoError(s.t, receive(s.t, s.ended, "the turn's end"))
}

// secondTab opens the same user's chat, and waits until it follows the turn that midAnswer began.
func (s scene) secondTab() tab {
	s.t.Helper()
	second := s.browser.open(s.t, "ada", s.url)
	second.shows(messages, "Q|né ")
	return second
}

// stop presses Stop in the first of the tabs, and checks that all end cleanly.
func (s scene) stop(want string, tabs ...tab) {
	s.t.Helper()
	tabs[0].do("click", stopButton)
	require.ErrorIs(s.t, receive(s.t, s.ended, "the turn's end"), relay.ErrStopped)
	for _, tab := range tabs {
		tab.settles(want)
	}
}

func (s scene) leaveAndReturn(want string) {
	s.t.Helper()
	s.tab.do("click", "#route")
	s.tab.shows("h1", "Elsewhere")
	s.until("the page disconnects", func() bool { return s.runner.Stats().Readers+s.other.Stats().Readers == 0 })
	s.tab.do("click", "#route")
	s.tab.shows(messages, want)
}

func (s scene) until(what string, condition func() bool) {
	s.t.Helper()
	require.Eventually(s.t, condition, patience, 5*time.Millisecond, what)
}

func TestUseChat(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	redis := dbtest.StartRedis(t)
	page := http.FileServer(http.Dir(buildPage(t, "guide/usechat", "browser/app.jsx") + "/public"))
	run := func(name string, address func(*chatApp) string, play func(*testing.T, scene)) {
		t.Run(name, func(t *testing.T) {
			app := startChatApp(t, redis, page, 0)
			play(t, scene{chatApp: app, browser: browser, url: address(app), tab: browser.open(t, "ada", address(app))})
		})
	}
	sameOrigin := func(a *chatApp) string { return a.site.URL }
	crossOrigin := func(a *chatApp) string { return a.otherSite.URL + "?api=" + a.site.URL + "/api/chat" }

	run("a cut, and the next turn", sameOrigin, func(_ *testing.T, s scene) {
		turn := s.midAnswer()
		s.site.CloseClientConnections()
		s.until("the page resumes", func() bool { return s.other.Stats().Readers == 1 })
		s.finish(turn, s.tab)

		s.ask("R").finish("more")
		s.tab.settles("Q|" + wholeText + "|R|more")
		s.tab.do("reload")
		s.tab.settles("Q|" + wholeText + "|R|more")
	})

	run("a spell offline", sameOrigin, func(t *testing.T, s scene) {
		turn := s.midAnswer()
		s.tab.do("offline", true)
		s.site.CloseClientConnections()
		s.tab.shows(status, "Reconnecting…")
		s.finish(turn)
		assert.Equal(t, "Q|né ", s.tab.text(messages))
		s.tab.do("offline", false)
		s.tab.settles("Q|" + wholeText)
	})

	run("a reload before the first byte", sameOrigin, func(_ *testing.T, s scene) {
		turn := s.ask("Q")
		s.tab.do("reload")
		s.tab.shows(messages, "Q")
		turn.say("né ")
		s.tab.shows(messages, "Q|né ")
		s.finish(turn, s.tab)
	})

	run("a reload in mid-answer", sameOrigin, func(_ *testing.T, s scene) {
		turn := s.midAnswer()
		s.tab.do("reload")
		s.tab.shows(messages, "Q|né ")
		s.finish(turn, s.tab)
	})

	run("the turn ends between a reload's history and its resume", sameOrigin, func(_ *testing.T, s scene) {
		turn := s.midAnswer()
		open := s.following.shut()
		s.tab.do("reload")
		s.tab.shows(messages, "Q")
		s.until("the page asks for the turn", func() bool { return s.following.waiting.Load() > 0 })
		s.finish(turn)
		s.until("the name is released", func() bool { return s.runner.Stats().Running == 0 })
		open()
		s.tab.settles("Q|" + wholeText)
		assert.Zero(s.t, s.replays.Load(), "the answer must come from the history")
	})

	run("a reload finds the turn both saved and running", sameOrigin, func(_ *testing.T, s scene) {
		defer s.releasing.shut()()
		s.finish(s.midAnswer(), s.tab)
		s.tab.do("reload")
		s.tab.settles("Q|" + wholeText)
		assert.Positive(s.t, s.replays.Load(), "the turn must be replayed")
	})

	run("a second tab, and another user", sameOrigin, func(t *testing.T, s scene) {
		turn := s.midAnswer()
		second := s.secondTab()
		stranger := browser.open(t, "bob", s.url)
		stranger.settles("")
		stranger.do("click", stopButton)
		s.until("the stranger's stop is answered", func() bool { return s.stops.Load() == 1 })
		s.finish(turn, s.tab, second)
		stranger.do("reload")
		stranger.settles("")
	})

	run("a change of route and back", sameOrigin, func(_ *testing.T, s scene) {
		turn := s.midAnswer()
		s.leaveAndReturn("Q|né ")
		s.finish(turn, s.tab)
	})

	run("Stop in the first tab, and the next turn", sameOrigin, func(_ *testing.T, s scene) {
		s.midAnswer()
		s.stop("Q|né ", s.tab, s.secondTab())
		s.ask("R").finish("more")
		s.tab.settles("Q|né |R|more")
	})

	run("Stop in the second tab", sameOrigin, func(_ *testing.T, s scene) {
		s.midAnswer()
		s.stop("Q|né ", s.secondTab(), s.tab)
		s.tab.do("reload")
		s.tab.settles("Q|né ")
	})

	run("Stop before the first byte", sameOrigin, func(_ *testing.T, s scene) {
		s.ask("Q")
		s.stop("Q", s.tab)
	})

	run("Stop while offline, before and after a reload", sameOrigin, func(t *testing.T, s scene) {
		stopOffline := func(want string) {
			s.tab.shows(messages, want)
			s.tab.shows(status, "streaming")
			s.tab.do("offline", true)
			s.tab.do("click", stopButton)
			s.tab.do("offline", false)
			require.ErrorIs(t, receive(t, s.ended, "the turn's end"), relay.ErrStopped)
			s.tab.settles(want)
		}
		s.midAnswer()
		stopOffline("Q|né ")
		s.ask("R").say("more")
		s.tab.do("reload")
		stopOffline("Q|né |R|more")
		assert.Zero(t, s.stops.Load(), "the stops by name were lost, and not repeated")
	})

	run("Stop during the upload", sameOrigin, func(t *testing.T, s scene) {
		arrive := s.sending.shut()
		s.tab.ask("Q")
		s.until("the turn is on its way", func() bool { return s.sending.waiting.Load() == 1 })
		s.tab.do("click", stopButton)
		s.until("both stops are answered", func() bool { return s.stops.Load() == 1 && s.stopsByID.Load() == 1 })
		arrive()
		s.tab.settles("Q")
		assert.Empty(t, s.turns)
	})

	run("a crash and a reload", sameOrigin, func(t *testing.T, s scene) {
		s.midAnswer().say(crash)
		s.tab.showsPart(status, "The stream is partial")
		require.Error(t, receive(t, s.ended, "the turn's end"))
		s.until("the name is released", func() bool { return s.runner.Stats().Running == 0 })
		s.tab.do("reload")
		s.tab.shows(status, "The last answer was not finished.")
		assert.Equal(t, "Q|né ", s.tab.text(messages))

		s.tab.do("click", againButton)
		receive(t, s.turns, "the second turn").finish("better")
		s.tab.settles("Q|better")
	})

	run("a crash that saved no answer, and a reload", sameOrigin, func(_ *testing.T, s scene) {
		s.finish(s.midAnswer(), s.tab)
		for user, saved := range s.chats.Range {
			s.chats.Store(user, saved.([]message)[:1])
		}
		s.until("the name is released", func() bool { return s.runner.Stats().Running == 0 })
		s.tab.do("reload")
		s.tab.shows(status, "The last answer was not finished.")
	})

	run("a question that is sent before the history has come", func(a *chatApp) string { return a.site.URL + "?eager" }, func(_ *testing.T, s scene) {
		s.finish(s.midAnswer(), s.tab)
		load := s.loading.shut()
		s.tab.do("reload")
		s.tab.ask("R")
		s.tab.shows(messages, "R")
		load()
		receive(s.t, s.turns, "a turn").finish("more")
		s.tab.settles("Q|" + wholeText + "|R|more")
		s.tab.do("reload")
		s.tab.settles("Q|" + wholeText + "|R|more")
	})

	run("stop and regenerate, while the first answer is slow to save", sameOrigin, func(t *testing.T, s scene) {
		s.midAnswer()
		save := s.saving.shut()
		s.tab.do("click", againButton)
		s.until("the first turn is stopped", func() bool { return s.saving.waiting.Load() == 1 })
		assert.Never(t, func() bool { return len(s.turns) > 0 }, 300*time.Millisecond, 10*time.Millisecond, "the second must wait")
		save()
		receive(t, s.turns, "the second turn").finish("better")
		s.tab.settles("Q|better")
		s.tab.do("reload")
		s.tab.settles("Q|better")
	})

	run("across origins: a cut, a change of route, a reload and Stop", crossOrigin, func(_ *testing.T, s scene) {
		turn := s.midAnswer()
		s.site.CloseClientConnections()
		s.until("the page resumes", func() bool { return s.other.Stats().Readers == 1 })
		s.leaveAndReturn("Q|né ")
		s.tab.do("reload")
		s.tab.shows(messages, "Q|né ")
		s.finish(turn, s.tab)

		s.ask("R").say("more")
		s.tab.shows(messages, "Q|"+wholeText+"|R|more")
		s.stop("Q|"+wholeText+"|R|more", s.tab)
	})
}

// approve has the model call a tool, approves that, and returns the turn that continues the message.
func (s scene) approve(beforeApproval func()) *turn {
	s.t.Helper()
	s.midAnswer().finish(callTool)
	s.tab.settles("Q|né Approve")
	require.NoError(s.t, receive(s.t, s.ended, "the turn's end"))
	beforeApproval()
	s.tab.do("click", approveButton)
	return receive(s.t, s.turns, "the turn after the approval")
}

// awaitExpiry waits until the relay has forgotten the latest turn.
func (s scene) awaitExpiry() {
	s.t.Helper()
	location := fmt.Sprintf("/api/chat?stitch_stream=%s", s.latest.Load())
	head := fmt.Sprintf(`fetch(%q, {method: "HEAD"}).then((answer) => String(answer.status))`, location)
	for deadline := time.Now().Add(patience); s.tab.result("evaluate", head) != "410"; time.Sleep(20 * time.Millisecond) {
		require.False(s.t, time.Now().After(deadline), "the turn never expired")
	}
}

func TestAContinuedMessage(t *testing.T) {
	t.Parallel()
	browser := startBrowser(t)
	redis := dbtest.StartRedis(t)
	for sdk, flags := range map[string][]string{"ai 6": {"--alias:ai=ai6", "--alias:@ai-sdk/react=ai6-react"}, "ai 7": nil} {
		page := http.FileServer(http.Dir(buildPage(t, "guide/usechat", "browser/app.jsx", flags...) + "/public"))
		run := func(name string, keep time.Duration, play func(*testing.T, scene)) {
			t.Run(sdk+": "+name, func(t *testing.T) {
				app := startChatApp(t, redis, page, keep)
				play(t, scene{chatApp: app, browser: browser, url: app.site.URL, tab: browser.open(t, "ada", app.site.URL)})
			})
		}
		// reload does so in the middle of the second run, and then cuts the page's connection.
		reload := func(s scene, turn *turn, wantStatus string) {
			turn.say(runTool)
			turn.say("né ")
			s.tab.shows(messages, "Q|né sewn né ")
			s.tab.do("reload")
			s.tab.shows(messages, "Q|né sewn né ")
			s.tab.shows(status, wantStatus)
			s.site.CloseClientConnections()
			s.until("the page resumes", func() bool { return s.other.Stats().Readers > 0 })
			turn.finish("🧵")
			s.tab.settles("Q|né sewn né 🧵")
		}

		run("a reload", 0, func(_ *testing.T, s scene) {
			reload(s, s.approve(func() {}), "streaming")
		})

		run("a reload after the first run has expired", time.Second, func(_ *testing.T, s scene) {
			// useChat itself reads nothing here, so its status stays.
			reload(s, s.approve(s.awaitExpiry), "ready")
		})

		run("Stop while the tool runs sends no turn, from any tab", 0, func(t *testing.T, s scene) {
			s.approve(func() {}).say("wait")
			second := browser.open(t, "ada", s.url)
			second.showsPart(messages, "wait")
			s.tab.shows(messages, "Q|né wait")
			second.do("click", stopButton)
			require.ErrorIs(t, receive(t, s.ended, "the turn's end"), relay.ErrStopped)
			s.tab.settles("Q|né wait")
			second.shows(status, "ready")
			assert.Never(t, func() bool { return len(s.turns) > 0 }, 300*time.Millisecond, 10*time.Millisecond)
		})
	}
}
