package transport_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

const (
	ours   = "event: ours\ndata: 1\n\n"
	theirs = "data: {\"from\":\"a\"}\n\n"
)

var (
	hinted  = transport.Rules{Name: "hinted", Recognize: ofType("ours"), Terminal: ofType("fin")}
	anyPath = transport.Rules{Name: "any", AnyPath: true, Recognize: ofType("ours"), Terminal: ofType("fin")}
	byLabel = transport.Rules{
		Name: "label", AnyPath: true, Terminal: ofType("fin"),
		RecognizeHeader: func(h http.Header) bool { return h.Get("X-Api") != "" },
	}
)

func offering(rules ...transport.Rules) (p transport.Policy) {
	for _, r := range rules {
		p.Protocols = append(p.Protocols, func(*http.Request) *transport.Rules { return &r })
	}
	return p
}

func TestRulesBindOnEvidence(t *testing.T) {
	other := transport.Rules{Name: "other", Recognize: ofType("other"), Terminal: ofType("never")}
	outright := transport.Rules{Name: "outright"}
	described := offering(anyPath)
	described.Rules.MayEnd = ofType("never")
	const object, indented = `{"id":"1"}`, "{\n  \"a\": {\n  }\n}"

	for name, tc := range map[string]struct {
		policy   transport.Policy
		conn     conn
		heldBack string
		partial  bool
		protocol string
	}{
		"whole":                       {offering(hinted), clean(ours + fin), "", false, "hinted"},
		"cut":                         {offering(hinted), clean(ours + "data: ha"), "data: ha", true, "hinted"},
		"cut behind a gateway":        {offering(hinted), clean(theirs + ours + "data: ha"), "data: ha", true, "hinted"},
		"another service":             {offering(hinted), clean(theirs + "data: ha"), "", false, ""},
		"its only event is unended":   {offering(hinted), clean(theirs[:len(theirs)-2]), "", false, ""},
		"our only event is unended":   {offering(hinted), clean(ours[:len(ours)-1]), ours[:len(ours)-1], true, "hinted"},
		"nothing":                     {offering(hinted), clean(""), "", true, "hinted"},
		"only comments":               {offering(hinted), clean(": hi\n\n"), "", true, "hinted"},
		"half an event":               {offering(hinted), clean("data: {\"a"), "data: {\"a", true, "hinted"},
		"half a field name":           {offering(hinted), clean("da"), "da", true, "hinted"},
		"no SSE":                      {offering(hinted), clean(object), "", false, ""},
		"plain text":                  {offering(hinted), clean("hello"), "", false, ""},
		"a shared path":               {offering(other, hinted), clean(ours), "", true, "hinted"},
		"a later protocol":            {offering(hinted, outright), clean(theirs), "", false, "outright"},
		"any path":                    {offering(anyPath), clean(ours + "data: ha"), "data: ha", true, "any"},
		"any path, not the opening":   {offering(anyPath), clean(theirs + ours), "", false, ""},
		"any path, nothing":           {offering(anyPath), clean(""), "", false, ""},
		"any path, a later claim":     {offering(anyPath, outright), clean(ours), "", false, "outright"},
		"any path, the user's rules":  {described, clean(ours), "", false, ""},
		"a header":                    {offering(byLabel), clean(theirs).with("X-Api", "1"), "", true, "label"},
		"no header":                   {offering(byLabel), clean(theirs), "", false, ""},
		"rules that need no evidence": {offering(terminal), clean(theirs), "", true, ""},
		"and one JSON object":         {offering(terminal), clean(object), "", false, ""},
		"and an indented one":         {offering(terminal), clean(indented), "", false, ""},
		"and half of that":            {offering(terminal), clean(indented[:len(indented)-1]), "", true, ""},
		"and JSON lines":              {offering(terminal), clean(object + "\n" + object + "\n"), "", true, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var summary transport.Summary
			tc.policy.OnEnd = func(_ context.Context, s transport.Summary) { summary = s }
			server := serve(t, tc.conn)
			got, err := readAll(t, transport.Wrap(server.Client(), tc.policy), request(t, "POST", server.URL, "prompt"))
			assert.Equal(t, strings.TrimSuffix(tc.conn.text, tc.heldBack), got)
			if tc.partial {
				partial(t, err, transport.ErrNotResumable)
			} else {
				assert.NoError(t, err)
			}
			assert.Equal(t, tc.protocol, summary.Protocol)
			assert.Len(t, server.Requests(), 1)
		})
	}
}

