package transport_test

import (
	"context"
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

	"github.com/stitch/stitch/transport"
)

var streamID = strings.Repeat("5e", 16)

func place(n int) string { return fmt.Sprint(streamID, ".", n) }

// at marks a connection as a relay's, from the nth event on.
func (c conn) at(n int) conn {
	return c.with("Stitch-Cursor", place(n)).with("Content-Location", "?stitch_stream="+streamID)
}

func relayed(n int, text string) string { return "data: " + text + "\nid: " + place(n) + "\n\n" }

func ofData(text string) func(transport.Event) bool {
	return func(e transport.Event) bool { return string(e.Data) == text }
}

func TestMarkedStreams(t *testing.T) {
	a, b, done := relayed(1, "a"), relayed(2, "b"), relayed(2, "[DONE]")
	mayEnd := transport.Rules{Terminal: ofType("never"), MayEnd: ofData("a")}
	ownWay := transport.Rules{
		Cursor: func(e transport.Event) []byte { return e.Data },
		Resume: func(*http.Request, transport.State) error { return io.ErrClosedPipe },
	}
	closed := func(rules transport.Rules, second conn, err error) scenario {
		return scenario{rules: rules, conns: []conn{clean(a).at(0), second}, want: a, err: err, cursors: []string{"", place(1)}}
	}
	var none transport.Rules
	end := ":end " + place(1) + "\n"
	run(t, map[string]scenario{
		"404 is no end":            closed(none, status(404), transport.ErrExpired),
		"204 before the terminal":  closed(terminal, status(204).at(1), transport.ErrRejected),
		"an end line before it":    {rules: terminal, conns: []conn{clean(a + end).at(0)}, want: a + end, err: transport.ErrRejected, cursors: once},
		"MayEnd, then 204":         closed(mayEnd, status(204).at(1), nil),
		"MayEnd, then 410":         closed(mayEnd, status(410), transport.ErrExpired),
		"MayEnd, then heartbeats":  {rules: mayEnd, policy: transport.Policy{EventTimeout: 200 * time.Millisecond}, conns: []conn{stall(a + ":\n").at(0)}, want: a + ":\n", cursors: once},
		"the relay's way first":    closed(ownWay, status(204).at(1), nil),
		"a false end":              {rules: transport.Rules{FalseEnd: ofData("[DONE]")}, conns: []conn{clean(a + done).at(0)}, want: a, err: transport.ErrNotResumable, cursors: once},
		"an event too large":       {policy: transport.Policy{MaxEventSize: len(a)}, conns: []conn{clean(a + done).at(0)}, want: a, err: transport.ErrEventTooLarge},
		"so is text with no end":   {policy: transport.Policy{MaxEventSize: len(a)}, conns: []conn{stall(a + strings.Repeat("text\n", 99)).at(0)}, want: a, err: transport.ErrEventTooLarge},
		"a gateway's own event":    {conns: []conn{drop(a + data("ping")).at(0), clean(b).at(1)}, want: a + data("ping") + b, cursors: []string{"", place(1), place(2)}},
		"MaxRefusals":              {policy: transport.Policy{MaxRefusals: 2}, conns: []conn{drop(a).at(0), status(403), clean(b).at(1)}, want: a + b},
		"a redirect":               {conns: []conn{drop(a).at(0), redirect(307, "/there"), clean(b).at(1)}, want: a + b},
		"Verify":                   closed(transport.Rules{Verify: func(*http.Response, transport.State) error { return transport.ErrRestarted }}, clean(b).at(1), transport.ErrRestarted),
		"attempts off, and a drop": {policy: transport.Policy{MaxAttempts: -1}, conns: []conn{drop(a).at(0)}, want: a, err: transport.ErrNotResumable},
		"whatever NoContent says":  {policy: transport.Policy{NoContent: transport.NoContentFail}, conns: []conn{clean(a).at(0)}, want: a},
		"closed again and again":   {conns: []conn{clean(a).at(0), clean("").at(1), clean(":\n").at(1), clean(b).at(1)}, want: a + ":\n" + b},
		"[DONE] is checked too":    {conns: []conn{clean(a + done).at(0)}, want: a + done, cursors: []string{"", place(2)}},
		"the terminal is not":      {rules: terminal, conns: []conn{clean(fin).at(0)}, want: fin, cursors: once},
		"CloseEnd":                 {rules: endAtClose, conns: []conn{clean(a).at(0)}, want: a, cursors: once},
		"but no end line is a cut": {rules: endAtClose, conns: []conn{clean(a).at(0).with("Stitch-Run", "r").with("Stitch-Heartbeat", "10"), clean(b).at(1)}, want: a + b},
		"attempts off":             {policy: transport.Policy{MaxAttempts: -1}, conns: []conn{clean(a).at(0)}, want: a, cursors: once},
		"a tail is a cut":          {conns: []conn{clean(a + "data: b\n").at(0), clean("data: b\n").at(1), clean(b).at(1)}, want: a + b},
		"a malformed mark":         {conns: []conn{clean(data("a")).with("Stitch-Cursor", "x").with("Content-Location", "/s")}, want: data("a"), cursors: once},
		"a user's MaxAttempts": {
			policy: transport.Policy{MaxAttempts: 2}, conns: []conn{clean(a).at(0), clean("").at(1), clean("").at(1)},
			want: a, err: transport.ErrExhausted,
		},
	})
}

