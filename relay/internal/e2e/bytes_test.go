package e2e

import (
	"fmt"
	"io"
	"math/rand/v2"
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

func anyAnswer(o relay.Options) relay.Options {
	o.Answers = func(*http.Request) bool { return true }
	return o
}

// offsetAt returns the query that asks for what follows an answer's first n bytes.
func (r *reply) offsetAt(n int) string {
	stream, _, _ := strings.Cut(r.Header.Get("Stitch-Offset"), ".")
	return fmt.Sprint("?stitch_stream=", stream, "&stitch_after=", n)
}

func TestAnAnswerResumesAtAnyByte(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		random := rand.New(rand.NewPCG(20, 1))
		answer := make([]byte, 700_000)
		rand.NewChaCha8([32]byte{}).Read(answer)
		home := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "identity", r.Header.Get("Accept-Encoding"))
			w.Header().Set("Content-Type", "audio/mpeg")
			w.Header().Set("Content-Location", "/speech/7")
			sizes := rand.New(rand.NewPCG(20, 2))
			for rest := answer; len(rest) > 0; {
				n := min(len(rest), sizes.IntN(1<<sizes.IntN(19)))
				w.Write(rest[:n])
				rest = rest[n:]
			}
		}), anyAnswer(near))
		away := serve(t, nil, far)

		first := home.do("POST", "", "prompt", keyed...)
		require.True(t, string(answer) == first.text())
		assert.Empty(t, first.Header.Get("Stitch-Cursor"), "a client of an earlier release must leave it alone")
		assert.Equal(t, "/speech/7", first.location())
		assert.Equal(t, "private, no-store", first.Header.Get("Cache-Control"))
		assert.True(t, string(answer) == away.do("POST", "", "prompt", keyed...).text())
		for range 20 {
			at := random.IntN(len(answer))
			rest := away.do("GET", first.offsetAt(at), "", keyed...)
			require.True(t, string(answer[at:]) == rest.text())
			assert.Equal(t, "audio/mpeg 700000", rest.Header.Get("Content-Type")+" "+rest.Header.Get("Stitch-Length"))
		}
		assert.Equal(t, 204, away.do("GET", first.offsetAt(len(answer)), "", keyed...).StatusCode)
		assert.Equal(t, 410, away.do("GET", first.offsetAt(len(answer)+1), "", keyed...).StatusCode)
		assert.Equal(t, 410, away.do("GET", first.offsetAt(0), "", "X-User", "2").StatusCode)
	})
}

func TestWhichAnswersAreStored(t *testing.T) {
	for name, tc := range map[string]struct {
		header    http.Header
		status    int
		mark, typ string
	}{
		"JSON":            {http.Header{"Content-Type": {"application/json"}}, 200, "Stitch-Offset", "application/json"},
		"no type":         {nil, 200, "Stitch-Offset", "text/html; charset=utf-8"},
		"an event stream": {http.Header{"Content-Type": {"text/event-stream"}}, 200, "Stitch-Cursor", "text/event-stream"},
		"another status":  {http.Header{"Content-Type": {"application/json"}}, 201, "", "application/json"},
		"a rare coding":   {http.Header{"Content-Type": {"application/json"}, "Content-Encoding": {"compress"}}, 200, "", "application/json"},
	} {
		runs := 0
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			runs++
			for key, values := range tc.header {
				w.Header()[key] = values
			}
			w.WriteHeader(tc.status)
			io.WriteString(w, "<p>\ndata: a\n\n")
		}), anyAnswer(options(nil)))
		for range 2 {
			got := s.do("POST", "", "", keyed...)
			got.text()
			assert.Equal(t, tc.status, got.StatusCode, name)
			assert.Equal(t, tc.typ, got.Header.Get("Content-Type"), name)
			for _, mark := range []string{"Stitch-Offset", "Stitch-Cursor"} {
				assert.Equal(t, mark == tc.mark, got.Header.Get(mark) != "", name)
			}
		}
		assert.Equal(t, tc.mark == "", runs == 2, "%s: an answer that passes through frees its key", name)
	}
}

func TestAnAnswerPastTheLimitIsNeverWhole(t *testing.T) {
	for _, length := range []string{"", "150"} {
		o := anyAnswer(options(nil))
		o.MaxStreamSize = 100
		ended := results(&o)
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", length)
			for range 3 {
				io.WriteString(w, strings.Repeat("x", 50))
			}
		}), o)
		first := s.do("POST", "", "")
		body, err := io.ReadAll(first.lines)
		assert.Len(t, body, 100)
		assert.Error(t, err)
		assert.Equal(t, relay.ErrTooLarge, (<-ended).Err)
		assert.Equal(t, 410, s.do("GET", first.offsetAt(100), "").StatusCode)
	}
}

const ollamaWord, ollamaDone = `{"model":"m","response":"a","done":false}` + "\n", `{"done":true}` + "\n"

func TestAKnownAnswersLengthIsNoPromise(t *testing.T) {
	o := anyAnswer(options(nil))
	o.Protocols = protocol.All()
	ended := results(&o)
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		w.Header().Set("Content-Length", fmt.Sprint(len(ollamaWord)))
		io.WriteString(w, ollamaWord)
	}), o)
	first := s.do("POST", "/api/generate", "{}")
	body, err := io.ReadAll(first.lines)
	assert.Equal(t, ollamaWord, string(body))
	assert.Error(t, err)
	assert.Empty(t, first.Header.Get("Stitch-Length"))
	assert.False(t, (<-ended).Complete)
	assert.Equal(t, 410, s.do("GET", first.offsetAt(len(body)), "").StatusCode)
}

func TestAnAnswerIsCompleteAtItsLastLine(t *testing.T) {
	o := anyAnswer(options(nil))
	o.Protocols = protocol.All()
	ended := results(&o)
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/x-ndjson")
		for _, b := range []byte(ollamaWord + ollamaDone) {
			w.Write([]byte{b})
		}
		panic(http.ErrAbortHandler)
	}), o)
	assert.Equal(t, ollamaWord+ollamaDone, s.do("POST", "/api/generate", "{}").text())
	assert.True(t, (<-ended).Complete)
}

func TestAnAnswerEndsAtItsLengthWhileItsHandlerSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		saved, began := make(chan error), time.Now()
		s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", "2")
			io.WriteString(w, "{}")
			time.Sleep(time.Minute)
			saved <- r.Context().Err()
		}), anyAnswer(options(nil)))
		first := s.do("POST", "", "")
		assert.Equal(t, "{}", first.text())
		synctest.Wait()
		assert.Equal(t, 204, s.do("DELETE", first.offsetAt(0), "").StatusCode)
		assert.Zero(t, time.Since(began), "its connection is free at once")
		assert.NoError(t, <-saved)
	})
}

func TestAnInnerRelaysMarksDoNotPassThrough(t *testing.T) {
	inner := relay.New(echo, anyAnswer(options(nil)))
	got := serve(t, inner, options(nil)).do("POST", "", "{}")
	assert.Equal(t, "{}", got.text())
	assert.Empty(t, got.Header.Get("Stitch-Offset"), "a client would ask the outer relay for the rest")
}
