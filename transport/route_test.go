package transport_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func post(t *testing.T, server *ssetest.Server, rules transport.Rules, header ...string) (string, error) {
	client := transport.Wrap(server.Client(), quick(transport.Policy{Rules: rules}))
	return readAll(t, client, request(t, "POST", server.URL+"/run?key=1", "prompt", header...))
}

// asked lists a server's requests as method, URL and body.
func asked(server *ssetest.Server) (out []string) {
	for _, r := range server.Requests() {
		out = append(out, strings.TrimSpace(r.Method+" "+r.URL.String()+" "+string(r.Body)))
	}
	return out
}

const thePost = "POST /run?key=1 prompt"

func TestAPostIsSentOnceAndPassesThrough(t *testing.T) {
	server := serve(t, drop(ev(1, 2)+"data: ha"))
	got, err := post(t, server, transport.Rules{})
	assert.Equal(t, ev(1, 2)+"data: ha", got)
	e := partial(t, err, transport.ErrNotResumable)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.EqualValues(t, 2, e.Events)
	assert.Equal(t, "2", e.Cursor)
	assert.Equal(t, []string{thePost}, asked(server))

	server = serve(t, stall("data: no line end"))
	body := open(t, transport.Wrap(server.Client(), transport.Policy{MaxEventSize: 4}), request(t, "POST", server.URL, ""))
	assert.Equal(t, "data: no line end", readN(t, body, 17))
}

func TestWhichRequestResumes(t *testing.T) {
	declines := func(*http.Request, transport.State) error { return transport.ErrNotResumable }
	byData := func(e transport.Event) []byte { return e.Data }
	toQuery := func(next *http.Request, s transport.State) error {
		next.URL.Path, next.URL.RawQuery = s.Header.Get("X-Run"), url.Values{"after": {s.Cursor}}.Encode()
		return nil
	}
	first := drop(ev(1)).with("X-Run", "/runs/7")
	located := first.with("Content-Location", "?stream=7")
	for name, tc := range map[string]struct {
		rules          transport.Rules
		header         []string
		first          conn
		second, cursor string // none: not resumable
	}{
		"Resume":                {rules: transport.Rules{Resume: toQuery, Cursor: byData}, first: located, second: "GET /runs/7?after=event+1", cursor: "event 1"},
		"Resume declines":       {rules: transport.Rules{Resume: declines}, first: first},
		"location":              {first: located, second: "GET /run?stream=7", cursor: "1"},
		"location goes by id":   {rules: transport.Rules{Resume: declines, Cursor: byData, Resend: true}, first: located, second: "GET /run?stream=7", cursor: "1"},
		"location elsewhere":    {first: first.with("Content-Location", "http://127.0.0.1:1/x")},
		"location, nothing yet": {first: drop("").with("Content-Location", "/s"), second: "GET /s"},
		"Resend":                {rules: transport.Rules{Resend: true}, first: first, second: thePost, cursor: "1"},
		"Resend with no cursor": {rules: transport.Rules{Resend: true}, first: drop("")},
		"Resend with a key":     {rules: transport.Rules{Resend: true}, header: []string{"idempotency-key", "k"}, first: drop(""), second: thePost},
		"Resume leaves": {first: first, rules: transport.Rules{Resume: func(next *http.Request, _ transport.State) error {
			next.URL.Host = "127.0.0.1:1"
			return nil
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, tc.first)
			_, err := post(t, server, tc.rules, append(tc.header, "Content-Type", "text/plain")...)
			if tc.second == "" {
				partial(t, err, transport.ErrNotResumable)
				assert.Equal(t, []string{thePost}, asked(server))
				return
			}
			require.NoError(t, err)
			require.Equal(t, []string{thePost, tc.second}, asked(server))
			second := server.Requests()[1]
			assert.Equal(t, tc.cursor, second.Cursor)
			assert.Equal(t, tc.second == thePost, second.Header.Get("Content-Type") != "")
			assert.Equal(t, tc.header != nil, second.Header.Get("Idempotency-Key") != "")
		})
	}
}

