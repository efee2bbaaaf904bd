package e2e

import (
	"bytes"
	"context"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

func TestABodyThatIsOnlyAnnouncedBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveOnPipes(t, echo, relay.Options{})
		defer time.Sleep(time.Second) // the server pauses before it closes such a connection
		for range 4 {
			body, writer := io.Pipe()
			defer writer.Close()
			req := s.request("POST", "", "")
			req.Body, req.GetBody, req.ContentLength = body, nil, 32<<20
			go s.client.Do(req)
			writer.Write([]byte("x"))
		}
		synctest.Wait()
		assert.EqualValues(t, 4*4096, s.relay.Stats().RequestMemory)
		large := strings.Repeat("0123456789", 100_000)
		assert.True(t, large == s.do("POST", "", large).text())
	})
}

func TestAPreflightUnderFollow(t *testing.T) {
	rl := relay.New(nil, relay.Options{AllowOrigins: []string{"https://app.example"}})
	for origin, methods := range map[string]string{"https://app.example": "GET, POST, DELETE", "https://other.example": ""} {
		w, r := httptest.NewRecorder(), httptest.NewRequest("OPTIONS", "/answer?stitch_stream="+strings.Repeat("a", 32), nil)
		r.Header.Set("Origin", origin)
		rl.Follow(w, r, "chat")
		assert.Equal(t, 204, w.Code)
		assert.Equal(t, methods, w.Header().Get("Access-Control-Allow-Methods"))
	}
}

func TestALongQueryLeavesRoomInTheHeader(t *testing.T) {
	j := newJob()
	s := serve(t, j, relay.Options{Owner: func(r *http.Request) string { return r.URL.Query().Get("token") }})
	token := "token=" + strings.Repeat("t", 1500)
	for prompt, kept := range map[int]bool{1000: true, 3900: false} {
		j.say("a").finish()
		query := "?a=1&q=" + strings.Repeat("x", prompt) + "&" + token
		first := s.do("GET", query, "")
		var header bytes.Buffer
		first.Header.Write(&header)
		assert.Less(t, header.Len(), 4000)
		assert.Equal(t, kept, strings.HasPrefix(first.location(), query))
		assert.Equal(t, "a ∎", s.do("GET", first.location(), "").rest())
	}
}

func TestUploadedFilesGoAfterTheHandler(t *testing.T) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	file, _ := form.CreateFormFile("file", "a.txt")
	io.WriteString(file, "contents")
	form.Close()

	for _, parsedBy := range []string{"handler", "option", "middleware"} {
		t.Run(parsedBy, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("TMPDIR", dir)
			parse := func(who string, r *http.Request) {
				if who == parsedBy {
					assert.NoError(t, r.ParseMultipartForm(0))
				}
			}
			files := func() int {
				entries, _ := os.ReadDir(dir)
				return len(entries)
			}
			j, o := newJob().say("a"), options(nil)
			o.Name = func(r *http.Request) string { parse("option", r); return "" }
			rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				parse("handler", r)
				j.ServeHTTP(w, r)
			}), o)
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				parse("middleware", r)
				rl.ServeHTTP(w, r)
			}))
			s := &site{t, rl, server.Client(), server.URL}
			first := s.do("POST", "", body.String(), "Content-Type", form.FormDataContentType(), "X-User", "ann")
			first.next()
			first.Body.Close()
			server.Close() // it waits until net/http has finished with the request
			assert.Equal(t, 1, files(), "the handler still runs")

			j.finish()
			require.NoError(t, rl.Shutdown(t.Context()))
			assert.Zero(t, files())
		})
	}
}

func TestARetryJoinsItsRunDuringADrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob().say("a")
		s := serveOnPipes(t, j, options(nil))
		s.do("POST", "", "prompt", keyed...).next()
		go s.relay.Shutdown(context.Background())
		synctest.Wait()

		assert.Equal(t, 503, s.do("POST", "", "prompt", "X-User", "1", "Idempotency-Key", "another").StatusCode)
		retry := s.do("POST", "", "prompt", keyed...)
		j.say("b").finish()
		assert.Equal(t, "a b ∎", retry.rest())
	})
}

func TestAStopOfAKeyGivesEveryWaitingRequest410(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		j := newJob()
		home, away := serve(t, j, near), serve(t, j, far)
		first := home.later("POST", "", "prompt", keyed...)
		j.awaitRuns(t, 1)
		retry := away.later("POST", "", "prompt", keyed...)
		require.Eventually(t, func() bool { return away.relay.Stats().Readers == 1 }, patience, tick)
		away.do("DELETE", "?stitch_key=k", "", keyed...)
		assert.Equal(t, 410, (<-first).StatusCode)
		assert.Equal(t, 410, (<-retry).StatusCode)
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestAnOwnerOverItsLimitIsToldSo(t *testing.T) {
	j, o := newJob().say("a"), options(nil)
	o.MaxPerOwner = 1
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		w.WriteHeader(200)
		j.ServeHTTP(w, r)
	}), o)
	s.do("POST", "", "").next()
	assert.Equal(t, 429, s.do("POST", "", "").StatusCode)
	assert.Equal(t, relay.ErrOwnerLimit, <-j.cancelled)
}
