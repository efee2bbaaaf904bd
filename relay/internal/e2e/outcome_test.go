package e2e

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/relay"
)

// withLog gives the options a log, which may be read once the relay has shut down.
func withLog(o *relay.Options) *strings.Builder {
	log := new(strings.Builder)
	o.Logger, o.LogRuns = slog.New(slog.NewTextHandler(log, nil)), true
	return log
}

func TestAnAPIsOwnErrorIsAFailure(t *testing.T) {
	for path, c := range map[string]struct{ writes, cause string }{
		"/v1/messages": {
			"event: message_start\ndata: {\"type\":\"message_start\"}\n\n" +
				"event: error\ndata: {\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\",\"message\":\"sk-secret\"}}\n\n", "overloaded_error",
		},
		"/v1/chat/completions": {"data: " + chunk + "\n\ndata: {\"error\":{\"message\":\"sk-secret\"}}\n\n", "error event"},
		"/chat":                {"data: {\"type\":\"error\",\"errorText\":\"sk-secret\"}\n\ndata: [DONE]\n\n", "error event"},
	} {
		o := options(nil)
		o.AISDK.Path = "/run/chat"
		ended, log := results(&o), withLog(&o)
		got := serve(t, newJob().write(c.writes).finish(), o).do("POST", path, "{}").rest()
		assert.Regexp(t, "sk-secret.* ∎$", got, path)
		result := <-ended
		assert.ErrorIs(t, result.Err, relay.ErrFailed, path)
		assert.True(t, result.Complete, path)
		assert.Equal(t, "failed", result.Outcome(), path)
		assert.Contains(t, result.Cause(), c.cause, path)
		assert.Regexp(t, "level=WARN .* end=failed .* cause=", log.String(), path)
		assert.NotContains(t, result.Cause()+log.String(), "sk-secret", path)
	}
}

func TestASilentHandlerFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(nil), newJob().say("a")
		ended := results(&o)
		s := serveOnPipes(t, j, o)
		first := s.later("POST", "", "")
		rest := make(chan string)
		go func() { rest <- (<-first).rest() }()
		for range 3 { // a comment is a sign of life
			time.Sleep(29 * time.Minute)
			j.write(": thinking\n")
		}
		last := time.Now()
		assert.Equal(t, "a ⚡", <-rest)
		assert.WithinRange(t, time.Now(), last.Add(30*time.Minute), last.Add(30*time.Minute+10*time.Second))
		assert.Equal(t, relay.ErrSilent, <-j.cancelled)
		assert.Equal(t, "failed", (<-ended).Outcome())

		assert.Equal(t, 410, s.do("POST", "", "", keyed...).StatusCode, "before the headers")
		assert.Equal(t, relay.ErrSilent, (<-ended).Err)
	})
}

// A losingStore cannot store an end, and tells of whatever dead runs the test makes up.
type losingStore struct {
	store.Backend
	observer *store.Observer
}

func (s losingStore) Observe(o store.Observer) func() {
	*s.observer = o
	return func() { *s.observer = store.Observer{} }
}

func (s losingStore) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	producer, takenBy, err := s.Backend.Begin(ctx, run)
	return losingProducer{producer}, takenBy, err
}

type losingProducer struct{ store.Producer }

func (p losingProducer) Finish(ctx context.Context, _ bool) error {
	p.Producer.Finish(ctx, false)
	return store.ErrEnded
}

func TestARunThatTheStoreLosesIsStillComplete(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(store.Seal(losingStore{store.NewMemory(1 << 20), new(store.Observer)})), newJob().say(chunk).say("[DONE]")
		ended := results(&o)
		assert.Equal(t, chunk+" [DONE] ⚡", serveOnPipes(t, j, o).do("POST", "/v1/chat/completions", "").rest())
		time.Sleep(time.Minute)
		assert.Empty(t, j.cancelled, "it may be saving its answer")
		j.finish()
		result := <-ended
		assert.Equal(t, "complete", result.Outcome())
		assert.False(t, result.Complete)
		assert.ErrorIs(t, result.Err, relay.ErrStoreLost)
	})
}

func TestADeadInstancesRunIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		observer := new(store.Observer)
		o := options(store.Seal(losingStore{store.NewMemory(1 << 20), observer}))
		ended, log := results(&o), withLog(&o)
		var told []string
		o.OnLost = func(ctx context.Context, r relay.Result) {
			time.Sleep(time.Minute)
			told = append(told, relay.LogID(ctx), r.Outcome(), r.Cause())
		}
		rl := relay.New(nil, o)
		observer.Lost(store.Lost{ID: chosen, Info: store.Info{Mark: "0123456789ab", Progress: store.Progress{Count: 3}}})
		require.NoError(t, rl.Shutdown(t.Context()))

		assert.Equal(t, []string{"0123456789ab", "failed", "the run's instance was lost"}, told)
		assert.EqualValues(t, 1, rl.Stats().Lost)
		assert.Contains(t, log.String(), `msg="stream ended" stream=0123456789ab end=failed events=3`)
		assert.Empty(t, ended)
		assert.Nil(t, observer.Lost, "an instance that is going leaves them to the others")
	})
}

