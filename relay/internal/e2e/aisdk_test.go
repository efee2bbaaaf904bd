package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

const (
	turn    = `{"messages":[{"id":"m"}],"id":"c","trigger":"submit-message"}`
	aborted = `{"type":"abort"} [DONE] ∎`
)

var ann = []string{"X-User", "ann"}

func withChat(t *testing.T, test func(t *testing.T, near, far relay.Options)) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		near.AISDK.Path = "/run"
		far.AISDK.Path = " run/ "
		near.NoBuiltinProtocols, far.NoBuiltinProtocols = true, true // these turns are placeholders, with no finish chunk
		test(t, near, far)
	})
}

func (s *site) follow(header ...string) *reply { return s.do("GET", "/c/stream", "", header...) }

func (s *site) stop(header ...string) int { return s.do("POST", "/c/stop", "", header...).StatusCode }

func (s *site) awaitIdle() {
	require.Eventually(s.t, func() bool {
		r := s.follow(ann...)
		r.Body.Close()
		return r.StatusCode == 204
	}, patience, tick)
}

func TestAChatIsFollowedFromItsStart(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		assert.Equal(t, 204, away.follow(ann...).StatusCode)

		for _, text := range []string{"first", "second"} {
			j.say(text)
			asked := home.do("POST", "", turn, ann...)
			tab := away.follow(ann...)
			assert.Equal(t, "v1", tab.Header.Get("X-Vercel-Ai-Ui-Message-Stream"))
			assert.Contains(t, tab.Header.Get("Access-Control-Expose-Headers"), "X-Vercel-Ai-Ui-Message-Stream")
			assert.Equal(t, text, tab.next())
			resumed := away.do("GET", "/c/stream"+tab.location()+"&stitch_after=1", "", ann...)

			j.say("[DONE]").finish()
			assert.Equal(t, text+" [DONE] ∎", asked.rest())
			assert.Equal(t, "[DONE] ∎", resumed.rest())
			away.awaitIdle()
		}
		assert.EqualValues(t, 2, j.runs.Load())
	})
}

func TestAReloadBeforeTheFirstByte(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		serve(t, j, near).leaveEarly(j, 1, turn, ann...)
		reloaded := serve(t, j, far).later("GET", "/c/stream", "", ann...)
		j.say("a")
		tab := <-reloaded
		j.finish()
		assert.Equal(t, "a ∎", tab.rest())
		assert.Empty(t, j.cancelled)
	})
}

func TestAChatIsIdleOnlyOnceItsAnswerIsSaved(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		saving := make(chan struct{})
		near.OnEnd = func(context.Context, relay.Result) {
			saving <- struct{}{}
			<-saving
		}
		j := newJob().say("a").finish()
		home, away := serve(t, j, near), serve(t, j, far)
		assert.Equal(t, "a ∎", home.do("POST", "", turn, ann...).rest())
		<-saving
		assert.Equal(t, 204, away.stop(ann...))
		assert.Equal(t, "a ∎", away.follow(ann...).rest())
		close(saving)
		away.awaitIdle()
	})
}

func TestAStoppedTurnEndsCleanlyInEveryTab(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		near.StopGrace = time.Hour
		ended, deaf := results(&near), make(chan struct{})
		home := serve(t, untilCancelled(func(w http.ResponseWriter) {
			io.WriteString(w, "data: late\n\ndata: [DONE]\n\n")
			<-deaf
		}), near)
		away := serve(t, nil, far)
		asked, tab := home.do("POST", "", turn, ann...), away.follow(ann...)
		assert.Equal(t, "a", asked.next())

		assert.Equal(t, 204, away.stop(ann...))
		assert.Equal(t, aborted, asked.rest())
		assert.Equal(t, "a "+aborted, tab.rest())
		assert.Equal(t, 204, away.do("GET", tab.location()+"&stitch_after=3", "", ann...).StatusCode)
		close(deaf)
		result := <-ended
		assert.Equal(t, relay.ErrStopped, result.Err)
		assert.True(t, result.Complete)
	})
}

func TestATurnStoppedBeforeItsHeaders(t *testing.T) {
	for name, then := range map[string]func(http.ResponseWriter){
		"returns": func(http.ResponseWriter) {},
		"fails":   func(w http.ResponseWriter) { http.Error(w, "no upstream", http.StatusBadGateway) },
		"panics":  func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"streams": func(w http.ResponseWriter) {
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, "data: late\n\n")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withChat(t, func(t *testing.T, near, far relay.Options) {
				running, ended := make(chan struct{}), results(&near)
				asked := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					close(running)
					<-r.Context().Done()
					then(w)
				}), near).later("POST", "", turn, ann...)
				<-running
				assert.Equal(t, 204, serve(t, nil, far).stop(ann...))
				answer := <-asked
				assert.Equal(t, "v1", answer.Header.Get("X-Vercel-Ai-Ui-Message-Stream"))
				assert.Equal(t, aborted, answer.rest())
				assert.Equal(t, relay.ErrStopped, (<-ended).Err)
			})
		})
	}
}

func TestAStopAfterTheLastChunkAddsNothing(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		j := newJob().say("[DONE]")
		asked := serve(t, j, near).do("POST", "", turn, ann...)
		assert.Equal(t, "[DONE]", asked.next())
		assert.Equal(t, 204, serve(t, nil, far).stop(ann...))
		assert.Equal(t, "∎", asked.rest())
	})
}

