package e2e

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
)

func TestWithNoOptionsACredentialOwnsItsStream(t *testing.T) {
	j := newJob().say("a")
	s := serve(t, j, relay.Options{})
	mine := []string{"Authorization", "Bearer ann", "Idempotency-Key", "k"}
	first := s.do("POST", "", "", mine...)
	for _, method := range []string{"GET", "DELETE"} {
		assert.Equal(t, 410, s.do(method, first.location(), "", "Authorization", "Bearer bob").StatusCode)
		assert.Equal(t, 410, s.do(method, first.location(), "").StatusCode)
	}
	j.finish()
	assert.Equal(t, "a ∎", s.do("POST", "", "", mine...).rest())
	assert.EqualValues(t, 1, j.runs.Load())

	j.say("b").finish()
	ownerless := s.do("POST", "", "")
	assert.Equal(t, "b ∎", s.do("GET", ownerless.location(), "").rest())
	assert.Equal(t, "b ∎", s.do("GET", ownerless.location(), "", mine...).rest(), "its URL is its secret")
}

func TestARequestThatLacksItsOwnerIsNotRelayed(t *testing.T) {
	for name, o := range map[string]relay.Options{
		"a mistyped cookie":  {Owner: relay.Credentials{Cookie: "sesion"}.Owner},
		"a login of nobody":  {Authenticate: func(*http.Request) (string, error) { return "", nil }},
		"a login that fails": {Authenticate: func(*http.Request) (string, error) { return "", &relay.DeniedError{} }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log strings.Builder
				o.Logger = slog.New(slog.NewTextHandler(&log, nil))
				ended := results(&o)
				s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					assert.Empty(t, r.Header.Get("Stitch-Stream"))
					if r.URL.RawQuery != "page" {
						w.Header().Set("Content-Type", "text/event-stream")
					}
					io.WriteString(w, "id: own\ndata: "+r.Header.Get("Stitch-Run")+"\n\n")
				}), o)
				ask := func() {
					got := s.do("POST", "", "", "Cookie", "session=ann", "Authorization", "shared", "Stitch-Stream", chosen, "Stitch-Run", "forged")
					assert.Regexp(t, "^[0-9a-f]{12}$", got.Header.Get("Stitch-Run"))
					assert.Equal(t, "id: own\ndata: "+got.Header.Get("Stitch-Run")+"\n\n", got.text())
					assert.Empty(t, got.location())
				}
				s.do("GET", "?page", "").text()
				ask()
				ask()
				assert.Equal(t, 1, strings.Count(log.String(), "has no owner"))
				time.Sleep(time.Minute)
				ask()
				assert.Equal(t, 2, strings.Count(log.String(), "has no owner"))
				assert.EqualValues(t, 3, s.relay.Stats().Unowned)
				assert.Contains(t, []int{410, 401}, s.do("GET", chosenAt, "").StatusCode)
				assert.Empty(t, ended)
			})
		})
	}
}

func TestTheBuiltinProtocolsJudgeAfterTheUsersOwn(t *testing.T) {
	for name, c := range map[string]struct {
		options      relay.Options
		path, writes string
		end          string
	}{
		"a cut answer":      {relay.Options{}, "/v1/chat/completions", chunk, "⚡"},
		"a whole one":       {relay.Options{}, "/v1/chat/completions", lastChunk, "∎"},
		"another path":      {relay.Options{}, "/words", chunk, "∎"},
		"turned off":        {relay.Options{NoBuiltinProtocols: true}, "/v1/chat/completions", chunk, "∎"},
		"Terminal is first": {relay.Options{Terminal: protocol.TerminalData(chunk)}, "/v1/chat/completions", chunk, "∎"},
		"one more protocol": {relay.Options{Protocols: []protocol.Protocol{protocol.Anthropic()}}, "/v1/chat/completions", chunk, "⚡"},
		"a cut turn":        {relay.Options{AISDK: relay.AISDK{Path: "/run/chat"}}, "/chat", startChunk, "⚡"},
	} {
		assert.Equal(t, c.writes+" "+c.end, serve(t, newJob().say(c.writes).finish(), c.options).do("POST", c.path, "{}").rest(), name)
	}
}

