package transport_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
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
				require.Equal(t, ends[len(got)+i], len(raw)+e.End, "seed %d", seed)
			}
			got = slices.AppendSeq(got, batch.Messages)
			raw = append(raw, batch.Raw...)
		}
		require.True(t, stream.String() == string(raw), "seed %d", seed)
		require.True(t, assert.ObjectsAreEqual(want, got), "seed %d", seed)
	}
}

// What Batches takes from a body's own framer must be what it would find in the bytes, as it must behind middleware.
func TestBatchesAreTheSameBehindMiddleware(t *testing.T) {
	for seed := range uint64(240) {
		random, inLines := rand.New(rand.NewPCG(seed, 0)), seed%4 == 0
		policy := transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}, MaxAttempts: -random.IntN(2), MaxEventSize: random.IntN(2) * 3000}
		contentType, forms := "text/event-stream", []string{
			"id: %d\ndata: %s\n\n", "id: %d\r\nevent: e\r\ndata: %s\r\n\r\n", "id: %d\ndata: a\ndata: %s\n\n: beat\n",
			"id: %d\n\ndata: %s\n\n", "id: %d\ndata: %s\n\n\uFEFFdata: no event\n\n", "id: %d\rdata: %s\r\r",
		}
		if inLines {
			contentType, forms = "application/jsonl", []string{`{"seq":%d,"a":"%s"}` + "\n", `{"seq":%d,"a":"%s"} ` + "\r\n\n"}
			policy.Rules.MediaType, policy.Rules.Cursor, policy.Rules.Resume = contentType, protocol.JSONCursor("seq"), protocol.ResumeQuery("after")
		}
		units := make([]string, 200)
		for i := range units {
			units[i] = fmt.Sprintf(forms[random.IntN(1+random.IntN(len(forms)))], i, strings.Repeat("x", random.IntN(1<<random.IntN(13))))
		}

		read := func(middleware func(io.ReadCloser) io.ReadCloser) (got []string) {
			random := rand.New(rand.NewPCG(seed, 1))
			client := transport.Wrap(&http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
				cursor, _ := strconv.Atoi(cmp.Or(r.URL.Query().Get("after"), r.Header.Get(lastEventID)))
				text := strings.Join(units[max(cursor-random.IntN(4), 0):], "")
				var body io.Reader = strings.NewReader(text)
				if policy.MaxAttempts == 0 && random.IntN(4) > 0 {
					body = io.MultiReader(io.LimitReader(body, int64(random.IntN(len(text)))), iotest.ErrReader(io.ErrUnexpectedEOF))
				}
				return answerOf(contentType, unevenReader{body, random}), nil
			})}, quick(policy))
			resp, err := client.Get("http://127.0.0.1/")
			require.NoError(t, err)
			resp.Body = middleware(resp.Body)
			for batch, err := range transport.Batches(resp) {
				if err != nil {
					return append(got, err.Error())
				}
				got = append(got, string(batch.Raw))
				for _, e := range batch.Events {
					got = append(got, fmt.Sprint(string(e.Type), "|", string(e.Data), "|", string(e.Cursor), "|", e.End))
				}
			}
			return got
		}
		want := read(func(body io.ReadCloser) io.ReadCloser { return struct{ io.ReadCloser }{body} })
		require.NotEmpty(t, want)
		require.True(t, slices.Equal(want, read(func(body io.ReadCloser) io.ReadCloser { return body })), "seed %d", seed)
	}
}

// redactor takes a word out of what it reads, in the caller's buffer.
type redactor struct{ io.ReadCloser }

func (r redactor) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	return copy(p, bytes.ReplaceAll(p[:n], []byte("secret"), nil)), err
}

// wrappedReads returns a wrapped event stream whose connection gives these reads.
func wrappedReads(t *testing.T, p transport.Policy, reads ...string) *http.Response {
	var parts []io.Reader
	for _, text := range reads {
		parts = append(parts, strings.NewReader(text))
	}
	p.Rules.Close = transport.CloseEnd
	resp, err := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) {
		return answerOf("text/event-stream", io.MultiReader(parts...)), nil
	}), p).RoundTrip(request(t, "GET", "http://127.0.0.1/", ""))
	require.NoError(t, err)
	return resp
}

func TestEventsAreWhatMiddlewareHasMadeOfThem(t *testing.T) {
	resp := wrappedReads(t, transport.Policy{}, "id: 1\ndata: a\n\n", "id: 2\ndata: secretb\n\n")
	resp.Body = redactor{resp.Body}
	got, err := collect(t, resp)
	require.NoError(t, err)
	assert.Equal(t, []transport.Message{{Type: "message", Data: "a", Cursor: "1"}, {Type: "message", Data: "b", Cursor: "2"}}, got)
}

// A body that cannot resume holds nothing back, and so has no limit of its own.
func TestEventsKeepTheirLimitWhereTheBodyHasNone(t *testing.T) {
	got, err := collect(t, wrappedReads(t, transport.Policy{MaxAttempts: -1, MaxEventSize: 30}, ev(1), "data: "+strings.Repeat("x", 30)+"\n\n"))
	assert.Len(t, got, 1)
	assert.ErrorIs(t, err, transport.ErrEventTooLarge)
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
