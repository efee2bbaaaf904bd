package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestWhatAClientGets(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		type key struct{}
		rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
			w.Header().Set("Set-Cookie", "a=b")
			w.Header().Set("X-Model", "m")
			w.Header().Set("Access-Control-Expose-Headers", "X-Model")
			w.(http.Flusher).Flush()
			body, _ := io.ReadAll(r.Body)
			fmt.Fprintf(w, "\uFEFF: beat\nretry: 9\n\nid: own\r\nevent: a\r\ndata:  %s\r\ndata\r\n\r\nevent: b\n\ndata: %v", body, r.Context().Value(key{}))
		}), o)
		requests := 0
		s := serve(t, nil, o)
		outer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			requests++
			w.Header().Set("X-Request", fmt.Sprint(requests))
			rl.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), key{}, "value")))
		}))
		defer outer.Close()
		s.url = outer.URL

		first := s.do("POST", "?a=%2f&b", "prompt")
		events := func(r *reply) string {
			return "retry: 250\nevent: a\ndata:  prompt\ndata: \nid: " + r.id("1") + "\n\nevent: b\nid: " + r.id("2") + "\n\ndata: value\nid: " + r.id("3") + "\n\n" + r.endLine("3")
		}
		assert.Equal(t, "id: "+first.id("0")+"\n"+events(first), first.text())
		assert.Regexp(t, `^\?a=%2f&b&stitch_stream=[0-9a-f]{32}&stitch_run=[0-9a-f]{12}$`, first.location())

		again := s.do("GET", first.location(), "")
		assert.Equal(t, "id: "+first.id("0")+"\n"+events(first), again.text())
		for cookie, r := range map[string]*reply{"a=b": first, "": again} {
			r.Header.Del("Date")
			r.Header.Del("Content-Length")
			assert.Equal(t, cookie, r.Header.Get("Set-Cookie"))
			r.Header.Del("Set-Cookie")
			assert.Regexp(t, `^[0-9a-f]{12}$`, r.Header.Get("Stitch-Run"))
			r.Header.Del("Stitch-Run")
			assert.Equal(t, http.Header{
				"Content-Type": {"text/event-stream; charset=utf-8"}, "Content-Location": {first.location()}, "X-Model": {"m"},
				"Cache-Control": {"private, no-store"}, "X-Accel-Buffering": {"no"}, "Incremental": {"?1"}, "Stitch-Cursor": {first.id("0")}, "Stitch-Heartbeat": {"10"},
				"Access-Control-Expose-Headers": {"X-Model, Content-Location, Stitch-Cursor, Stitch-Run, Stitch-Heartbeat"}, "X-Request": {map[*reply]string{first: "1", again: "2"}[r]},
			}, r.Header)
		}

		get := s.do("GET", "", "prompt")
		assert.Equal(t, "id: "+get.id("0")+"\n\n"+events(get), get.text())
	})
}

func TestTheHandlerOutlivesItsConnection(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		j := newJob().say("a")
		s := serve(t, j, o)
		first := s.do("POST", "", "")
		assert.Equal(t, "a", first.next())
		first.Body.Close()

		j.say("b")
		byID, byLocation := s.do("POST", "", "", "Last-Event-ID", first.id("1")), s.do("GET", first.location(), "")
		assert.Equal(t, "b", byID.next())
		j.say("c").finish()
		assert.Equal(t, "c ∎", byID.rest())
		assert.Equal(t, "a b c ∎", byLocation.rest())
		assert.Equal(t, 204, s.do("GET", "", "", "Last-Event-ID", first.id("3")).StatusCode)
		assert.EqualValues(t, 1, j.runs.Load())
	})
}

func TestADefaultStitchClientSurvivesEveryCut(t *testing.T) {
	for _, method := range []string{"GET", "POST"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			j := newJob()
			ssetest.EveryCut(t, ssetest.Script{Handler: relay.New(j, relay.Options{})}, ssetest.Destroy, func(s *ssetest.Server) (got []string, err error) {
				j.say("a").say("a").say("[DONE]").finish().runs.Store(0)
				req, _ := http.NewRequest(method, s.URL, nil)
				resp, err := transport.Wrap(s.Client(), transport.Policy{Delay: -1, MaxWait: 1}).Do(req)
				if err != nil {
					return nil, err
				}
				defer resp.Body.Close()
				body, err := io.ReadAll(resp.Body)
				for _, e := range whatwg.Parse(string(body)).Events {
					got = append(got, e.Data)
				}
				assert.Len(t, got, 3)
				assert.EqualValues(t, 1, j.runs.Load())
				return got, err
			})
		})
	}
}