func TestAGetUsesItsLocationOnlyBeforeAnythingHasCome(t *testing.T) {
	for text, want := range map[string]string{ev(1): "GET /", "id": "GET /?stream=7"} {
		server := serve(t, drop(text).with("Content-Location", "?stream=7"))
		_, err := get(t, server, transport.Policy{})
		require.NoError(t, err)
		assert.Equal(t, []string{"GET /", want}, asked(server))
	}
}

func TestABodyThatCannotBeHadAgainIsNotResent(t *testing.T) {
	server := serve(t, drop(ev(1)))
	req := request(t, "POST", server.URL, "prompt")
	req.GetBody = nil
	_, err := readAll(t, transport.Wrap(server.Client(), transport.Policy{Rules: transport.Rules{Resend: true}}), req)
	partial(t, err, transport.ErrNotResumable)
}

func TestTheReconnectIsACopy(t *testing.T) {
	server := serve(t, drop(ev(1)))
	req := request(t, "GET", server.URL+"/feed?a=b", "", "last-event-id", "0", "X-Api-Key", "k")
	before := req.Header.Clone()
	_, err := readAll(t, transport.Wrap(server.Client(), quick(transport.Policy{})), req)
	require.NoError(t, err)
	assert.Equal(t, before, req.Header)
	second := server.Requests()[1]
	assert.Equal(t, "/feed?a=b", second.URL.String())
	assert.Equal(t, []string{"1"}, second.Header.Values("Last-Event-Id"))
	assert.Equal(t, "k", second.Header.Get("X-Api-Key"))
}

func TestPrepare(t *testing.T) {
	server := serve(t, drop(ev(1)), drop(ev(2)))
	tokens, errNoToken := []string{"fresh"}, errors.New("no token")
	got, err := get(t, server, transport.Policy{Prepare: func(r *http.Request) error {
		if len(tokens) == 0 {
			return errNoToken
		}
		r.Header.Set("Authorization", tokens[0])
		tokens = nil
		return nil
	}}, "Authorization", "stale")
	assert.Equal(t, ev(1, 2), got)
	partial(t, err, transport.ErrRejected)
	assert.ErrorIs(t, err, errNoToken)
	require.Len(t, server.Requests(), 2)
	assert.Equal(t, "fresh", server.Requests()[1].Header.Get("Authorization"))
}

func TestStickySessions(t *testing.T) {
	server := serve(t,
		drop(ev(1)).with("Set-Cookie", "node=b").with("Set-Cookie", "gone=; Max-Age=0"),
		drop(ev(2)).with("Set-Cookie", "node=c"))
	jar, _ := cookiejar.New(nil)
	u, _ := url.Parse(server.URL)
	jar.SetCookies(u, []*http.Cookie{{Name: "node", Value: "a"}, {Name: "gone", Value: "x"}})
	client := transport.Wrap(&http.Client{Transport: server.Client().Transport, Jar: jar}, quick(transport.Policy{}))
	_, err := readAll(t, client, request(t, "GET", server.URL, "", "Cookie", "own=1"))
	require.NoError(t, err)
	assert.Equal(t, []string{"own=1; node=b"}, server.Requests()[1].Header["Cookie"])
	assert.Equal(t, []string{"own=1; node=c"}, server.Requests()[2].Header["Cookie"])
}

func TestABodyThatResumeSetsGoesWithEachAttempt(t *testing.T) {
	server := serve(t, drop(ev(1)), status(503))
	_, err := post(t, server, transport.Rules{Resume: func(next *http.Request, s transport.State) error {
		next.Method = "POST"
		next.Body = io.NopCloser(strings.NewReader("after " + s.Cursor))
		return nil
	}})
	require.NoError(t, err)
	assert.Equal(t, []string{thePost, "POST /run?key=1 after 1", "POST /run?key=1 after 1"}, asked(server))
}

func TestAQueryIsResentWithoutAKey(t *testing.T) {
	server := serve(t, drop(""))
	client := transport.Wrap(server.Client(), quick(transport.Policy{Rules: transport.Rules{Resend: true}}))
	_, err := readAll(t, client, request(t, "QUERY", server.URL, "topic"))
	require.NoError(t, err)
	assert.Equal(t, []string{"QUERY / topic", "QUERY / topic"}, asked(server))
}