func TestASecondTurnWhileOneRuns(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		older, newer, ended := newJob().say("old"), newJob().say("new"), results(&near)
		home, away := serve(t, older, near), serve(t, newer, far)
		first, second := home.do("POST", "", turn, ann...), away.do("POST", "", turn, ann...)
		assert.Equal(t, "new", home.follow(ann...).next())

		older.finish()
		assert.Equal(t, "old ∎", first.rest())
		<-ended
		require.NoError(t, home.relay.Shutdown(t.Context()))
		assert.Equal(t, "new", second.next())
		assert.Equal(t, 204, home.stop(ann...))
		assert.Equal(t, aborted, second.rest())
	})
}

func TestARefusedTurnDoesNotHideTheOneThatRuns(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		first := serve(t, newJob().say("a"), near).do("POST", "", turn, ann...)
		assert.Equal(t, "a", first.next())
		away := serve(t, http.NotFoundHandler(), far)
		assert.Equal(t, 404, away.do("POST", "", turn, ann...).StatusCode)
		tab := away.follow(ann...)
		require.Equal(t, 200, tab.StatusCode)
		away.stop(ann...)
		assert.Equal(t, "a "+aborted, tab.rest())
	})
}

func TestANameIsNoWayIn(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		far.AllowOrigins = []string{"https://app.example"}
		far.AISDK.Allow = func(r *http.Request) bool { return r.Header.Get("X-Shared") == "" }
		j, other := newJob().say("a"), newJob()
		first, away := serve(t, j, near).do("POST", "", turn, ann...), serve(t, other, far)

		idle := away.do("GET", "/idle/stream", "", ann...)
		idle.Header.Del("Date")
		for _, who := range [][]string{{"X-User", "bob"}, {}, {"X-User", "an"}, {"X-User", "ann", "X-Shared", "1"}} {
			r := away.follow(who...)
			r.Header.Del("Date")
			assert.Equal(t, 204, r.StatusCode)
			assert.Equal(t, idle.Header, r.Header)
			assert.Equal(t, 204, away.stop(who...))
			other.say("own").finish()
			assert.Equal(t, "own ∎", away.do("POST", "", turn, who...).rest())
		}
		for _, id := range []string{strings.Repeat("c", 300), "%00", "%FF", "c%2F"} {
			assert.Equal(t, 204, away.do("GET", "/"+id+"/stream", "", ann...).StatusCode)
		}
		for _, body := range []string{"", "id=c", `{"id":7}`, `["c"]`, `{"id":"c"`, `{"id":""}`} {
			other.say("unnamed").finish()
			assert.Equal(t, "unnamed ∎", away.do("POST", "", body, ann...).rest())
		}
		assert.Equal(t, "relay: the name is longer than 256 bytes\n", away.do("POST", "", `{"id":"`+strings.Repeat("c", 257)+`"}`, ann...).text())
		assert.Equal(t, 403, away.stop("X-User", "ann", "Sec-Fetch-Site", "cross-site"))
		assert.Equal(t, 403, away.stop("X-User", "ann", "Origin", "https://other.example"))

		j.say("b")
		assert.Equal(t, "a", first.next())
		assert.Equal(t, "b", first.next())
		assert.Equal(t, 204, away.stop("X-User", "ann", "Sec-Fetch-Site", "cross-site", "Origin", "https://app.example"))
		assert.Equal(t, aborted, first.rest())
	})
}

func TestChatIDsAndOtherRoutes(t *testing.T) {
	o, j := options(nil), newJob()
	o.AISDK.Path = "/run"
	s := serve(t, j, o)
	const id = "a/b ü?%"
	j.say("a")
	s.do("POST", "/", "\uFEFF"+`{"id":"`+id+`"}`, ann...)
	assert.Equal(t, "a", s.do("GET", "/"+url.PathEscape(id)+"/stream", "", ann...).next())

	s = serve(t, http.NotFoundHandler(), o)
	for _, route := range [][2]string{{"GET", "/c"}, {"GET", "/c/stop"}, {"POST", "/c/stream"}, {"GET", "/c/x/stream"}, {"GET", "ner/c/stream"}} {
		assert.Equal(t, 404, s.do(route[0], route[1], "", ann...).StatusCode, route)
	}
}

func TestAStopAtAnyMomentLeavesOneWholeTurn(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		ended, reached := results(&near), make(chan struct{})
		// The stop races with the event that the request names. With "waits", it must win against [DONE].
		home := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			for _, data := range []string{"a", "b", "[DONE]"} {
				if data == r.Header.Get("Races") {
					reached <- struct{}{}
				}
				if data == "[DONE]" && r.Header.Get("Waits") == "true" {
					<-r.Context().Done()
				}
				time.Sleep(300 * time.Microsecond)
				io.WriteString(w, "data: "+data+"\n\n")
			}
		}), near)
		away := serve(t, nil, far)
		for i := range 48 {
			waits := i%2 == 0
			asked := home.later("POST", "", turn, append([]string{"Races", []string{"a", "b", "[DONE]"}[i%3], "Waits", fmt.Sprint(waits)}, ann...)...)
			<-reached
			tab := away.later("GET", "/c/stream", "", ann...)
			away.stop(ann...)

			got, result := (<-asked).rest(), <-ended
			require.True(t, result.Complete)
			if waits {
				require.Contains(t, got, aborted)
			}
			if result.Err == nil {
				require.Equal(t, "a b [DONE] ∎", got)
			} else {
				require.Equal(t, relay.ErrStopped, result.Err)
				// The last is for a stop that came while [DONE] was being stored.
				require.Contains(t, []string{aborted, "a " + aborted, "a b " + aborted, "a b [DONE] ∎"}, got)
			}
			if r := <-tab; r.StatusCode != 204 {
				require.Equal(t, got, r.rest())
			}
			away.awaitIdle()
		}
	})
}
