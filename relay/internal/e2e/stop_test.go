package e2e

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
)

// untilCancelled says "a", and calls then once it is cancelled.
func untilCancelled(then func(http.ResponseWriter)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: a\n\n")
		<-r.Context().Done()
		then(w)
	}
}

func writes(text string) func(http.ResponseWriter) {
	return func(w http.ResponseWriter) { io.WriteString(w, text) }
}

func TestAStopFromAnotherInstance(t *testing.T) {
	const farewell = "data: stopped\n\ndata: [DONE]\n\n"
	done := protocol.TerminalData("[DONE]")
	for name, c := range map[string]struct {
		rules      relay.Options
		text, want string
	}{
		"no rules":                 {relay.Options{}, farewell, "⚡"},
		"no grace":                 {relay.Options{Terminal: done}, farewell, "⚡"},
		"a grace":                  {relay.Options{Terminal: done, StopGrace: time.Hour}, farewell, "stopped [DONE] ∎"},
		"a grace, no blank line":   {relay.Options{Terminal: done, StopGrace: time.Hour}, "data: [DONE]", "[DONE] ∎"},
		"a grace, no last event":   {relay.Options{Terminal: done, StopGrace: time.Hour}, "data: stopped\n\n", "stopped ⚡"},
		"a grace, and no Terminal": {relay.Options{StopGrace: time.Hour}, farewell, "stopped [DONE] ⚡"},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
				near.Terminal, near.StopGrace = c.rules.Terminal, c.rules.StopGrace
				ended := results(&near)
				first := serve(t, untilCancelled(writes(c.text)), near).do("POST", "", "")
				assert.Equal(t, "a", first.next())
				away := serve(t, nil, far)
				second := away.do("GET", first.location()+"&stitch_after=1", "")

				assert.Equal(t, 204, away.do("DELETE", first.location(), "").StatusCode)
				assert.Equal(t, c.want, first.rest())
				assert.Equal(t, c.want, second.rest())
				result := <-ended
				assert.Equal(t, relay.ErrStopped, result.Err)
				assert.Equal(t, strings.HasSuffix(c.want, "∎"), result.Complete)
			})
		})
	}
}

func TestTheGraceRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, late := options(nil), make(chan error)
		o.Terminal, o.StopGrace = protocol.TerminalData("[DONE]"), 30*time.Second
		s := serveOnPipes(t, untilCancelled(func(w http.ResponseWriter) {
			time.Sleep(29 * time.Second)
			io.WriteString(w, "data: in time\n\n")
			assert.NoError(t, http.NewResponseController(w).Flush())
			time.Sleep(time.Minute)
			_, err := io.WriteString(w, "data: [DONE]\n\n")
			late <- err
		}), o)
		first, began := s.do("POST", "", ""), time.Now()
		s.do("DELETE", first.location(), "")
		assert.Equal(t, "a in time ⚡", first.rest())
		assert.Equal(t, o.StopGrace, time.Since(began))
		assert.Equal(t, relay.ErrStopped, <-late)
	})
}

func TestStoppingByKey(t *testing.T) {
	const key = "a b&c=ü"
	header, query := []string{"X-User", "1", "Idempotency-Key", key}, "?stitch_key="+url.QueryEscape(key)
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j, ended := newJob(), results(&near)
		home, away := serve(t, j, near), serve(t, j, far)
		assert.Equal(t, 410, away.do("DELETE", query, "", header...).StatusCode)

		waiting := home.later("POST", "", "", header...)
		j.awaitRuns(t, 1)
		assert.Equal(t, 410, away.do("DELETE", query, "", "X-User", "2").StatusCode)
		assert.Equal(t, 410, away.do("DELETE", query, "").StatusCode)
		assert.Equal(t, 400, away.do("DELETE", "?stitch_key=%zz", "", header...).StatusCode)
		assert.Empty(t, j.cancelled)

		assert.Equal(t, 204, away.do("DELETE", query, "", header...).StatusCode)
		assert.Equal(t, relay.ErrStopped, <-j.cancelled)
		stopped := <-waiting
		assert.Equal(t, 410, stopped.StatusCode)
		assert.Equal(t, "relay: the run was stopped\n", stopped.text())
		assert.Equal(t, relay.ErrStopped, (<-ended).Err)

		j.say("a")
		running := home.do("POST", "", "", header...)
		assert.Equal(t, "a", running.next())
		assert.Equal(t, 204, away.do("DELETE", query, "", header...).StatusCode)
		assert.Equal(t, "⚡", running.rest())
		assert.EqualValues(t, 2, j.runs.Load())
	})
}

