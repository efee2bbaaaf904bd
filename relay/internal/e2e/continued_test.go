package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

const (
	continuing = `{"id":"c","messages":[{"id":"q","role":"user"},{"id":"m","role":"assistant"}],"trigger":"submit-message"}`

	startChunk    = `{"type":"start","messageId":"m"}`
	toolCall      = `{"type":"tool-input-available","toolCallId":"t"}`
	approvalChunk = `{"type":"tool-approval-request","toolCallId":"t"}`
)

// wholeTurn runs a turn to its end, and returns its reply.
func (s *site) wholeTurn(j *job, body string, chunks ...string) *reply {
	for _, chunk := range chunks {
		j.say(chunk)
	}
	j.finish()
	asked := s.do("POST", "", body, ann...)
	asked.rest()
	s.awaitIdle()
	return asked
}

func TestAContinuedMessageIsFollowedWhole(t *testing.T) {
	withChat(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		home.wholeTurn(j, turn, startChunk, toolCall, approvalChunk, "[DONE]")
		away.wholeTurn(j, continuing, startChunk, "b") // with no [DONE]
		j.say("c")
		asked := home.do("POST", "", continuing, ann...)
		tab := away.follow(ann...)
		assert.Equal(t, asked.Header.Get("Stitch-Run"), tab.Header.Get("Stitch-Run"))
		assert.NotEqual(t, asked.location(), tab.location())
		assert.Empty(t, tab.Header.Get("Stitch-Continues"))
		assert.Equal(t, 410, home.do("GET", "/c/stream"+tab.location(), "", "X-User", "bob").StatusCode)
		assert.Equal(t, 410, home.do("DELETE", "/c/stream"+tab.location(), "", "X-User", "bob").StatusCode)

		j.say("[DONE]").finish()
		whole := []string{startChunk, toolCall, approvalChunk, startChunk, "b", "c", "[DONE]", "∎"}
		assert.Equal(t, strings.Join(whole, " "), tab.rest())
		assert.Equal(t, "c [DONE] ∎", asked.rest())
		plain := away.do("GET", asked.location(), "", ann...)
		assert.Equal(t, "c [DONE] ∎", plain.rest())
		for _, r := range []*reply{asked, tab, plain} {
			assert.Empty(t, r.Header.Get("Stitch-Earlier"))
		}

		for after := range 7 {
			resumed := home.do("GET", fmt.Sprint("/c/stream", tab.location(), "&stitch_after=", after), "", ann...)
			assert.Equal(t, tab.id(fmt.Sprint(after)), resumed.Header.Get("Stitch-Cursor"))
			assert.Equal(t, strings.Join(whole[after:], " "), resumed.rest())
		}
		byID := home.do("GET", "/c/stream", "", "X-User", "ann", "Last-Event-ID", tab.id("6"))
		assert.Equal(t, "id: S.6\ndata: [DONE]\nid: S.7\n\n:end S.7\n∎", byID.wire())
		assert.Equal(t, 204, home.do("GET", tab.location()+"&stitch_after=7", "", ann...).StatusCode)
		assert.Equal(t, 410, home.do("GET", tab.location()+"&stitch_after=8", "", ann...).StatusCode)
	})
}