func TestRulesBindHoweverTheBytesAreSplit(t *testing.T) {
	for _, text := range []string{ours + ours, theirs + ours + ours, strings.ReplaceAll(theirs+ours, "\n", "\r\n")} {
		for size := 1; size <= len(text)+10; size++ {
			var pieces []io.Reader
			for rest := bytes.NewBufferString(text + "data: ha"); rest.Len() > 0; {
				pieces = append(pieces, bytes.NewReader(rest.Next(size)))
			}
			client, _ := virtual(offering(anyPath, hinted), func(int, *http.Request) (*http.Response, error) {
				resp := answer(200, "Content-Type", "text/event-stream")
				resp.Body = io.NopCloser(iotest.DataErrReader(io.MultiReader(pieces...)))
				return resp, nil
			})
			got, err := readAll(t, client, request(t, "POST", nowhere, ""))
			require.Equal(t, text, got, "in pieces of %d", size)
			require.EqualValues(t, strings.Count(text, "data"), partial(t, err, transport.ErrNotResumable).Events)
		}
	}
}

func TestAPostThatIsNoKnownAPIsIsNotHeldBack(t *testing.T) {
	for text, policy := range map[string]transport.Policy{
		"data: no line end":                   offering(anyPath),
		theirs + "data: no line end":          offering(hinted),
		"data: " + strings.Repeat("x", 5<<20): offering(anyPath),
	} {
		server := serve(t, stall(text))
		body := open(t, transport.Wrap(server.Client(), policy), request(t, "POST", server.URL, ""))
		assert.True(t, text == readN(t, body, len(text)))
	}
}

func TestAnotherServiceResumesAsIfUnclaimed(t *testing.T) {
	rules := hinted
	rules.Cursor = func(e transport.Event) []byte { return e.Data }
	rules.Resume = func(r *http.Request, s transport.State) error {
		r.URL.RawQuery = "after=" + s.Cursor
		return nil
	}
	for first, want := range map[string]string{ev(7): "GET / 7", "id: 7\n\n": "GET / 7", ev(7) + ours: "GET /?after=1 1", "": "GET /?after= "} {
		server := serve(t, drop(first), clean(fin))
		_, err := get(t, server, offering(rules))
		require.NoError(t, err)
		assert.Equal(t, want, asked(server)[1]+" "+cursors(server)[1])
	}
}

func TestAnOuterTransportKeepsWhatTheInnerOneCouldRecognize(t *testing.T) {
	for _, first := range []conn{clean(ours), clean(theirs).with("X-Api", "1")} {
		server := serve(t, first)
		inner := transport.Wrap(server.Client(), offering(anyPath, byLabel))
		_, err := readAll(t, transport.Wrap(inner, transport.Policy{}), request(t, "POST", server.URL, ""))
		partial(t, err, transport.ErrNotResumable)
	}
}

func TestCandidatesCostOtherResponsesNoAllocation(t *testing.T) {
	resp, req := answer(200, "Content-Type", "application/json"), request(t, "POST", nowhere, "")
	rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) { return resp, nil }), offering(anyPath, byLabel, hinted))
	assert.Zero(t, testing.AllocsPerRun(100, func() { rt.RoundTrip(req) }))
}

func TestRulesFor(t *testing.T) {
	policy, req := offering(anyPath, byLabel, hinted), request(t, "POST", nowhere, "")
	ourEvent, theirEvent := transport.Event{Type: []byte("ours")}, transport.Event{}
	assert.Equal(t, "hinted", policy.RulesFor(req).Name)
	assert.Same(t, &policy.Rules, policy.RulesForStream(req, nil, theirEvent))
	assert.Equal(t, "any", policy.RulesForStream(req, nil, ourEvent).Name)
	assert.Equal(t, "hinted", policy.RulesForStream(req, nil, theirEvent, ourEvent).Name)
	assert.Equal(t, "label", policy.RulesForStream(req, http.Header{"X-Api": {"1"}}, ourEvent).Name)
}

func TestReopens(t *testing.T) {
	rules := transport.Rules{Terminal: ofType("never"), MayEnd: ofType("fin"), Reopens: ofType("ours")}
	run(t, map[string]scenario{
		"other events":   {rules: rules, conns: []conn{clean(fin + theirs)}, want: fin + theirs},
		"reopened":       {rules: rules, conns: []conn{clean(fin + ours)}, want: fin + ours, err: transport.ErrNotResumable},
		"finished again": {rules: rules, conns: []conn{clean(fin + ours + fin)}, want: fin + ours + fin},
	})
}

func TestEndAtTerminal(t *testing.T) {
	rules := transport.Rules{Terminal: ofType("fin"), EndAtTerminal: true}
	run(t, map[string]scenario{"a resumed connection": {rules: rules, conns: []conn{drop(ev(1)), stall(fin)}, want: ev(1) + fin}})

	// The first connection is the server's to end, as it is without Stitch.
	server := start(t, ssetest.Script{Events: []ssetest.Event{{Type: "fin", Data: "{}"}, {Data: "more"}}})
	slow := roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := server.Client().Transport.RoundTrip(r)
		resp.Body = struct {
			io.Reader
			io.Closer
		}{iotest.OneByteReader(resp.Body), resp.Body}
		return resp, err
	})
	got, err := readAll(t, transport.Wrap(&http.Client{Transport: slow}, transport.Policy{Rules: rules}), request(t, "GET", server.URL, ""))
	require.NoError(t, err)
	assert.Equal(t, fin+data("more"), got)
}
