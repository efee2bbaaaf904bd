package transport_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

const lastEventID = "Last-Event-ID"

func inQuery(next *http.Request, s transport.State) error {
	query := next.URL.Query()
	query.Set("after", s.Cursor)
	next.URL.RawQuery = query.Encode()
	next.Header.Del(lastEventID)
	return nil
}

func inPath(next *http.Request, s transport.State) error {
	next.URL.Path += "/" + s.Cursor
	return nil
}

func TestWhereASavedCursorGoes(t *testing.T) {
	const place = "0123456789abcdef0123456789abcdef.4"
	refusing := func(err error) transport.Rules {
		return transport.Rules{Resume: func(next *http.Request, _ transport.State) error { next.URL.Path = "/spoilt"; return err }}
	}
	query := transport.Rules{Resume: inQuery}
	for name, tc := range map[string]struct {
		rules         transport.Rules
		request, sent string // method, URL and cursor
	}{
		"the query":                  {query, "GET /f 4", "GET /f?after=4 "},
		"the path":                   {transport.Rules{Resume: inPath}, "GET /f 4", "GET /f/4 4"},
		"it is in the query already": {query, "GET /f?after=4 4", "GET /f?after=4 "},
		"the query has an older one": {query, "GET /f?after=0 4", "GET /f?after=4 "},
		"only the query has one":     {query, "GET /f?z=1&after=4 ", "GET /f?z=1&after=4 "},
		"a POST starts work":         {query, "POST /f 4", "POST /f 4"},
		"a POST that may be resent":  {transport.Rules{Resume: inQuery, Resend: true}, "POST /f 4", "POST /f?after=4 "},
		"but not to another path":    {transport.Rules{Resume: inPath, Resend: true}, "POST /f 4", "POST /f 4"},
		"a relay's place":            {query, "GET /f " + place, "GET /f " + place},
		"a relay's location":         {query, "GET /f?stitch_stream=s 4", "GET /f?stitch_stream=s 4"},
		"rules that need a stream":   {refusing(transport.ErrNotResumable), "GET /f 4", "GET /f 4"},
	} {
		server := serve(t)
		parts := strings.Split(tc.request, " ")
		req := request(t, parts[0], server.URL+parts[1], "body", "last-event-id", parts[2])
		// The inner transport must not apply the rules a second time.
		policy := transport.Policy{Rules: tc.rules}
		_, err := readAll(t, transport.Wrap(transport.Wrap(server.Client(), policy), policy), req)
		require.NoError(t, err, name)
		got := server.Requests()[0]
		assert.Equal(t, tc.sent, got.Method+" "+got.URL.String()+" "+got.Cursor, name)
		assert.Equal(t, "body", string(got.Body), name)
		assert.Equal(t, server.URL+parts[1], req.URL.String(), "%s: the caller's request was changed", name)
	}

	for _, rules := range []transport.Rules{
		refusing(errors.New("live only")),
		{Resume: func(next *http.Request, _ transport.State) error { next.URL.Scheme = "https"; return nil }},
	} {
		server := serve(t)
		_, err := transport.Wrap(server.Client(), transport.Policy{Rules: rules}).Do(request(t, "GET", server.URL, "", lastEventID, "4"))
		assert.Equal(t, "4", partial(t, err, transport.ErrNotResumable).Cursor)
		assert.Empty(t, server.Requests())
	}
}

func TestReconnectsAfterASavedCursorStartFromTheCallersURL(t *testing.T) {
	server := serve(t, status(503), drop(""), drop(ev(5)))
	got, err := get(t, server, transport.Policy{Endless: true, Rules: transport.Rules{Resume: inPath}}, lastEventID, "4")
	require.NoError(t, err)
	assert.Equal(t, ev(5), got)
	var paths []string
	for _, r := range server.Requests() {
		paths = append(paths, r.URL.Path)
	}
	assert.Equal(t, []string{"/4", "/4", "/4", "/5"}, paths)
}

func TestVerifySeesTheAnswerToASavedCursor(t *testing.T) {
	rules := transport.Rules{Close: transport.CloseEnd, Resume: inQuery, Verify: func(resp *http.Response, s transport.State) error {
		if resp.StatusCode != http.StatusOK {
			if body, _ := io.ReadAll(resp.Body); string(body) != "busy" {
				return transport.ErrExpired
			}
		} else if resp.Header.Get("From") != s.Cursor {
			return transport.ErrExpired
		}
		return nil
	}}
	do := func(conns ...conn) (*http.Response, error) {
		server := serve(t, conns...)
		return transport.Wrap(server.Client(), transport.Policy{Rules: rules}).Do(request(t, "GET", server.URL, "", lastEventID, "4"))
	}
	body := func(resp *http.Response, err error) string {
		require.NoError(t, err)
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return string(text)
	}
	gap := clean(ev(9)).with("From", "8")

	_, err := do(gap)
	partial(t, err, transport.ErrExpired)
	_, err = do(conn{Fault: ssetest.Fault{Status: 400, Body: "too old"}})
	assert.Equal(t, "too old", body(partial(t, err, transport.ErrExpired).Response, nil))
	assert.Equal(t, "busy", body(do(conn{Fault: ssetest.Fault{Status: 429, Body: "busy"}})))
	assert.Equal(t, ev(5), body(do(redirect(302, "/moved"), clean(ev(5)).with("From", "4"))))

	// A browser gives up for good at a proxy's 502, so it gets the server's own answer.
	server := serve(t, gap)
	target, _ := url.Parse(server.URL)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = transport.New(server.Client().Transport, transport.Policy{Rules: rules})
	front := httptest.NewServer(proxy)
	defer front.Close()
	assert.Equal(t, ev(9), body(front.Client().Do(request(t, "GET", front.URL, "", lastEventID, "4"))))
	assert.Equal(t, "after=4 4", server.Requests()[0].URL.RawQuery+" "+server.Requests()[0].Cursor)
}

func TestTheSavedCursorsOwnEventIsNotRepeated(t *testing.T) {
	from := func(cursor string) []string { return []string{lastEventID, cursor} }
	const hello, another = "data: hello\n\n", "id: 4\ndata: another\n\n"
	run(t, map[string]scenario{
		"it comes first":            {header: from("4"), conns: []conn{clean(span(4, 40))}, want: span(5, 40)},
		"after a greeting":          {header: from("4"), conns: []conn{clean(hello + "id: 4\n\n" + ev(4, 5))}, want: hello + "id: 4\n\n" + ev(5)},
		"on each connection":        {header: from("4"), conns: []conn{drop(ev(4)), drop(ev(4)), clean(ev(4, 5))}, want: ev(5)},
		"only after a reconnect":    {header: from("4"), conns: []conn{drop(hello), clean(hello + ev(4, 5))}, want: hello + ev(5)},
		"another shares its id":     {header: from("4"), conns: []conn{clean(ev(4) + another)}, want: another},
		"the ids may be new ones":   {header: from("4"), conns: []conn{clean(span(1, 5))}, want: span(1, 5)},
		"0 asks for everything":     {header: from("0"), conns: []conn{clean(ev(0, 1))}, want: ev(0, 1)},
		"it was the terminal event": {header: from("4"), rules: transport.Rules{Terminal: ofType("")}, conns: []conn{drop(ev(4))}, cursors: []string{"4"}},
	})
}