func TestTheBuiltinProtocolsDelayNoStopAndNoRefusal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		deaf := make(chan struct{})
		defer close(deaf)
		o := relay.Options{Name: func(*http.Request) string { return "chat" }, Overlap: relay.OverlapRefuse}
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			io.WriteString(w, "data: "+chunk+"\n\n")
			<-deaf
		}), o)
		s.url += "/v1/chat/completions"
		began, first := time.Now(), s.do("POST", "", "{}", "Api-Key", "k")
		assert.Equal(t, chunk, first.next())
		assert.Equal(t, 409, s.do("POST", "", "{}", "Api-Key", "k").StatusCode)
		assert.Equal(t, 204, s.do("DELETE", first.location(), "", "Api-Key", "k").StatusCode)
		assert.Equal(t, "⚡", first.rest())
		assert.Zero(t, time.Since(began))
	})
}

func TestGooglesSDKsGetABareStream(t *testing.T) {
	got := serve(t, newJob().say("a").finish(), relay.Options{}).do("POST", "", "", "X-Goog-Api-Client", "genai-go")
	assert.Equal(t, "data: a\n\n", got.text())
}

func TestACodingIsUndone(t *testing.T) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	piece := func(text string, then func() error) string {
		zipped.Reset()
		io.WriteString(zip, text)
		then()
		return zipped.String()
	}
	start, rest := piece("data: a\n\n", zip.Flush), piece("data: b\n\n", zip.Close)
	for name, c := range map[string]struct{ coding, start, rest, want, sentAs string }{
		"none":     {"none", "data: a\n\n", "data: b\n\n", "b ∎", "none"}, // it keeps a proxy from compressing, and so from buffering
		"gzip":     {"gzip", start, rest, "b ∎", ""},
		"cut gzip": {"gzip", start, "", "⚡", ""},
	} {
		j := newJob()
		j.steps <- func(w http.ResponseWriter) { w.Header().Set("Content-Encoding", c.coding) }
		s := serve(t, j.write(c.start), relay.Options{})
		first := s.do("POST", "", "", "Accept-Encoding", "gzip")
		assert.Equal(t, "a", first.next(), name)
		j.write(c.rest).finish()
		assert.Equal(t, c.want, first.rest(), name)
		again := s.do("GET", first.location(), "", "Accept-Encoding", "gzip")
		assert.Equal(t, "a "+c.want, again.rest(), name)
		assert.Equal(t, c.sentAs, first.Header.Get("Content-Encoding"), name)
		assert.Equal(t, c.sentAs, again.Header.Get("Content-Encoding"), name)
	}
}

func (j *job) flush() *job {
	j.steps <- func(w http.ResponseWriter) { w.(http.Flusher).Flush() }
	return j
}

func TestARawBodyPassesAsItComes(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		ended, j := results(&near), newJob()
		home, away := serve(t, j, near), serve(t, nil, far)
		for _, tokens := range [][]string{
			{"Hello", " wor\xffld\r\n\n", "data: is a word\n\n", ":", "id"},
			{`{"a":1}` + "\n", `{"error":"one line of many"}` + "\n"},
			{`{"a":1}`},
		} {
			for _, method := range []string{"POST", "GET"} {
				j.flush()
				first := home.do(method, "", "")
				for _, token := range tokens {
					j.write(token)
					got := make([]byte, len(token))
					_, err := io.ReadFull(first.lines, got)
					require.NoError(t, err)
					require.Equal(t, token, string(got))
				}
				j.finish()
				assert.Equal(t, "∎", first.wire())
				assert.Equal(t, "complete", (<-ended).Outcome())
				assert.Equal(t, strings.Join(tokens, "")+"∎", away.do("GET", first.location(), "").wire())
				assert.Equal(t, 410, away.do("GET", first.location()+"&stitch_after=0", "").StatusCode, "it would be a repeat")
			}
		}
	})
}