func TestAStoppedProxysBadGatewayInvitesNoRetry(t *testing.T) {
	for _, grace := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			o := options(nil)
			o.StopGrace = grace
			s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				http.Error(w, "no upstream", http.StatusBadGateway)
			}), o)
			waiting := s.later("POST", "", "", keyed...)
			synctest.Wait()
			s.do("DELETE", "?stitch_key=k", "", keyed...)
			assert.Equal(t, 410, (<-waiting).StatusCode)
		})
	}
}

func TestOnEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(nil), newJob()
		o.MaxStreamSize = 100
		o.Name = func(*http.Request) string { return "chat" }
		var inHandler, inOnEnd string
		ended := make(chan relay.Result, 10)
		o.OnEnd = func(ctx context.Context, r relay.Result) {
			assert.NoError(t, ctx.Err())
			inOnEnd = relay.StreamID(ctx)
			ended <- r
			panic("a fault in OnEnd ends no process")
		}
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			inHandler = relay.StreamID(r.Context())
			j.ServeHTTP(w, r)
		}), o)

		j.say("a").say("bc").steps <- func(http.ResponseWriter) { time.Sleep(time.Minute) }
		j.finish()
		first := s.do("POST", "", "", "X-User", "1")
		first.text()
		stream := strings.TrimSuffix(first.id(""), ".")
		assert.Equal(t, relay.Result{Stream: stream, Owner: "1", Name: "chat", Path: "/run", Complete: true, Events: 2, Bytes: 17, Duration: time.Minute}, <-ended)
		assert.Equal(t, stream, inHandler)
		assert.Equal(t, stream, inOnEnd)
		assert.Empty(t, relay.StreamID(t.Context()))

		j.say(strings.Repeat("x", 100))
		assert.Equal(t, "⚡", s.do("POST", "", "").rest())
		assert.Equal(t, relay.ErrTooLarge, <-j.cancelled)
		assert.Equal(t, relay.ErrTooLarge, (<-ended).Err)

		j.say("a").steps <- func(http.ResponseWriter) { panic("no") }
		assert.Equal(t, "a ⚡", s.do("POST", "", "").rest())
		assert.EqualError(t, (<-ended).Err, "the handler aborted")

		for _, user := range []string{"", "1"} {
			j.steps <- func(w http.ResponseWriter) { w.WriteHeader(http.StatusTeapot) }
			j.finish()
			assert.Equal(t, 418, s.do("POST", "", "", "X-User", user).StatusCode)
		}
		require.NoError(t, s.relay.Shutdown(t.Context()))
		assert.Empty(t, ended, "no stream, no call")
	})
}

func TestALogLineJoinsItsStreamAndOpensNothing(t *testing.T) {
	var log strings.Builder
	o, ids := options(nil), make(chan string)
	o.Logger = slog.New(slog.NewTextHandler(&log, nil))
	o.OnEnd = func(ctx context.Context, _ relay.Result) { ids <- relay.LogID(ctx) }
	first := serve(t, newJob().write("data: {").finish(), o).do("POST", "", "", "X-User", "secret")
	id := <-ids
	assert.Len(t, id, 12)
	assert.NotContains(t, first.id("0"), id)
	assert.Contains(t, log.String(), `msg="relay: stream left partial" cause="the handler returned in the middle of an event" stream=`+id+"\n")
	assert.NotContains(t, log.String(), "secret")
}
