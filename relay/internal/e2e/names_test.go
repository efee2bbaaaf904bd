package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

func TestFollowAndStopFromGo(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		near.Name = func(r *http.Request) string { return r.URL.Query().Get("chat") }
		j := newJob().say("a")
		home, away := serve(t, j, near), serve(t, nil, far)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { away.relay.Follow(w, r, "c") }))
		t.Cleanup(server.Close)
		away.url = server.URL

		first := home.do("POST", "?chat=c", "", "X-User", "1")
		follower := away.do("GET", "", "", "X-User", "1")
		assert.Equal(t, "a", follower.next())
		resumed := away.do("GET", follower.location()+"&stitch_after=1", "", "X-User", "1")
		j.say("b")
		assert.Equal(t, "b", resumed.next())

		for _, c := range [][2]string{{"2", "c"}, {"", "c"}, {"1", "other"}, {"1", ""}, {"1", strings.Repeat("c", 300)}} {
			require.NoError(t, away.relay.Stop(t.Context(), c[0], c[1]))
		}
		j.say("c")
		assert.Equal(t, "c", resumed.next())
		require.NoError(t, away.relay.Stop(t.Context(), "1", "c"))
		assert.Equal(t, relay.ErrStopped, <-j.cancelled)
		assert.Equal(t, "a b c ⚡", first.rest())

		for _, name := range []string{strings.Repeat("c", 257), "a%0Ab", "%FF"} {
			assert.Equal(t, 400, home.do("POST", "?chat="+name, "", "X-User", "1").StatusCode)
		}
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestANameWithNoStreamIsIdleOnlyAfterOnEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(nil), newJob()
		o.Name = func(*http.Request) string { return "c" }
		o.AISDK.Path = "/run/chat"
		o.OnEnd = func(context.Context, relay.Result) { time.Sleep(time.Minute) }
		s := serveOnPipes(t, j, o)
		waiting := s.later("POST", "", "", "X-User", "1")
		synctest.Wait()
		follower := s.later("GET", "/chat/c/stream", "", "X-User", "1")
		time.Sleep(5 * time.Second)

		stopped := time.Now()
		require.NoError(t, s.relay.Stop(t.Context(), "1", "c"))
		assert.Equal(t, 410, (<-waiting).StatusCode)
		assert.Equal(t, 204, (<-follower).StatusCode)
		assert.WithinRange(t, time.Now(), stopped.Add(time.Minute), stopped.Add(61*time.Second))
	})
}
