package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/stitch/stitch/relay"
)

func TestEveryAnswerSaysWhereItStarts(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j := newJob().say("a").write("event: b\n\n: no event\n\nid: none\n\n").say("c").finish()
		first := serve(t, j, near).do("POST", "?q=1", "")
		first.text()
		s := serve(t, j, far)

		for _, c := range []struct{ query, lastID, mark, rest string }{
			{"", "", "0", "a c ∎"},
			{"&stitch_after=2", "", "2", "c ∎"},
			{"", first.id("2"), "2", "c ∎"},
			{"&stitch_after=0", first.id("2"), "2", "c ∎"},
			{"&stitch_after=2", first.id("0"), "2", "c ∎"},
			{"&stitch_after=3", "", "3", "∎"},
		} {
			r := s.do("GET", first.location()+c.query, "", "Last-Event-ID", c.lastID)
			assert.Equal(t, first.id(c.mark), r.Header.Get("Stitch-Cursor"), c)
			assert.Equal(t, first.location(), r.location(), c)
			assert.Contains(t, r.Header.Get("Access-Control-Expose-Headers"), "Content-Location, Stitch-Cursor")
			assert.Equal(t, c.rest, r.rest(), c)
		}
		assert.Equal(t, "id: "+first.id("2")+"\ndata: c\nid: "+first.id("3")+"\n\n"+first.endLine("3"), s.do("GET", first.location()+"&stitch_after=2", "").text())
		assert.Equal(t, 204, s.do("GET", first.location()+"&stitch_after=3", "").StatusCode)
		assert.Equal(t, 410, s.do("GET", first.location()+"&stitch_after=4", "").StatusCode)
		for _, after := range []string{"", "-1", "x", "1.5", "%zz", strings.Repeat("9", 20)} {
			assert.Equal(t, 400, s.do("GET", first.location()+"&stitch_after="+after, "").StatusCode, after)
		}
		assert.Equal(t, 400, s.do("GET", "?stitch_after=1", "").StatusCode)
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestABareStreamIsBareOnEveryInstance(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		near.Bare = func(r *http.Request) bool { return r.Header.Get("X-Sdk") != "" }
		j := newJob().write("id: 7\nretry: 1\ndata: a\n\n: beat\nevent: e\ndata: b\n\n").finish()
		home, away := serve(t, j, near), serve(t, j, far)

		first := home.do("GET", "", "", append(keyed, "X-Sdk", "1")...)
		assert.Equal(t, "data: a\n\nevent: e\ndata: b\n\n", first.text())
		assert.Equal(t, first.id("0"), first.Header.Get("Stitch-Cursor"))
		resumed := away.do("GET", first.location()+"&stitch_after=1", "", keyed...)
		assert.Equal(t, "event: e\ndata: b\n\n", resumed.text())
		joined := away.do("GET", "", "", keyed...)
		assert.Equal(t, "data: a\n\nevent: e\ndata: b\n\n", joined.text())
		for _, r := range []*reply{first, resumed, joined} {
			assert.NotContains(t, r.Header, "Stitch-Heartbeat")
		}

		j.say("a").finish()
		assert.Contains(t, home.do("POST", "", "").text(), "id: ")
	})
}

func TestALastEventNeedsNoBlankLine(t *testing.T) {
	for tail, want := range map[string]string{
		`data: {"n":1}`: `{"n":1} ∎`, "data: a\n": "a ∎", "data: [DONE]": "[DONE] ∎", "data: a": "a ∎", ": bea": "∎",
	} {
		assert.Equal(t, want, serve(t, newJob().write(tail).finish(), options(nil)).do("POST", "", "").rest())
	}
}

func TestAHeaderSetBeforeEarlyHintsIsStored(t *testing.T) {
	j := newJob()
	j.steps <- func(w http.ResponseWriter) {
		w.Header().Set("X-Model", "m")
		w.WriteHeader(http.StatusEarlyHints)
	}
	s := serve(t, j.say("a").finish(), options(nil))
	assert.Equal(t, "m", s.do("GET", s.do("POST", "", "").location(), "").Header.Get("X-Model"))
}

func TestAResumeMayBeAheadOfTheStore(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j := newJob().say("a")
		first, away := serve(t, j, near).do("POST", "", ""), serve(t, nil, far)
		ahead, tooFar := away.do("GET", first.location()+"&stitch_after=2", ""), away.do("GET", first.location()+"&stitch_after=9", "")
		j.say("b").say("c")
		assert.Equal(t, "c", ahead.next())

		assert.Equal(t, 204, away.do("DELETE", first.location(), "").StatusCode)
		assert.Equal(t, "⚡", tooFar.rest())
		late := away.do("GET", first.location()+"&stitch_after=9", "")
		assert.Equal(t, 410, late.StatusCode)
		assert.Equal(t, first.id("9"), late.Header.Get("Stitch-Cursor"))
		assert.Equal(t, "stopped", late.Header.Get("Stitch-Outcome"))
	})
}

func TestALargeEventArrivesWholeOnEveryInstance(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		large := strings.Repeat("0123456789", 300<<10)
		first := serve(t, newJob().say(large).say("b").say(large).finish(), near).do("POST", "", "")
		for _, got := range []*reply{first, serve(t, nil, far).do("GET", first.location(), "")} {
			text := strings.ReplaceAll(got.wire(), large, "L")
			assert.Regexp(t, `^id: S.0\nretry: 250\ndata: L\nid: S.1\n\ndata: b\nid: S.2\n\n(id: S.2\n)?data: L\nid: S.3\n\n:end S.3\n∎$`, text[:min(len(text), 500)])
		}
	})
}
