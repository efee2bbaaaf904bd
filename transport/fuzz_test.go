package transport_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/whatwg"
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
