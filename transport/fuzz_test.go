package transport_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/transport"
)

// FuzzFramer holds the whole read path to the standard's algorithm, with reads
// of random sizes on both sides, on a connection that then drops.
func FuzzFramer(f *testing.F) {
	for i, sample := range whatwg.Samples {
		f.Add(sample, uint64(i))
	}
	f.Fuzz(func(t *testing.T, input string, seed uint64) {
		w := &world{r: rand.New(rand.NewPCG(seed, 0))}
		var seen []whatwg.Event
		var summary transport.Summary
		var lastID string
		rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) {
			body := &simBody{w: w, text: input, end: io.ErrUnexpectedEOF, closed: make(chan struct{})}
			return w.answer(200, body, "Content-Type", "text/event-stream"), nil
		}), transport.Policy{
			MaxAttempts: -1,
			OnEnd:       func(_ context.Context, s transport.Summary) { summary = s },
			Rules: transport.Rules{Terminal: func(e transport.Event) bool {
				if e.ID != nil {
					lastID = string(e.ID)
				}
				if e.Data != nil {
					seen = append(seen, whatwg.Event{ID: lastID, Type: string(e.Type), Data: string(e.Data)})
				}
				return false
			}},
		})
		resp, err := rt.RoundTrip(request(t, "GET", nowhere, ""))
		require.NoError(t, err)
		defer resp.Body.Close()

		var out []byte
		for buf := make([]byte, 1<<w.r.IntN(14)); err == nil; {
			var n int
			n, err = resp.Body.Read(buf[:1+w.r.IntN(len(buf))])
			out = append(out, buf[:n]...)
		}
		partial(t, err, transport.ErrNotResumable)
		require.True(t, strings.HasPrefix(input, string(out)), "the bytes changed")

		got := whatwg.Parse(string(out))
		require.Equal(t, got, whatwg.Parse(string(out)+"\n\n"), "half a block was handed over")
		// A CR after a CRLF is still waiting for its own LF.
		whole := input
		if rest := strings.TrimSuffix(input, "\r"); strings.HasSuffix(rest, "\r\n") {
			whole = rest
		}
		want := whatwg.Parse(whole)
		require.Equal(t, want.Events, got.Events)
		require.Equal(t, want.Events, seen)
		require.Equal(t, want.LastID, summary.Cursor)
		require.EqualValues(t, len(want.Events), summary.Events)
	})
}

// pieces are what FuzzReconnects builds its connections from, so that ids and events recur.
var pieces = []string{
	"id: 1\n", "id: 2\n", "id: 3\n", "id\n", "data: a\n", "data: b\n", "\n", "\n", "\n", ev(1), ev(2), data("a"), data("[DONE]"),
	"event: fin\n", "retry: 0\n", ": hi\n", "text\n", bom, "\r", "\r\n", "data: {", "x", span(1, 300), strings.Repeat(data("p", "q"), 40),
}

// FuzzReconnects gives the transport connections that follow no rule at all. It
// must come to a typed end, with counts that match what it handed over.
func FuzzReconnects(f *testing.F) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		script := make([]byte, r.IntN(40))
		for i := range script {
			script[i] = byte(r.IntN(len(pieces) + 4))
		}
		f.Add(script, r.Uint64())
	}
	f.Fuzz(func(t *testing.T, script []byte, seed uint64) {
		w := &world{r: rand.New(rand.NewPCG(seed, 0))}
		script = script[:min(len(script), 100)]
		var summary transport.Summary
		policy := quick(transport.Policy{
			MaxWait: 1, MaxEventSize: pick(w.r, 0, 0, 0, 40), OnEnd: func(_ context.Context, s transport.Summary) { summary = s },
			Rules: pick(w.r, transport.Rules{}, terminal, transport.Rules{AllowGaps: true, Close: transport.CloseReconnect},
				transport.Rules{Cursor: func(e transport.Event) []byte { return e.Data }, MayEnd: ofType("fin")}),
		})
		client, _ := virtual(policy, func(n int, _ *http.Request) (*http.Response, error) {
			if n > 0 && len(script) == 0 {
				return answer(pick(w.r, 204, 404)), nil
			}
			body := &simBody{w: w, end: pick(w.r, io.EOF, io.ErrUnexpectedEOF), closed: make(chan struct{})}
			for len(script) > 0 {
				piece := int(script[0]) % (len(pieces) + 4)
				if script = script[1:]; piece >= len(pieces) {
					break
				}
				body.text += pieces[piece]
			}
			return w.answer(200, body, "Content-Type", "text/event-stream"), nil
		})
		out, err := readAll(t, client, request(t, "GET", nowhere, "", "Last-Event-ID", pick(w.r, "", "", "1")))
		closed := whatwg.Parse(out + "\n\n").Events
		if err != nil {
			require.ErrorAs(t, err, new(*transport.Error))
			require.Equal(t, whatwg.Parse(out).Events, closed, "half an event was handed over")
		}
		require.EqualValues(t, len(closed), summary.Events, "%q", out)
		require.Zero(t, w.open)
	})
}
