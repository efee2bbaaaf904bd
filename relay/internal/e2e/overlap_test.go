package e2e

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
)

func inOneChat(overlap relay.Overlap, all ...*relay.Options) {
	for _, o := range all {
		o.Name = func(*http.Request) string { return "chat" }
		o.Overlap = overlap
	}
}

func TestAStopByNameStopsEveryRun(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		inOneChat(relay.OverlapAllow, &near, &far)
		older, newer := newJob().say("a"), newJob().say("b")
		home := serve(t, older, near)
		first, second := home.do("POST", "", "", ann...), serve(t, newer, far).do("POST", "", "", ann...)
		require.NoError(t, home.relay.Stop(t.Context(), ann[1], "chat"))
		assert.Equal(t, relay.ErrStopped, <-older.cancelled)
		assert.Equal(t, relay.ErrStopped, <-newer.cancelled)
		assert.Contains(t, first.rest(), "⚡")
		assert.Contains(t, second.rest(), "⚡")
	})
}

func TestReplaceSavesAnswersInOrder(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		inOneChat(relay.OverlapReplace, &near, &far)
		saving, saved := make(chan relay.Result), make(chan struct{})
		near.OnEnd = func(_ context.Context, r relay.Result) {
			saving <- r
			<-saved
		}
		older, newer := newJob().say("a"), newJob().say("b").finish()
		home, away := serve(t, older, near), serve(t, newer, far)
		first := home.do("POST", "", "", keyed...)
		assert.Equal(t, "a", away.do("POST", "", "", keyed...).next(), "to join is no second run")
		assert.Empty(t, older.cancelled)

		second := away.later("POST", "", "", "X-User", "1")
		assert.Equal(t, relay.ErrStopped, (<-saving).Err)
		assert.Equal(t, "a ⚡", first.rest())
		assert.Never(t, func() bool { return newer.runs.Load() > 0 }, 100*time.Millisecond, tick)
		close(saved)
		assert.Equal(t, "b ∎", (<-second).rest())
	})
}

func TestReplaceWaitsOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, calls := options(nil), make(chan string, 3)
		inOneChat(relay.OverlapReplace, &o)
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls <- r.URL.RawQuery
			w.Header().Set("Content-Type", "text/event-stream")
			w.(http.Flusher).Flush()
			time.Sleep(time.Minute) // deaf to its context
		}), o)
		s.do("POST", "?1", "", ann...)
		second := s.later("POST", "?2", "", ann...)
		time.Sleep(time.Second)

		began := time.Now()
		assert.Equal(t, 200, s.do("POST", "?3", "", ann...).StatusCode)
		assert.Equal(t, 15*time.Second, time.Since(began))
		assert.Equal(t, 410, (<-second).StatusCode, "it was replaced while it waited")
		assert.Equal(t, "1 3", <-calls+" "+<-calls)
		time.Sleep(time.Minute)
	})
}

func TestRefuse(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		inOneChat(relay.OverlapRefuse, &near, &far)
		older, newer := newJob().say("a"), newJob().say("b").finish().say("c").finish()
		home, away := serve(t, older, near), serve(t, newer, far)
		first := home.do("POST", "", "", keyed...)
		assert.Equal(t, 409, away.do("POST", "", "", "X-User", "1").StatusCode)
		assert.Equal(t, 200, away.do("POST", "", "", keyed...).StatusCode, "to join is no second run")
		assert.Zero(t, newer.runs.Load())
		assert.Equal(t, "b ∎", away.do("POST", "", "", "X-User", "2").rest(), "each owner has names of its own")

		older.finish()
		first.text()
		assert.Equal(t, "c ∎", away.do("POST", "", "", "X-User", "1").rest())
	})
}

func TestRefuseWaitsForARunThatIsOnlySaving(t *testing.T) {
	for saving, want := range map[time.Duration]int{5 * time.Second: 200, time.Minute: 409} {
		synctest.Test(t, func(t *testing.T) {
			o := options(nil)
			inOneChat(relay.OverlapRefuse, &o)
			o.Terminal = protocol.TerminalData("[DONE]")
			s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				io.WriteString(w, "data: [DONE]\n\n")
				time.Sleep(saving)
			}), o)
			began := time.Now()
			s.do("POST", "", "", ann...).next()
			assert.Equal(t, want, s.do("POST", "", "", ann...).StatusCode)
			assert.InDelta(t, min(saving, 15*time.Second), time.Since(began), float64(time.Second/4))
			time.Sleep(time.Minute)
		})
	}
}