func TestWhichTurnsAreChained(t *testing.T) {
	const (
		chained = iota
		fromHistory
		fresh
	)
	long := strings.Replace(continuing, `"role":"user"`, `"role":"user","parts":[{"text":"`+strings.Repeat("x", 100<<10)+`"}]`, 1)
	for name, c := range map[string]struct {
		first []string
		body  string
		want  int
	}{
		"a long chat":           {[]string{startChunk}, long, chained},
		"a long earlier turn":   {[]string{startChunk, strings.Repeat("a\n\ndata: ", 600) + "a"}, continuing, chained},
		"the last message":      {[]string{startChunk}, `{"id":"c","message":{"id":"m","role":"assistant"}}`, chained},
		"the server ran a tool": {[]string{startChunk, toolCall, `{"type":"tool-output-available","toolCallId":"t"}`}, continuing, chained},
		"the page ran a tool":   {[]string{startChunk, toolCall}, continuing, fromHistory},
		"another message":       {[]string{`{"type":"start","messageId":"n"}`}, continuing, fromHistory},
		"no message id":         {[]string{`{"type":"start"}`}, continuing, fromHistory},
		"an error":              {[]string{startChunk, `{"type":"error"}`}, continuing, fromHistory},
		"a regenerate":          {[]string{startChunk}, strings.Replace(continuing, "submit", "regenerate", 1), fresh},
		"a new question":        {[]string{startChunk}, `{"id":"c","messages":[{"id":"m","role":"assistant"},{"role":"user"}]}`, fresh},
		"a body of other shape": {[]string{startChunk}, `{"id":"c","messages":"m","message":7}`, fresh},
	} {
		t.Run(name, func(t *testing.T) {
			o, j := options(nil), newJob()
			o.AISDK.Path = "/run"
			o.NoBuiltinProtocols = true // these turns are placeholders, with no finish chunk
			s := serve(t, j, o)
			s.wholeTurn(j, turn, append(c.first, "[DONE]")...)
			j.say("b")
			s.do("POST", "", c.body, ann...)
			tab := s.follow(ann...)
			j.finish()

			want := "b ∎"
			if c.want == chained {
				want = strings.ReplaceAll(strings.Join(c.first, " "), "\n\ndata:", "") + " " + want
			}
			assert.Equal(t, want, tab.rest())
			assert.Equal(t, c.want == fromHistory, tab.Header.Get("Stitch-Continues") == "true")
			assert.Equal(t, c.want == fromHistory, strings.Contains(tab.Header.Get("Access-Control-Expose-Headers"), "Stitch-Continues"))
		})
	}
}

func TestAChainLeavesOutAnEarlierStop(t *testing.T) {
	o, j := options(nil), newJob().say(startChunk)
	o.AISDK.Path = "/run"
	o.NoBuiltinProtocols = true // these turns are placeholders, with no finish chunk
	s := serve(t, j, o)
	assert.Equal(t, startChunk, s.do("POST", "", turn, ann...).next())
	s.stop(ann...)
	s.awaitIdle()

	j.say("b")
	assert.Equal(t, "b", s.do("POST", "", continuing, ann...).next())
	tab := s.follow(ann...)
	assert.Equal(t, 204, s.do("DELETE", "/c/stream"+tab.location(), "", ann...).StatusCode)
	assert.Equal(t, startChunk+" b "+aborted, tab.rest())
}

func TestAnEarlierRunExpires(t *testing.T) {
	o, j := options(relay.NewMemoryStore(0)), newJob()
	o.AISDK.Path = "/run"
	o.NoBuiltinProtocols = true // these turns are placeholders, with no finish chunk
	o.Keep = 2 * time.Second
	s := serve(t, j, o)
	first := s.wholeTurn(j, turn, startChunk, "a", "[DONE]")
	j.say("b")
	s.do("POST", "", continuing, ann...)
	early := s.follow(ann...)
	require.Equal(t, startChunk, early.next())
	require.Eventually(t, func() bool { return s.do("HEAD", first.location(), "", ann...).StatusCode == 410 }, patience, 50*time.Millisecond)

	// Its id is free now, and what another owner stores under it must not be shown.
	other := serve(t, newJob().say("x").say("y").finish(), relay.Options{Store: o.Store, Owner: o.Owner})
	assert.Equal(t, "x y ∎", other.do("POST", "", "", "X-User", "bob", "Stitch-Stream", strings.TrimSuffix(first.id(""), ".")).rest())

	late := s.follow(ann...)
	assert.Equal(t, "true", late.Header.Get("Stitch-Continues"))
	assert.Equal(t, "b", late.next())
	assert.Equal(t, 410, s.do("GET", early.location()+"&stitch_after=1", "", ann...).StatusCode)
	assert.Equal(t, "b", s.do("GET", early.location()+"&stitch_after=2", "", ann...).next())
	assert.Equal(t, 204, s.do("DELETE", early.location(), "", ann...).StatusCode)
	assert.Equal(t, aborted, late.rest())
}

func TestAHandlerCannotNameEarlierRuns(t *testing.T) {
	o, j := options(nil), newJob()
	o.AISDK.Path = "/run"
	o.NoBuiltinProtocols = true // these turns are placeholders, with no finish chunk
	s := serve(t, j, o)
	first := s.wholeTurn(j, turn, "a")
	j.steps <- func(w http.ResponseWriter) { w.Header().Set("Stitch-Earlier", first.id("1")) }
	j.say("b")
	s.do("POST", "", turn, ann...)
	assert.Equal(t, "b", s.follow(ann...).next())
}
