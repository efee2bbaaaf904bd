package e2e

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

const (
	chosen   = "0123456789abcdef0123456789abcdef"
	chosenAt = "?stitch_stream=" + chosen
)

var choosing = []string{"X-User", "ann", "Stitch-Stream", chosen}

func TestAChosenIDIsItsOwnersAlone(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		home.leaveEarly(j, 1, "prompt", choosing...)

		othersGetNothing := func() {
			for _, user := range []string{"bob", ""} {
				for _, method := range []string{"HEAD", "GET", "DELETE"} {
					got := away.do(method, chosenAt, "", "X-User", user)
					assert.Equal(t, 410, got.StatusCode)
					assert.Empty(t, got.Header.Get("Stitch-Cursor"))
				}
				assert.Equal(t, 409, away.do("POST", "", "prompt", "X-User", user, "Stitch-Stream", chosen).StatusCode)
				assert.Equal(t, 409, away.do("GET", "", "", "X-User", user, "Stitch-Stream", chosen).StatusCode)
			}
			assert.Equal(t, 409, away.do("POST", "", "another prompt", choosing...).StatusCode)
		}
		othersGetNothing()
		assert.Equal(t, 202, away.do("HEAD", chosenAt, "", "X-User", "ann").StatusCode)
		waiting, repeated := away.later("GET", chosenAt, "", "X-User", "ann"), away.later("POST", "", "prompt", choosing...)
		j.say("a").finish()
		assert.Equal(t, "a ∎", (<-waiting).rest())
		assert.Equal(t, "a ∎", (<-repeated).rest())
		othersGetNothing()
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestARunIsStoppedBeforeItsHeadersOnAnyInstance(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		first := home.later("POST", "", "prompt", choosing...)
		j.awaitRuns(t, 1)
		assert.Equal(t, 204, away.do("DELETE", chosenAt, "", "X-User", "ann").StatusCode)
		assert.Equal(t, relay.ErrStopped, <-j.cancelled)
		for _, got := range []*reply{<-first, away.do("GET", chosenAt, "", "X-User", "ann"), away.do("POST", "", "prompt", choosing...)} {
			assert.Equal(t, 410, got.StatusCode)
			assert.Equal(t, "stopped", got.Header.Get("Stitch-Outcome"))
		}
		assert.Empty(t, away.do("GET", chosenAt, "", "X-User", "bob").Header.Get("Stitch-Outcome"))
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestAKeyWinsOverAChosenID(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		s := serve(t, newJob().say("a").finish(), o)
		first := s.do("POST", "", "prompt", keyed...)
		again := s.do("POST", "", "prompt", append([]string{"Stitch-Stream", chosen}, keyed...)...)
		assert.Equal(t, first.location(), again.location())
		assert.Equal(t, "a ∎", again.rest())
	})
}

func TestAChosenIDStaysSecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		j, o := newJob(), options(nil)
		o.Logger, o.LogRuns = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug})), true
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Empty(t, r.Header.Values("Stitch-Stream"))
			j.ServeHTTP(w, r)
		}), o)
		for _, malformed := range []string{"", "7", strings.ToUpper(chosen), chosen + "0"} {
			assert.Equal(t, 400, s.do("POST", "", "", "Stitch-Stream", malformed).StatusCode)
		}

		s.leaveEarly(j, 1, "prompt", "Stitch-Stream", chosen)
		for range 20 { // longer than Abandon
			began := time.Now()
			require.Equal(t, 202, s.do("GET", chosenAt, "").StatusCode)
			require.Equal(t, 10*time.Second, time.Since(began))
		}
		go s.relay.Shutdown(context.Background())
		synctest.Wait()
		joined := s.later("POST", "", "prompt", "Stitch-Stream", chosen)
		synctest.Wait()
		j.say("a").finish()
		assert.Equal(t, "a ∎", (<-joined).rest())
		require.NoError(t, s.relay.Shutdown(t.Context()))
		assert.Contains(t, log.String(), "stream ended")
		assert.NotContains(t, log.String(), chosen)
	})
}
