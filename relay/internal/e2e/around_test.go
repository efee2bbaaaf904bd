package e2e

import (
	"compress/gzip"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// These tests are about what an application has around its relay: middleware, clients and functions in Options.

type zipping struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (z zipping) Write(p []byte) (int, error) { return z.zip.Write(p) }

func TestCompressionOutsideMaySetItsHeaderFirst(t *testing.T) {
	for contentType, want := range map[string]string{"text/event-stream": "data: a\nid: ", "application/json": "data: a\n\n"} {
		for _, zipsToo := range []bool{false, true} {
			rl := relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", contentType)
				if zipsToo {
					w.Header().Add("Content-Encoding", "gzip") // as a reverse proxy copies it
					zip := gzip.NewWriter(w)
					defer zip.Close()
					w = zipping{w, zip}
				}
				io.WriteString(w, "data: a\n\n")
			}), anyAnswer(relay.Options{}))
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				zip := gzip.NewWriter(w)
				rl.ServeHTTP(zipping{w, zip}, r)
				zip.Close()
			}))
			t.Cleanup(server.Close)
			s := &site{t, rl, server.Client(), server.URL}
			assert.Contains(t, s.do("POST", "", "", "Stitch-Stream", chosen).text(), want)
			assert.Contains(t, s.do("GET", chosenAt, "").text(), want)
		}
	}
}

func TestAStreamThatPassesThroughResumesByItsOwnIDs(t *testing.T) {
	o := options(nil)
	o.Anonymous = false
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: after "+r.Header.Get("Last-Event-ID")+"\n\n")
	}), o)
	assert.Equal(t, "after 7 ∎", s.do("GET", "", "", "Last-Event-ID", "7").rest())
	assert.Equal(t, 400, s.do("GET", "", "", "Last-Event-ID", "7", "X-User", "ann").StatusCode)
	assert.Equal(t, 400, s.do("GET", chosenAt, "", "Last-Event-ID", "7").StatusCode)
	assert.Equal(t, 410, s.do("GET", "", "", "Last-Event-ID", chosen+".7").StatusCode)
}

func TestLogOwnerLogsNoCredential(t *testing.T) {
	for name, owner := range map[string]func(*http.Request) string{"the default": nil, "a cookie": relay.Credentials{Cookie: "session"}.Owner} {
		var log strings.Builder
		o := relay.Options{Owner: owner, LogOwner: true, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(500) }), o)
		s.do("POST", "", "", "Authorization", "Bearer secret", "Cookie", "session=secret").text()
		require.NoError(t, s.relay.Shutdown(t.Context()))
		assert.Contains(t, log.String(), "status=500", name)
		assert.NotContains(t, log.String(), "secret", name)
	}
}

func TestAPanicInAProtocolEndsOnlyItsRun(t *testing.T) {
	for name, o := range map[string]relay.Options{
		"at a last event with no blank line": {Terminal: func(protocol.Event) bool { panic("oops") }},
		"at the request":                     {Protocols: []protocol.Protocol{func(*http.Request) *protocol.Rules { panic("oops") }}},
		"at the header": {Protocols: []protocol.Protocol{func(*http.Request) *protocol.Rules {
			return &protocol.Rules{RecognizeHeader: func(http.Header) bool { panic("oops") }}
		}}},
	} {
		for _, body := range []string{"", `{"stream":true}`} {
			o.Logger = slog.New(slog.DiscardHandler)
			s := serve(t, newJob().write("data: {}\n").finish(), o)
			if resp, err := s.client.Do(s.request("POST", "", body)); err == nil {
				_, err = io.ReadAll(resp.Body)
				resp.Body.Close()
				assert.True(t, err != nil || resp.StatusCode == 410, name)
			}
			require.Eventually(t, func() bool { return s.relay.Stats().Running == 0 }, 10*time.Second, time.Millisecond, name)
		}
	}
}

func TestAPanicInAProtocolIsSurvivedWhileTheHandlerWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, o := newJob(), anyAnswer(options(nil))
		o.AISDK.Path = "/run"
		o.Protocols = []protocol.Protocol{func(*http.Request) *protocol.Rules {
			return &protocol.Rules{RecognizeHeader: func(http.Header) bool { panic("oops") }}
		}}
		s := serveOnPipes(t, j, o)
		stopped := s.later("POST", "", `{"id":"c"}`, ann...)
		synctest.Wait()
		assert.Equal(t, 204, s.do("POST", "/c/stop", "", ann...).StatusCode)
		assert.Equal(t, 410, (<-stopped).StatusCode)

		synctest.Wait()
		j.flush()
		assert.Equal(t, 410, s.do("POST", "/silent", "", ann...).StatusCode)
	})
}

// The client of a bare stream counts events, which are not the pieces that were stored.
func TestABareRawBodyIsNotResumedByCount(t *testing.T) {
	j := newJob()
	s := serve(t, j, relay.Options{})
	j.write("Warning\n").write("data: a\n\n").write("data: b\n\n").finish()
	bare := s.do("POST", "", "", "X-Goog-Api-Client", "genai-go")
	assert.Equal(t, "a b ∎", bare.rest())
	assert.Equal(t, 410, s.do("GET", bare.location()+"&stitch_after=1", "").StatusCode)
}

func TestTheTransportReadsARawBody(t *testing.T) {
	for _, tokens := range [][]string{{"Hello", " world"}, {"one\n\n", "two\n"}, {`{"a":1}` + "\n", `{"a":2}` + "\n"}} {
		for _, method := range []string{"POST", "GET"} {
			for _, pause := range []time.Duration{0, time.Minute} {
				synctest.Test(t, func(t *testing.T) {
					j := newJob().write(tokens[0])
					time.AfterFunc(pause, func() { j.write(tokens[1]).finish() })
					s := serveOnPipes(t, j, relay.Options{})
					s.client.Transport = transport.New(s.client.Transport, transport.Policy{})
					got, err := io.ReadAll(s.do(method, "", "").Body)
					assert.NoError(t, err, "%s %v", method, pause)
					assert.Equal(t, strings.Join(tokens, ""), string(got), "%s %v", method, pause)
				})
			}
		}
	}
}

func TestAFollowerCanStopATurnThatItCannotBeShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j, o := newJob(), options(nil)
		o.AISDK.Path = "/run"
		s := serveOnPipes(t, j, o)
		first := s.later("POST", "", `{"id":"c","messages":[{"id":"m","role":"assistant"}]}`, ann...)
		synctest.Wait()
		follower := s.do("GET", "/c/stream", "", ann...)
		j.say(startChunk)
		assert.Equal(t, "⚡", follower.rest())
		assert.Equal(t, 204, s.do("DELETE", follower.location(), "", ann...).StatusCode)
		assert.ErrorIs(t, <-j.cancelled, relay.ErrStopped)
		(<-first).text()
	})
}

func TestAStreamShortOfItsLengthIsPartial(t *testing.T) {
	for _, body := range []string{"data: a\n\n", "raw token"} {
		for length, end := range map[string]string{"9": "∎", "18": "⚡"} {
			j := newJob()
			j.steps <- func(w http.ResponseWriter) { w.Header().Set("Content-Length", length) }
			got := serve(t, j.write(body).finish(), relay.Options{}).do("POST", "", "").rest()
			assert.True(t, strings.HasSuffix(got, end), "%q of %s bytes: %s", body, length, got)
		}
	}
}
