package application

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/transport"
)

// The application's model says a question again, five words a second.
const proverb = "a stitch in time saves nine "

// long outlasts any test, unless it is stopped.
var long = strings.Repeat(proverb, 50)

// answerTo returns the data of an answer's events.
func answerTo(question string) (data []string) {
	for word := range strings.FieldsSeq(question) {
		data = append(data, `"`+word+` "`)
	}
	return append(data, "[DONE]")
}

func (s site) ask(t *testing.T, client *http.Client, path, token, question string) *http.Response {
	t.Helper()
	resp := send(t, client, s.request(t, "POST", path, token, fmt.Sprintf(`{"question":%q}`, question)))
	require.Equal(t, http.StatusOK, resp.StatusCode)
	return resp
}

// tellFailed sends the application a notice, as the relay would, and returns the status.
func (s site) tellFailed(t *testing.T, answer *http.Response, password string) int {
	req := s.request(t, "POST", "/ended", "", fmt.Sprintf(`{"run":%q,"outcome":"failed"}`, answer.Header.Get("Stitch-Run")))
	req.SetBasicAuth("relay", password)
	return send(t, plain, req).StatusCode
}

func locationOf(t *testing.T, resp *http.Response) string {
	location := resp.Header.Get("Content-Location")
	require.NotEmpty(t, location)
	return resp.Request.URL.Path + location
}

// read returns the data of a stream's events, up to most of them.
func read(resp *http.Response, most int) (data []string, err error) {
	for event, err := range transport.Events(resp) {
		if err != nil {
			return data, err
		}
		if data = append(data, event.Data); len(data) == most {
			break
		}
	}
	return data, nil
}

const all = -1

func mustRead(t *testing.T, resp *http.Response, most int) []string {
	t.Helper()
	data, err := read(resp, most)
	require.NoError(t, err)
	return data
}

// resuming returns Stitch's client, which sends a new token with each resume.
func (s site) resuming(t *testing.T, user string, below http.RoundTripper) *http.Client {
	return &http.Client{Timeout: patience, Transport: transport.New(below, transport.Policy{
		Prepare: func(req *http.Request) error {
			req.Header.Set("Authorization", "Bearer "+s.login(t, user))
			return nil
		},
	})}
}

// A dropping network breaks its first response after an event or two.
type dropping struct {
	whileDown func()
	requests  int
}

func (n *dropping) RoundTrip(req *http.Request) (*http.Response, error) {
	n.requests++
	resp, err := plain.Transport.RoundTrip(req)
	if err == nil && n.requests == 1 {
		resp.Body = &droppedBody{resp.Body, 150, n.whileDown}
	}
	return resp, err
}

type droppedBody struct {
	io.ReadCloser
	left      int
	whileDown func()
}

func (b *droppedBody) Read(p []byte) (int, error) {
	if b.left == 0 {
		b.Close()
		b.whileDown()
		return 0, io.ErrUnexpectedEOF
	}
	n, err := b.ReadCloser.Read(p[:min(len(p), b.left)])
	b.left -= n
	return n, err
}