func TestABareStreamIsCounted(t *testing.T) {
	first := data("x", "x") + ": hi\n\nretry: 1\n\nevent: ping\n\n"
	server := serve(t,
		drop(first+"data: x").at(4),
		clean(data("from the start")), // an instance that knows no marks
		clean(data("too early")).at(6),
		clean(data("x", "x")).at(7))
	got, err := post(t, server, transport.Rules{})
	require.NoError(t, err)
	assert.Equal(t, first+data("x", "x"), got)
	after := func(n int) string { return fmt.Sprint("GET /run?stitch_stream=", streamID, "&stitch_after=", n) }
	assert.Equal(t, []string{thePost, after(7), after(7), after(7), after(9)}, asked(server))
}

func markedAnswer(r *http.Request, n int, text string) *http.Response {
	resp := streamOf(r, func(_ context.Context, w io.Writer) error {
		io.WriteString(w, text)
		return nil
	})
	resp.Header.Set("Stitch-Cursor", place(n))
	resp.Header.Set("Content-Location", "/s")
	return resp
}

func TestOnlyTheFirstQuestionToARelayIsImmediate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, times := virtual(transport.Policy{Delay: time.Second}, func(n int, r *http.Request) (*http.Response, error) {
			if n == 4 {
				return answer(204, "Stitch-Cursor", place(2)), nil
			}
			return markedAnswer(r, min(n, 1), map[int]string{0: relayed(1, "a"), 3: relayed(2, "b")}[n]), nil
		})
		_, err := readAll(t, client, request(t, "POST", nowhere, ""))
		require.NoError(t, err)
		assertWaits(t, *times, 0, 2, 4, 0)
	})
}

func TestADefaultClientOutlastsFiveMinutesWithoutItsRelay(t *testing.T) {
	for away, want := range map[time.Duration]error{5 * time.Minute: nil, 7 * time.Minute: transport.ErrExhausted} {
		synctest.Test(t, func(t *testing.T) {
			back := time.Now().Add(away)
			client, _ := virtual(transport.Policy{Rules: terminal}, func(n int, r *http.Request) (*http.Response, error) {
				switch {
				case n == 0:
					return markedAnswer(r, 0, "retry: 250\n"+relayed(1, "a")), nil
				case time.Now().Before(back):
					return nil, errRefused
				}
				return markedAnswer(r, 1, fin), nil
			})
			_, err := readAll(t, client, request(t, "POST", nowhere, ""))
			assert.ErrorIs(t, err, want)
		})
	}
}

// TestSimulatedRelay cuts a relay's streams anywhere, cleanly too. Even with no
// Terminal rule and no ids, only a complete run may end in io.EOF.
func TestSimulatedRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := *simSeed; seed < *simSeed+*simRuns; seed++ {
			w := &world{r: rand.New(rand.NewPCG(seed, 1))}
			bare, complete, faults := w.r.IntN(2) == 0, w.r.IntN(4) > 0, w.r.IntN(12)
			events := make([]string, w.r.IntN(8))
			for i := range events {
				text := pick(w.r, "x", "x", "{}", "[DONE]", "two\ndata: lines")
				events[i] = map[bool]string{true: data(text), false: relayed(i+1, text)}[bare]
			}

			client, _ := virtual(transport.Policy{}, func(n int, r *http.Request) (*http.Response, error) {
				require.Equal(t, n == 0, r.Method == "POST")
				var from int
				fmt.Sscanf(r.Header.Get("Last-Event-ID"), streamID+".%d", &from)
				body := &simBody{w: w, text: strings.Join(events[from:], ""), end: io.EOF, closed: make(chan struct{})}
				mark, fault := place(from), "none"
				if faults--; faults >= 0 {
					fault = pick(w.r, "cut", "cut", "busy", "old instance")
				}
				switch {
				case n > 0 && fault == "busy":
					return w.answer(503, nil), nil
				case n > 0 && fault == "old instance":
					mark, body.text = "", strings.Join(events, "")
				case n > 0 && from == len(events):
					return w.answer(map[bool]int{true: 204, false: 410}[complete], nil, "Stitch-Cursor", mark), nil
				case fault == "cut":
					body.text, body.end = body.text[:w.r.IntN(len(body.text)+1)], pick(w.r, io.EOF, io.ErrUnexpectedEOF)
				}
				return w.answer(200, body, "Content-Type", "text/event-stream", "Content-Location", "/s", "Stitch-Cursor", mark), nil
			})
			got, err := readAll(t, client, request(t, "POST", nowhere, ""))
			require.Equal(t, strings.Join(events, ""), got, "-sim.seed=%d", seed)
			require.ErrorIs(t, err, map[bool]error{false: transport.ErrExpired}[complete], "-sim.seed=%d", seed)
			require.Zero(t, w.open)
		}
	})
}

func TestRulesSeeEachEventOfARelayOnce(t *testing.T) {
	seen := 0
	rules := transport.Rules{Terminal: func(transport.Event) bool { seen++; return seen == 2 }}
	got, err := post(t, serve(t, clean("data: {}\n").at(0), drop(data("{}")).at(0), clean(data("{}")).at(1)), rules)
	require.NoError(t, err)
	assert.Equal(t, data("{}", "{}"), got)
}
