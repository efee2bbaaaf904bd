package transport_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func allowAll(*http.Request, []*http.Request) error { return nil }

func TestOnlyPermanentRedirectsAreRemembered(t *testing.T) {
	for code, third := range map[int]string{301: "GET /new", 308: "GET /new", 302: "GET /", 303: "GET /", 307: "GET /"} {
		server := serve(t, drop(ev(1)), redirect(code, "/new"), drop(ev(2)))
		got, err := get(t, server, transport.Policy{}, "Authorization", "key")
		require.NoError(t, err)
		assert.Equal(t, ev(1, 2), got)
		assert.Equal(t, []string{"GET /", "GET /", "GET /new", third}, asked(server), code)
		assert.Equal(t, []string{"", "1", "1", "2"}, cursors(server))
		assert.Equal(t, "key", server.Requests()[2].Header.Get("Authorization"))
	}
}

func TestARememberedRedirectTakesTheNewCursor(t *testing.T) {
	server := serve(t, drop(ev(1)), redirect(301, "/new?after=1"), drop(ev(2)))
	_, err := get(t, server, transport.Policy{Rules: transport.Rules{Resume: func(r *http.Request, s transport.State) error {
		r.URL.RawQuery = "after=" + s.Cursor
		return nil
	}}})
	require.NoError(t, err)
	assert.Equal(t, "GET /new?after=2", asked(server)[3])
}

func TestReconnectsGoWhereTheClientWasLed(t *testing.T) {
	server := serve(t, redirect(302, "/there"), drop(ev(1)))
	_, err := get(t, server, transport.Policy{})
	require.NoError(t, err)
	assert.Equal(t, []string{"GET /", "GET /there", "GET /there"}, asked(server))
}

func TestARedirectedResend(t *testing.T) {
	for code, want := range map[int]string{307: "POST /new prompt", 303: "GET /new"} {
		server := serve(t, drop(ev(1)), redirect(code, "/new"))
		_, err := post(t, server, transport.Rules{Resend: true})
		require.NoError(t, err)
		assert.Equal(t, want, asked(server)[2])
	}
}

func TestAnotherOrigin(t *testing.T) {
	other := serve(t, drop(ev(2)))
	_, err := get(t, serve(t, drop(ev(1)), redirect(307, other.URL)), transport.Policy{})
	assert.Equal(t, 307, partial(t, err, transport.ErrRejected).Response.StatusCode)
	assert.Empty(t, other.Requests())

	got, err := get(t, serve(t, drop(ev(1)), redirect(308, other.URL)), transport.Policy{
		CheckRedirect: func(r *http.Request, via []*http.Request) error {
			r.Header["X-Tenant"] = via[0].Header["X-Tenant"]
			return nil
		},
		Prepare: func(r *http.Request) error { r.Header.Set("X-Token", "t"); return nil },
	}, "Authorization", "a", "X-Api-Key", "k", "Cookie", "c=1", "X-Tenant", "7", "Accept", "*/*", "User-Agent", "me")
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)
	require.Equal(t, []string{"1", "2"}, cursors(other))
	for _, r := range other.Requests() {
		assert.Equal(t, http.Header{
			"Accept": {"*/*"}, "User-Agent": {"me"}, "Last-Event-Id": {r.Cursor}, "X-Tenant": {"7"}, "Accept-Encoding": {"gzip"},
		}, r.Header)
	}
}

func TestABodyStaysInItsOrigin(t *testing.T) {
	other := serve(t)
	server := serve(t, drop(ev(1)), redirect(307, other.URL))
	client := transport.Wrap(server.Client(), quick(transport.Policy{CheckRedirect: allowAll, Rules: transport.Rules{Resend: true}}))
	_, err := readAll(t, client, request(t, "POST", server.URL, "prompt"))
	partial(t, err, transport.ErrRejected)
	assert.Empty(t, other.Requests())
}

func TestRefusedRedirects(t *testing.T) {
	plain := serve(t)
	loop := append([]conn{drop(ev(1))}, slices.Repeat([]conn{redirect(302, "/")}, 200)...)
	refused := func(p transport.Policy, requests int, conns ...conn) scenario {
		return scenario{
			policy: p, conns: conns, want: ev(1), err: transport.ErrRejected,
			cursors: strings.Split(strings.Repeat(",1", requests), ","),
		}
	}
	downgrade := refused(transport.Policy{CheckRedirect: allowAll}, 1, drop(ev(1)), redirect(302, plain.URL))
	downgrade.script = ssetest.Script{TLS: true}
	run(t, map[string]scenario{
		"a loop":          refused(transport.Policy{}, 11, loop...),
		"an allowed loop": refused(transport.Policy{CheckRedirect: allowAll}, 101, loop...),
		"no Location":     refused(transport.Policy{}, 1, drop(ev(1)), status(302)),
		"a bad Location":  refused(transport.Policy{}, 1, drop(ev(1)), redirect(302, "http://[")),
		"not HTTP":        refused(transport.Policy{CheckRedirect: allowAll}, 1, drop(ev(1)), redirect(302, "file:///x")),
		"HTTPS to HTTP":   downgrade,
	})
	assert.Empty(t, plain.Requests())
}

func TestTheClientsCheckRedirectRefusesButAllowsNoMore(t *testing.T) {
	errNo, other := errors.New("no"), serve(t)
	for to, verdict := range map[string]error{"/new": errNo, other.URL: nil} {
		server := serve(t, drop(ev(1)), redirect(302, to))
		client := &http.Client{
			Transport:     server.Client().Transport,
			CheckRedirect: func(*http.Request, []*http.Request) error { return verdict },
		}
		_, err := readAll(t, transport.Wrap(client, quick(transport.Policy{})), request(t, "GET", server.URL, ""))
		partial(t, err, transport.ErrRejected)
		assert.Equal(t, verdict != nil, errors.Is(err, errNo))
	}
	assert.Empty(t, other.Requests())
}

func TestPrepareIsForTheOriginThatTheCallerAsked(t *testing.T) {
	policy := transport.Policy{
		Rules:   transport.Rules{RetryConnect: true},
		Prepare: func(r *http.Request) error { r.Header.Set("Authorization", "fresh"); return nil },
	}
	other := serve(t, status(503), drop(ev(1)), drop(ev(2)))
	got, err := get(t, serve(t, redirect(302, other.URL)), policy, "Accept", "text/event-stream")
	require.NoError(t, err)
	assert.Equal(t, ev(1, 2), got)
	require.Len(t, other.Requests(), 4)
	for _, r := range other.Requests() {
		assert.Empty(t, r.Header.Get("Authorization"))
	}

	home := serve(t, redirect(302, "/there"), drop(ev(1)))
	_, err = get(t, home, policy)
	require.NoError(t, err)
	assert.Equal(t, "fresh", home.Requests()[2].Header.Get("Authorization"))
}