func TestOtherResponsesPassThrough(t *testing.T) {
	proceed := make(chan struct{})
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.RawQuery {
		case "flush":
			w.Header().Set("Trailer", "X-Cost")
			w.WriteHeader(http.StatusEarlyHints)
			io.WriteString(w, "data: a\n\n")
			w.(http.Flusher).Flush()
			<-proceed
			w.Header().Set("X-Cost", "7")
		case "hijack":
			conn, _, _ := http.NewResponseController(w).Hijack()
			io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nraw")
			conn.Close()
		case "error":
			w.Header().Set("Content-Type", "text/event-stream")
			w.WriteHeader(http.StatusTeapot)
			io.WriteString(w, "id: own\n")
		case "panic":
			panic("no")
		}
	}), options(nil))

	flushed := s.do("GET", "?flush", "")
	assert.Equal(t, "a", flushed.next())
	close(proceed)
	assert.Empty(t, flushed.text())
	assert.Equal(t, "7", flushed.Trailer.Get("X-Cost"))
	assert.Empty(t, flushed.location())
	assert.Equal(t, "raw", s.do("GET", "?hijack", "").text())
	assert.Equal(t, "id: own\n", s.do("GET", "?error", "").text())
	assert.Equal(t, 200, s.do("OPTIONS", "?stitch_stream=x", "").StatusCode)
	_, err := s.client.Do(s.request("POST", "?panic", ""))
	assert.Error(t, err)
}

func TestDeleteStopsTheRun(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		j := newJob().say("a")
		s := serve(t, j, o)
		first := s.do("POST", "", "", "X-User", "1")
		assert.Equal(t, "a", first.next())
		assert.Equal(t, 204, s.do("DELETE", first.location(), "", "X-User", "1").StatusCode)
		<-j.cancelled
		assert.Equal(t, "⚡", first.rest())
	})
}

func TestPartialNeverLooksComplete(t *testing.T) {
	for name, then := range map[string]func(*job, *relay.Options){
		"panic": func(j *job, _ *relay.Options) {
			j.write("data: half").steps <- func(http.ResponseWriter) { panic("no") }
		},
		"abort":         func(j *job, _ *relay.Options) { j.steps <- func(http.ResponseWriter) { panic(http.ErrAbortHandler) } },
		"too large":     func(j *job, o *relay.Options) { o.MaxStreamSize = 50; j.say(strings.Repeat("x", 50)).say("b") },
		"endless":       func(j *job, o *relay.Options) { o.MaxStreamSize = 50; j.write(strings.Repeat("x", 50)) },
		"half an event": func(j *job, _ *relay.Options) { j.write(`data: {"n":2,"text":"hal`).finish() },
		"half a field":  func(j *job, _ *relay.Options) { j.write("da").finish() },
		"no terminal": func(j *job, o *relay.Options) {
			o.Terminal = protocol.TerminalData("[DONE]")
			j.write("data: [DO").finish()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withEachStore(t, func(t *testing.T, o relay.Options) {
				j := newJob().say("a")
				then(j, &o)
				s := serve(t, j, o)
				first := s.do("POST", "", "")
				assert.Equal(t, "a ⚡", first.rest())
				assert.Equal(t, "a ⚡", s.do("GET", first.location(), "").rest())
				assert.Equal(t, 410, s.do("GET", "", "", "Last-Event-ID", first.id("1")).StatusCode)

				s.client = transport.Wrap(s.client, transport.Policy{MaxWait: 1})
				_, err := io.ReadAll(s.do("GET", first.location(), "").Body)
				assert.ErrorIs(t, err, transport.ErrExpired)
			})
		})
	}
}

func TestTheTerminalEventMakesAStreamComplete(t *testing.T) {
	o := options(nil)
	o.Terminal = protocol.TerminalData("[DONE]")
	j := newJob().say("[DONE]")
	j.steps <- func(http.ResponseWriter) { panic(http.ErrAbortHandler) }
	assert.Equal(t, "[DONE] ∎", serve(t, j, o).do("POST", "", "").rest())
}

func TestShutdown(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		j := newJob().say("a")
		s := serve(t, j, o)
		first := s.do("POST", "", "")
		done := make(chan error)
		go func() { done <- s.relay.Shutdown(t.Context()) }()
		require.Eventually(t, func() bool {
			w := httptest.NewRecorder()
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			s.relay.ServeHTTP(w, httptest.NewRequestWithContext(ctx, "HEAD", "/", nil))
			return w.Code == 503
		}, patience, tick)
		resumed := s.do("GET", first.location(), "")
		j.say("b").finish()
		require.NoError(t, <-done)
		assert.Equal(t, "a b ∎", resumed.rest())

		s = serve(t, j.say("a"), o)
		first = s.do("POST", "", "")
		assert.Equal(t, "a", first.next())
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		assert.ErrorIs(t, s.relay.Shutdown(ctx), context.Canceled)
		assert.Equal(t, "⚡", first.rest())
	})
}
