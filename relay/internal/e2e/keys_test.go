package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

const patience, tick = 10 * time.Second, time.Millisecond

var keyed = []string{"X-User", "1", "Idempotency-Key", "k"}

func (j *job) awaitRuns(t *testing.T, n int32) {
	require.Eventually(t, func() bool { return j.runs.Load() == n }, patience, tick)
}

func TestAKeyJoinsItsRun(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		j := newJob()
		sites := []*site{serve(t, j, o), serve(t, j, o)}
		results := make(chan string)
		for i := range 10 {
			go func() { results <- sites[i%2].do("POST", "", "prompt", keyed...).rest() }()
		}
		j.awaitRuns(t, 1)
		j.say("a").finish()
		for range 10 {
			assert.Equal(t, "a ∎", <-results)
		}

		s := sites[0]
		assert.Equal(t, 422, s.do("POST", "", "other", keyed...).StatusCode)
		assert.Equal(t, 422, s.do("POST", "?other", "prompt", keyed...).StatusCode)
		assert.Equal(t, "a ∎", s.do("GET", "?reloaded", "", keyed...).rest())
		assert.EqualValues(t, 1, j.runs.Load())

		for i, user := range []string{"2", "", ""} {
			j.say("own").finish()
			assert.Equal(t, "own ∎", s.do("POST", "", "prompt", "X-User", user, "Idempotency-Key", "k").rest())
			assert.EqualValues(t, 2+i, j.runs.Load())
		}
	})
}

func TestOwnKeyFunction(t *testing.T) {
	o, j := options(nil), newJob().say("a").finish()
	o.Key = func(r *http.Request) string { return r.URL.Query().Get("chat") }
	s := serve(t, j, o)
	assert.Equal(t, "a ∎", s.do("POST", "?chat=1", "", "X-User", "1").rest())
	assert.Equal(t, "a ∎", s.do("GET", "?chat=1", "", "X-User", "1").rest())
}

func TestLeavingBeforeTheHeaders(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		j := newJob()
		s := serve(t, j, o)
		s.leaveEarly(j, 1, "prompt")
		assert.Equal(t, relay.ErrAbandoned, <-j.cancelled)

		s.leaveEarly(j, 2, "prompt", keyed...)
		j.say("a").finish()
		assert.Equal(t, "a ∎", s.do("POST", "", "prompt", keyed...).rest())
		assert.EqualValues(t, 2, j.runs.Load())
		assert.Empty(t, j.cancelled)
	})
}