func TestAHandlersErrorIsLogged(t *testing.T) {
	for _, logOwner := range []bool{false, true} {
		o := options(nil)
		o.LogOwner = logOwner
		log := withLog(&o)
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			status, _ := strconv.Atoi(r.URL.RawQuery)
			w.WriteHeader(status)
		}), o)
		for _, status := range []string{"200", "404", "429", "500"} {
			s.do("POST", "?"+status, "", ann...)
		}
		require.NoError(t, s.relay.Shutdown(t.Context()))
		assert.Regexp(t, `^[^\n]* path=/run status=429 [^\n]*\n[^\n]* status=500 [^\n]*\n$`, log.String())
		assert.Equal(t, logOwner, strings.Contains(log.String(), "owner=ann"))
	}
}

func TestAStopOvertakesItsPOST(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		far.AISDK.Path = "/run"
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		asked := away.do("HEAD", chosenAt, "", ann...)
		assert.Equal(t, 410, asked.StatusCode)
		assert.NotEmpty(t, asked.Header.Get("Stitch-Run"), "it shows a relay")
		assert.Equal(t, "v1", asked.Header.Get("X-Vercel-Ai-Ui-Message-Stream"))

		assert.Equal(t, 410, away.do("DELETE", chosenAt, "", ann...).StatusCode)
		for range 2 {
			late := home.do("POST", "", "prompt", choosing...)
			assert.Equal(t, 410, late.StatusCode)
			assert.Equal(t, "stopped", late.Header.Get("Stitch-Outcome"))
		}
		assert.Zero(t, j.runs.Load())

		other := strings.Repeat("f", 32)
		assert.Equal(t, 410, away.do("DELETE", "?stitch_stream="+other, "", "X-User", "bob").StatusCode)
		assert.Equal(t, 204, away.stop(ann...), "a stop by name is not remembered")
		j.say("[DONE]").finish()
		assert.Equal(t, "[DONE] ∎", away.do("POST", "", turn, "X-User", "ann", "Stitch-Stream", other).rest())
	})
}

func TestAFollowerIsNeverLeftInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(nil), newJob()
		o.AISDK.Path = "/run"
		s := serveOnPipes(t, j, o)
		s.wholeTurn(j, turn, startChunk, "[DONE]")
		for _, c := range [][2]string{{continuing, startChunk + " "}, {turn, ""}} {
			body, want := c[0], c[1]
			asked := s.later("POST", "", body, ann...)
			synctest.Wait()
			began := time.Now()
			tab := s.follow(ann...)
			assert.Equal(t, 10*time.Second, time.Since(began))
			assert.Equal(t, 200, tab.StatusCode)
			assert.Equal(t, "v1", tab.Header.Get("X-Vercel-Ai-Ui-Message-Stream"))
			assert.Equal(t, 202, s.do("GET", "/c/stream"+tab.location(), "", ann...).StatusCode)

			j.say("b").say("[DONE]").finish()
			assert.Equal(t, want+"b [DONE] ∎", tab.rest())
			assert.Equal(t, want+"b [DONE] ∎", s.do("GET", "/c/stream"+tab.location(), "", ann...).rest())
			(<-asked).text()
			s.awaitIdle()
		}

		s.later("POST", "", turn, ann...)
		synctest.Wait()
		tab := s.follow(ann...)
		j.steps <- func(w http.ResponseWriter) { w.WriteHeader(http.StatusTooManyRequests) }
		j.finish()
		assert.Equal(t, "⚡", tab.rest())
		synctest.Wait()
	})
}

func TestALongLineCostsMemoryInProportion(t *testing.T) {
	const size = 20 << 20
	line := `{"model":"m","done":false,"response":"` + strings.Repeat("x", size) + "\"}\n" + `{"done":true}` + "\n"
	for _, mediaType := range []string{"application/x-ndjson", "text/event-stream"} {
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", mediaType)
			io.Copy(w, struct{ io.Reader }{strings.NewReader(line)})
		}), anyAnswer(options(nil)))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		n, err := io.Copy(io.Discard, s.do("POST", "/api/generate", "{}").Body)
		runtime.ReadMemStats(&after)
		require.NoError(t, err)
		assert.EqualValues(t, len(line), n)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(10*size), mediaType)
	}
}