func TestHowARawBodyEnds(t *testing.T) {
	for want, writes := range map[string][]string{
		`{"error":{"code":503}}⚡`:           {`{"error":`, `{"code":503}}`},
		"{\n \"type\": \"error\"\n}\n⚡":     {"{\n \"type\": \"error\"\n}\n"},
		`{"error":null}∎`:                   {`{"error":null}`},
		"\n identity∎":                      {"\n", " ", "id", "entity"},
		"Warning\ndata: " + chunk + "\n\n⚡": {"Warning\n", "data: " + chunk + "\n\n"},
		"Warning\ndata: [DONE]\n\n∎":        {"Warning\n", "data: [DONE]\n\n"},

		// These are SSE.
		"id: S.0\nretry: 250\nWarning\ndata: [DONE]\nid: S.1\n\n:end S.1\n∎": {"Warning\ndata: [DONE]\n\n"},
		"id: S.0\nretry: 250\ndata: [DONE]\nid: S.1\n\n:end S.1\n∎":          {"\xef", "\xbb\xbf", "\n", "da", "ta", ": [DONE]\n\n"},
	} {
		j := newJob()
		for _, text := range writes {
			j.write(text)
		}
		assert.Equal(t, want, serve(t, j.finish(), relay.Options{}).do("POST", "/v1/chat/completions", "").wire())
	}
}

func TestARawBodyThatAnswersPicksIsStoredByByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob().flush()
		s := serveOnPipes(t, j, anyAnswer(options(nil)))
		time.AfterFunc(3*time.Second, func() { j.write(" ").write("Hello").write(" world").finish() })
		first := s.do("POST", "", "", choosing...)
		assert.Equal(t, chosen+".0", first.Header.Get("Stitch-Offset"))
		assert.Equal(t, " Hello world", first.text())
		assert.Equal(t, "lo world", s.do("GET", chosenAt+"&stitch_after=4", "", ann...).text())

		j.write(`{"error":"no"}`).finish()
		_, err := io.ReadAll(s.do("POST", "", "").Body)
		assert.Error(t, err)

		began := time.Now()
		j.flush()
		silent := s.do("POST", "", "")
		assert.Equal(t, 5*time.Second, time.Since(began))
		j.say("a").finish()
		assert.Equal(t, "a ∎", silent.rest())
	})
}

func TestAnAnswerThatDiesBeforeItsFirstByteKeepsItsKey(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		ended := results(&o)
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusOK)
			panic(http.ErrAbortHandler)
		}), anyAnswer(o))
		for range 2 {
			_, err := io.ReadAll(s.do("POST", "", "", keyed...).Body)
			assert.True(t, errors.Is(err, io.ErrUnexpectedEOF), err)
		}
		require.NoError(t, s.relay.Shutdown(t.Context()))
		require.Len(t, ended, 1)
		assert.Equal(t, "partial", (<-ended).Outcome())
	})
}

func TestAChosenIDKeepsAKnownAPIsPlainAnswer(t *testing.T) {
	for path, stored := range map[string]bool{"/v1/chat/completions": true, "/orders": false} {
		j := newJob()
		o := options(nil)
		o.Terminal = protocol.TerminalData("the end of other streams")
		s := serve(t, j, o)
		s.url += path
		s.leaveEarly(j, 1, "{}", choosing...)
		j.steps <- func(w http.ResponseWriter) { w.Header().Set("Content-Type", "application/json") }
		j.write(`{"choices":[]}`).finish()
		if got := s.do("GET", chosenAt, "", ann...); stored {
			assert.Equal(t, `{"choices":[]}`, got.text())
		} else {
			assert.Equal(t, 410, got.StatusCode)
		}
	}
}
