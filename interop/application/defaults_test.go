package application

import (
	"fmt"
	"io"
	"net/http"
	"net/http/cookiejar"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
	"github.com/stitch/stitch/transport"
)

// browser returns a client that has signed in with a cookie, and resumes.
func (s site) browser(t *testing.T, user string, below http.RoundTripper) *http.Client {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	text(t, send(t, &http.Client{Jar: jar, Transport: plain.Transport}, s.request(t, "POST", "/cookie/login/"+user, "", "")))
	return transport.Wrap(&http.Client{Jar: jar, Timeout: patience, Transport: below}, transport.Policy{})
}

func TestMistakesAndHabits(t *testing.T) {
	t.Parallel()
	d := deploy(t)

	for name, flags := range map[string][]string{
		"a wrong cookie name":             {"--owner-cookie", "sesion"},
		"an auth route that names nobody": {"--auth-url", d.app.url("/openapi.json")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			id, admin := strings.Repeat("5e", 16), program.FreeAddr(t)
			// stolen returns what somebody else gets who knows the answer's id.
			stolen := func(s site) int {
				req := s.request(t, "POST", "/cookie/chat", "", `{"question":"my secret"}`)
				req.Header.Set("Stitch-Stream", id)
				resp := send(t, s.browser(t, "ada", plain.Transport), req)
				assert.Equal(t, answerTo("my secret"), mustRead(t, resp, all))
				assert.NotEmpty(t, resp.Header.Get("Stitch-Run"))
				return s.do(t, "GET", "/cookie/chat?stitch_stream="+id, "").StatusCode
			}
			open, _ := d.anotherRelay(t, append(flags, "--anonymous")...)
			require.Equal(t, http.StatusOK, stolen(open))

			s, relay := d.anotherRelay(t, append(flags, "--admin", admin)...)
			assert.Equal(t, http.StatusGone, stolen(s))
			assert.Equal(t, http.StatusGone, stolen(s))
			assert.Contains(t, text(t, site(admin).do(t, "GET", "/metrics", "")), "\nstitch_unowned_total 2\n")
			assert.Equal(t, 1, strings.Count(relay.Log(), "was not relayed"), relay.Log())
		})
	}

	t.Run("a cookie that is good once", func(t *testing.T) {
		t.Parallel()
		s, _ := d.anotherRelay(t, "--paths", "/cookie/chat", "--auth-url", d.app.url("/cookie/auth"))
		network := &dropping{whileDown: func() {}}
		browser := s.browser(t, "ada", network)
		for range 2 {
			assert.Equal(t, answerTo(proverb), mustRead(t, s.ask(t, browser, "/cookie/chat", "", proverb), all))
		}
		assert.Equal(t, 3, network.requests, "two questions and a resume")
	})

	for _, flags := range [][]string{nil, {"--answers", "/tokens"}} {
		t.Run(fmt.Sprint("raw tokens", flags), func(t *testing.T) {
			t.Parallel()
			s, relay := d.anotherRelay(t, append(flags, "--log-level", "info")...)
			first := make([]byte, len(proverb))
			_, err := io.ReadFull(s.ask(t, plain, "/tokens", "", strings.Repeat(long, 10)).Body, first)
			require.NoError(t, err, "they come long before the end")
			assert.Equal(t, proverb, string(first))

			assert.Equal(t, proverb, text(t, s.ask(t, plain, "/tokens", "", proverb)))
			await(t, "it was not logged as complete", func() bool { return strings.Contains(relay.Log(), "end=complete") })

			if flags != nil {
				network := &dropping{whileDown: func() {}}
				question := strings.Repeat(strings.Repeat("x", 40)+" ", 6)
				assert.Equal(t, question, text(t, s.ask(t, transport.Wrap(&http.Client{Transport: network}, transport.Policy{}), "/tokens", "", question)))
				assert.GreaterOrEqual(t, network.requests, 2)
			}
		})
	}
}