func TestAnswers(t *testing.T) {
	t.Parallel()
	d := deploy(t)
	s := d.nginx
	run := func(name string, test func(t *testing.T, user string)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, strings.ReplaceAll(name, " ", "-"))
		})
	}

	run("a drop across a renewal", func(t *testing.T, user string) {
		first := s.login(t, user)
		network := &dropping{whileDown: func() {
			await(t, "the token did not expire", func() bool { return s.do(t, "GET", "/me", first).StatusCode == http.StatusUnauthorized })
		}}
		question := strings.Repeat(proverb, 3)
		resp := s.ask(t, s.resuming(t, user, network), "/chat", first, question)
		assert.Equal(t, answerTo(question), mustRead(t, resp, all))
		assert.GreaterOrEqual(t, network.requests, 2)
		assert.Equal(t, savedAnswer{question, "complete"}, s.saved(t, user))
	})

	run("another user can neither read nor stop it", func(t *testing.T, user string) {
		question := strings.Repeat(proverb, 2)
		resp := s.ask(t, plain, "/chat", s.login(t, user), question)
		for _, method := range []string{"GET", "DELETE"} {
			for token, want := range map[string]int{s.login(t, "mallory"): http.StatusGone, "": http.StatusUnauthorized} {
				req := s.request(t, method, locationOf(t, resp), token, "")
				req.Header.Set("X-User", user)
				assert.Equal(t, want, send(t, plain, req).StatusCode, method)
			}
		}
		assert.Equal(t, answerTo(question), mustRead(t, resp, all))
	})

	run("a user who signed out gets 401", func(t *testing.T, user string) {
		location := locationOf(t, s.ask(t, plain, "/chat", s.login(t, user), proverb))
		token := s.login(t, user)
		require.Equal(t, http.StatusOK, s.do(t, "GET", location, token).StatusCode)
		text(t, s.do(t, "POST", "/logout", token))
		for _, method := range []string{"GET", "DELETE"} {
			resp := s.do(t, method, location, token)
			assert.Equal(t, http.StatusUnauthorized, resp.StatusCode, method)
			assert.Equal(t, "Bearer", resp.Header.Get("WWW-Authenticate"), method)
		}
		assert.Equal(t, answerTo(proverb), mustRead(t, s.do(t, "GET", location, s.login(t, user)), all))
	})

	run("a generator that raises is partial", func(t *testing.T, user string) {
		data, err := read(s.ask(t, s.resuming(t, user, plain.Transport), "/chat", s.login(t, user), "a stitch crash"), all)
		assert.Equal(t, []string{`"a "`, `"stitch "`}, data)
		assert.ErrorIs(t, err, transport.ErrExpired)
		assert.Equal(t, savedAnswer{"a stitch ", "failed"}, s.saved(t, user))
	})

	run("it looks whole with no terminal flag", func(t *testing.T, user string) {
		relay, _ := d.anotherRelay(t, "--auth-url", d.app.url("/auth"))
		resp := relay.ask(t, s.resuming(t, user, plain.Transport), "/chat", s.login(t, user), "a stitch crash")
		assert.Equal(t, []string{`"a "`, `"stitch "`}, mustRead(t, resp, all))
	})

	run("a route with another last event is whole", func(t *testing.T, user string) {
		resp := s.ask(t, s.resuming(t, user, plain.Transport), "/report", s.login(t, user), "")
		assert.Equal(t, []string{"50", `"the report for ` + user + `"`}, mustRead(t, resp, all))
		assert.Equal(t, http.StatusNoContent, s.do(t, "GET", locationOf(t, resp)+"&stitch_after=2", s.login(t, user)).StatusCode)
	})

	run("a complete one stays complete", func(t *testing.T, user string) {
		resp := s.ask(t, plain, "/chat", s.login(t, user), "thanks")
		require.Equal(t, answerTo("thanks"), mustRead(t, resp, 2))
		// Some SDKs leave at the last event, and their client takes that for a stop.
		assert.Equal(t, http.StatusNoContent, s.do(t, "DELETE", locationOf(t, resp), s.login(t, user)).StatusCode)
		require.Equal(t, http.StatusOK, s.tellFailed(t, resp, hookSecret))
		assert.Equal(t, savedAnswer{"thanks ", "complete"}, s.saved(t, user))
	})

	run("a stopped one is saved as stopped", func(t *testing.T, user string) {
		resp := s.ask(t, plain, "/chat", s.login(t, user), long)
		mustRead(t, resp, 2)
		assert.Equal(t, http.StatusNoContent, s.do(t, "DELETE", locationOf(t, resp), s.login(t, user)).StatusCode)
		saved := s.saved(t, user)
		assert.Equal(t, "stopped", saved.Outcome)
		assert.True(t, strings.HasPrefix(saved.Text, "a stitch "), saved.Text)

		assert.Equal(t, http.StatusForbidden, s.tellFailed(t, resp, "a guess"))
		assert.Equal(t, saved, s.saved(t, user), "neither the model nor an outsider may change it")
		require.Equal(t, http.StatusOK, s.tellFailed(t, resp, hookSecret))
		assert.Equal(t, savedAnswer{saved.Text, "failed"}, s.saved(t, user), "the model must have stopped")
	})

	run("a client cannot choose its run", func(t *testing.T, user string) {
		run := s.ask(t, plain, "/chat", s.login(t, user), "mine").Header.Get("Stitch-Run")
		req := s.request(t, "POST", "/chat", s.login(t, "eve"), `{"question":"hers"}`)
		req.Header.Set("Stitch-Run", run)
		assert.Equal(t, answerTo("hers"), mustRead(t, send(t, plain, req), 2))
		assert.Equal(t, savedAnswer{"mine ", "complete"}, s.saved(t, user))
	})

	// nginx has 4 KB for a response's header, and the location repeats the query.
	run("a long query", func(t *testing.T, user string) {
		network := &dropping{whileDown: func() {}}
		resp := s.ask(t, s.resuming(t, user, network), "/chat?q="+strings.Repeat("x", 3900), s.login(t, user), proverb)
		assert.Equal(t, answerTo(proverb), mustRead(t, resp, all))
		assert.GreaterOrEqual(t, network.requests, 2)
	})

	run("the guide's try", func(t *testing.T, _ string) {
		program.Find(t, "curl", "apt-get install curl")
		try := exec.Command("sh", "-c", d.guide.Block(t, "curl "))
		try.Dir = t.TempDir()
		out, err := try.Output()
		require.NoError(t, err)
		var data []string
		for line := range strings.Lines(string(out)) {
			if value, ok := strings.CutPrefix(line, "data: "); ok {
				data = append(data, strings.TrimSuffix(value, "\n"))
			}
		}
		whole := answerTo(proverb)
		require.GreaterOrEqual(t, len(data), len(whole), "%s", out)
		assert.Equal(t, slices.Concat(whole[:len(data)-len(whole)], whole), data)
		assert.Contains(t, string(out), "relay: ")
		assert.Equal(t, savedAnswer{proverb, "complete"}, s.saved(t, "ada"))
	})
}
