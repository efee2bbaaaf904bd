package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

const chunk, lastChunk = `{"choices":[{"index":0,"delta":{}}]}`, `{"choices":[{"index":0,"finish_reason":"stop"}]}`

func TestTextThatIsNotSSE(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		near.Terminal = protocol.TerminalData("[DONE]")
		j := newJob()
		home, away := serve(t, j, near), serve(t, nil, far)
		const opening = "id: S.0\nretry: 250\ndata: a\nid: S.1\n\n"
		for after, want := range map[string]string{
			"{\n  \"error\": 503\n}":                    "{\n  \"error\": 503\n}\n⚡",
			"it broke\r\n\r\n":                          "it broke\n⚡",
			`{"error":{"co`:                             "⚡",
			"error: {\"code\":500}\n\ndata: [DONE]\n\n": "id: S.1\nerror: {\"code\":500}\ndata: [DONE]\nid: S.2\n\n:end S.2\n∎",
			"data: [DONE]\n: beat\nseq: 2\n\n \n":       "id: S.1\nseq: 2\ndata: [DONE]\nid: S.2\n\n:end S.2\n∎",
			"data: [DONE]\n\nbye\n":                     "data: [DONE]\nid: S.2\n\nbye\n:end S.2\n∎",
		} {
			j.say("a").write(after).finish()
			first := home.do("POST", "", "")
			assert.Equal(t, opening+want, first.wire())
			assert.Equal(t, opening+want, away.do("GET", first.location(), "").wire())
			if strings.HasSuffix(want, "⚡") {
				assert.Equal(t, 410, away.do("GET", first.location()+"&stitch_after=1", "").StatusCode, "the text is not counted")
			}
		}
	})
}

func TestTheTextBeforeAnAbortIsKept(t *testing.T) {
	for text, kept := range map[string]string{`{"error":"no"}`: `{"error":"no"}` + "\n", `{"error":"n`: "", "data: b": ""} {
		j := newJob().say("a").write(text)
		j.steps <- func(http.ResponseWriter) { panic(http.ErrAbortHandler) }
		assert.Equal(t, "id: S.0\nretry: 250\ndata: a\nid: S.1\n\n"+kept+"⚡", serve(t, j, options(nil)).do("POST", "", "").wire())
	}
}

func TestLongTextAtTheEndIsClipped(t *testing.T) {
	got := serve(t, newJob().write(": SSE\n"+strings.Repeat("x", 1<<20)+"\n").finish(), options(nil)).do("POST", "", "").wire()
	assert.Equal(t, strings.Repeat("x", 64<<10-1)+"\n⚡", got)
}

func TestProtocolsReadALargeRequest(t *testing.T) {
	o, j := options(nil), newJob()
	o.Protocols = protocol.All()
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		io.Copy(io.Discard, r.Body)
		j.ServeHTTP(w, r)
	}), o)
	s.url += "/v1/chat/completions"
	messages := `"messages":[` + strings.Repeat(`{"content":"`+strings.Repeat(`\"n\":1,`, 1000)+`"},`, 100) + `{"n":3}]`
	for body, end := range map[string]string{"{" + messages + "}": "∎", "{" + messages + `, "n": 2}`: "⚡", `{"n":2}`: "⚡"} {
		j.say(lastChunk).finish()
		assert.Equal(t, lastChunk+" "+end, s.do("POST", "", body).rest())
	}
}

func TestAHandlerSavesItsAnswerAfterTheLastEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := options(nil)
		o.Protocols = protocol.All()
		ended, saved := results(&o), make(chan error, 2)
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, "data: "+chunk+"\n\ndata: [DONE]\n\n")
			time.Sleep(time.Minute)
			_, err := io.WriteString(w, ": still saving\n\n")
			saved <- err
			saved <- r.Context().Err()
		}), o)
		s.url += "/v1/chat/completions"
		first := s.do("POST", "", "", keyed...)
		synctest.Wait()
		first.Body.Close()
		assert.Equal(t, 204, s.do("DELETE", first.location(), "", keyed...).StatusCode)
		assert.NoError(t, <-saved)
		assert.NoError(t, <-saved)
		assert.Equal(t, "complete", (<-ended).Outcome())
		assert.Equal(t, chunk+" [DONE] ∎", s.do("GET", first.location(), "", keyed...).rest())
	})
}

func TestUpstreamSaysWhyAStreamBroke(t *testing.T) {
	upstream := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}}})
	defer upstream.Close()
	target, _ := url.Parse(upstream.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = relay.Upstream(upstream.Client().Transport.(*http.Transport), nil)
	o := options(nil)
	ended := results(&o)
	assert.Equal(t, "event 1 ⚡", serve(t, proxy, o).do("POST", "", "prompt").rest())
	assert.ErrorContains(t, (<-ended).Err, "the upstream broke off: stitch: partial stream after 1 event: the connection broke")
	assert.Len(t, upstream.Requests(), 1)
}

func TestLargeUnfinishedEventsShareOneLimit(t *testing.T) {
	const mb = 1 << 20
	o := options(relay.NewMemoryStore(4 * mb))
	o.MaxStreamSize = 4 * mb
	held, finish := make(chan error), make(chan struct{})
	rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, err := io.Copy(w, r.Body)
		held <- err
		<-finish
		io.WriteString(w, "\n\n")
	}), o)
	begin := func(size int) error {
		go func() {
			defer func() { recover() }() // a partial stream aborts
			rl.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/", strings.NewReader("data: "+strings.Repeat("x", size))))
		}()
		return <-held
	}
	require.NoError(t, begin(3*mb))
	assert.ErrorIs(t, begin(3*mb), relay.ErrStoreLost)
	assert.NoError(t, begin(mb), "the one that failed has given its share back")
	assert.NoError(t, begin(200<<10), "a small event needs no share")
	close(finish)
	require.NoError(t, rl.Shutdown(t.Context()))
}
