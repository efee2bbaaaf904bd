package transport_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

// unevenReader gives each Read a seeded number of bytes, from one to all that fit.
type unevenReader struct {
	io.Reader
	random *rand.Rand
}

func (r unevenReader) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), 1+r.random.IntN(1<<r.random.IntN(20)))])
}

func answerOf(contentType string, body io.Reader) *http.Response {
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(body)}
}

func TestBatchesAgreeWithTheirBytesHoweverTheyAreRead(t *testing.T) {
	for seed := range uint64(40) {
		random, inLines := rand.New(rand.NewPCG(seed, 0)), seed%4 == 0
		var stream strings.Builder
		var want []transport.Message
		var ends []int
		for cursor := ""; len(want) < 300; {
			m := transport.Message{Type: "message", Data: fmt.Sprint(len(want), strings.Repeat("x", random.IntN(1<<random.IntN(10))))}
			if random.IntN(100) == 0 {
				m.Data += strings.Repeat("y", 300_000)
			}
			switch kind := random.IntN(6); {
			case inLines:
				stream.WriteString(strings.Repeat("\n", kind/5) + m.Data + "\n")
			case kind == 0:
				m.Type, m.Data = fmt.Sprint("t", len(want)%3), m.Data+"\nmore"
				fmt.Fprintf(&stream, ": beat\nevent: %s\ndata: %s\n\n", m.Type, strings.ReplaceAll(m.Data, "\n", "\ndata: "))
			case kind == 1:
				cursor = fmt.Sprint(len(want))
				fmt.Fprintf(&stream, "id: %s\n\ndata: %s\n\n", cursor, m.Data)
			default:
				cursor = fmt.Sprint(len(want))
				fmt.Fprintf(&stream, "id: %s\ndata: %s\n\n", cursor, m.Data)
			}
			m.Cursor = cursor
			want, ends = append(want, m), append(ends, stream.Len())
		}

		contentType := map[bool]string{false: "text/event-stream", true: "application/jsonl"}[inLines]
		var raw []byte
		var got []transport.Message
		for batch, err := range transport.Batches(answerOf(contentType, unevenReader{strings.NewReader(stream.String()), random})) {
			require.NoError(t, err)
			for i, e := range batch.Events {
				require.Equal(t, ends[len(got)], len(raw)+e.End, "seed %d", seed)
				got = append(got, batch.Message(i))
			}
			raw = append(raw, batch.Raw...)
		}
		require.True(t, stream.String() == string(raw), "seed %d", seed)
		require.True(t, assert.ObjectsAreEqual(want, got), "seed %d", seed)
	}
}

func TestBatchesAllocateNothingForAnEvent(t *testing.T) {
	allocations := func(events int) float64 {
		stream := strings.Repeat("id: 1234\ndata: "+strings.Repeat("x", 100)+"\n\n", events)
		return testing.AllocsPerRun(2, func() {
			for range transport.Batches(answerOf("text/event-stream", strings.NewReader(stream))) {
				continue
			}
		})
	}
	assert.Less(t, allocations(20_000)-allocations(10_000), 50.0)
}

func ExampleBatches() {
	resp := answerOf("text/event-stream", strings.NewReader("id: 1\ndata: a\n\n: beat\ndata: b\n\n"))
	for batch, err := range transport.Batches(resp) {
		if err != nil {
			panic(err)
		}
		for _, e := range batch.Events {
			fmt.Printf("%s at %s, ", e.Data, e.Cursor)
		}
		fmt.Printf("in %q\n", batch.Raw)
	}
	// Output: a at 1, b at 1, in "id: 1\ndata: a\n\n: beat\ndata: b\n\n"
}
