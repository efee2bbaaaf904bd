package transport_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

const bom = "\uFEFF"

var endAtClose = transport.Rules{Close: transport.CloseEnd}

func TestFraming(t *testing.T) {
	oneThenTwo := func(cutIn string) scenario {
		return scenario{conns: []conn{drop(ev(1) + cutIn), drop(ev(2))}, want: ev(1, 2), cursors: []string{"", "1", "2"}}
	}
	resumesFrom := func(text, cursor string) scenario {
		return scenario{conns: []conn{drop(text)}, want: text, cursors: []string{"", cursor}}
	}
	unsendable := func(id string) scenario {
		text := "id: " + id + "\ndata: a\n\n"
		return scenario{conns: []conn{drop(text)}, want: text, err: transport.ErrNotResumable, cursors: []string{""}}
	}
	run(t, map[string]scenario{
		"half an event":              oneThenTwo("id: 2\ndata: {\"t\":\"he"),
		"whole lines, no blank line": oneThenTwo("id: 2\ndata: b\n"),
		"CRLF cut in two": {
			conns: []conn{drop("id: 1\r\ndata: a\r\n\r"), drop("id: 1\r\ndata: a\r\n\r\n")},
			want:  "id: 1\r\ndata: a\r\n\r\n", cursors: []string{"", "", "1"},
		},
		"CRLF of the first line cut in two": {
			conns: []conn{drop(": hi\r"), drop("id: 1\r\ndata: a\r\n\r\n")}, want: ": hi\r\nid: 1\r\ndata: a\r\n\r\n",
		},
		"a cut that looks clean": {
			script: ssetest.Script{CloseDelimited: true},
			conns:  []conn{drop(ev(1) + "id: 2\ndata: ev"), drop(ev(2))}, want: ev(1, 2), cursors: []string{"", "1", "2"},
		},
		"BOM again": {
			conns: []conn{drop(bom + ev(1)), drop(bom[:2]), drop(bom + ev(2))},
			want:  bom + ev(1, 2), cursors: []string{"", "1", "1", "2"},
		},
		"cursor lost": {
			conns: []conn{drop(ev(1)), drop(": hi\n\n")}, want: ev(1) + ": hi\n\n", cursors: []string{"", "1", "1"},
		},
		"cursor cleared": {
			header: []string{"last-event-id", "0"}, conns: []conn{drop(ev(1) + "id:\ndata: b\n\n")},
			want: ev(1) + "id:\ndata: b\n\n", cursors: []string{"0", ""},
		},
		"the caller's cursor": {
			header: []string{"Last-Event-ID", "7"}, conns: []conn{drop("data: a\n\n")}, want: "data: a\n\n", cursors: []string{"7", "7"},
		},
		"odd id":              resumesFrom("id: é {\"a\":1}&b#c\ndata: a\n\n", "é {\"a\":1}&b#c"),
		"no space":            resumesFrom("id:1\ndata:a\n\n", "1"),
		"the last id wins":    resumesFrom("id: 1\ndata: a\nid: 2\n\n", "2"),
		"id with NUL":         resumesFrom(ev(1)+"id: 2\x00\ndata: a\n\n", "1"),
		"id with no data":     resumesFrom(ev(1)+"id: 2\n\n", "2"),
		"Unicode line ends":   resumesFrom("id: 1\ndata: a\u0085id: 2\u2028\u2029id: 3\n\n", "1"),
		"blocks with no data": resumesFrom("retry: 0\n\nevent: ping\n\n: hi\n\n", ""),
		"unsendable id":       unsendable("a\x01"),
		"id in white space":   unsendable(" 1"),
		"huge id":             unsendable(strings.Repeat("9", 1<<20)),
		"JSON lines": {
			conns: []conn{drop("{\"a\":1}\n{\"b\"")}, want: "{\"a\":1}\n", err: transport.ErrNotResumable, cursors: []string{""},
		},
		"an event at the limit": {
			policy: transport.Policy{MaxEventSize: len(ev(1))}, conns: []conn{drop(ev(1))}, want: ev(1),
		},
		"an event over the limit": {
			policy: transport.Policy{MaxEventSize: len(ev(1))}, conns: []conn{drop(ev(1, 10, 2))},
			want: ev(1), err: transport.ErrEventTooLarge, cursors: []string{""},
		},
	})
}

func TestFinishedLinesArriveAtOnce(t *testing.T) {
	for _, text := range []string{":\n", ":\r", ": hi\r\n", "{\"json\":\"line\"}\n", "data: a\r\r", ev(1)} {
		server := serve(t, stall(text))
		body := open(t, transport.Wrap(server.Client(), transport.Policy{}), request(t, "GET", server.URL, ""))
		assert.Equal(t, text, readN(t, body, len(text)))
	}
}

func TestCursorMovesWithAnEventsLastByte(t *testing.T) {
	for _, size := range []int{1, 7, 30} {
		for read := range len(span(1, 3)) + 1 {
			var summary transport.Summary
			client, _ := virtual(transport.Policy{OnEnd: func(_ context.Context, s transport.Summary) { summary = s }},
				func(_ int, r *http.Request) (*http.Response, error) { return dropping(r, span(1, 3)), nil })
			body := open(t, client, request(t, "GET", nowhere, ""))
			for left := read; left > 0; left -= size {
				readN(t, body, min(size, left))
			}
			body.Close()
			whole := read / len(ev(1))
			require.Equal(t, []string{"", "1", "2", "3"}[whole], summary.Cursor, "after %d bytes", read)
			require.EqualValues(t, whole, summary.Events)
		}
	}
}

func TestReaderContract(t *testing.T) {
	text := span(1, 40) + "id: 41\ndata: " + strings.Repeat("x", 9000) + "\n\n"
	server := serve(t, drop(text[:333]), clean(text))
	body := open(t, transport.Wrap(server.Client(), quick(transport.Policy{})), request(t, "GET", server.URL, ""))
	require.NoError(t, iotest.TestReader(body, []byte(text)))
}

func liveHeap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestLargeEventIsDeliveredAndLetGo(t *testing.T) {
	const size = 40 << 20
	piece := bytes.Repeat([]byte("x"), 4<<10)
	server := start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: ")
		for range size / len(piece) {
			w.Write(piece)
		}
		io.WriteString(w, "\n\ndata: half")
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})})
	before := liveHeap()
	body := open(t, transport.Wrap(server.Client(), transport.Policy{}), request(t, "GET", server.URL, ""))
	_, err := io.CopyN(io.Discard, body, size+6)
	require.NoError(t, err)
	assert.Equal(t, "\n\n", readN(t, body, 2))
	assert.Less(t, liveHeap()-before, int64(1<<20))
}

func TestNoAllocationPerEvent(t *testing.T) {
	allocations := func(events int) float64 {
		text := span(1000, 1000+events) + strings.Repeat("data: a\r\ndata: b\r\n\r\n", events/1000)
		rt := transport.New(roundTripFunc(func(*http.Request) (*http.Response, error) {
			resp := answer(200, "Content-Type", "text/event-stream")
			resp.Body = io.NopCloser(strings.NewReader(text))
			return resp, nil
		}), transport.Policy{Rules: endAtClose})
		req, buf := request(t, "GET", nowhere, ""), make([]byte, 32<<10)
		return testing.AllocsPerRun(5, func() {
			resp, _ := rt.RoundTrip(req)
			io.CopyBuffer(struct{ io.Writer }{io.Discard}, resp.Body, buf)
			resp.Body.Close()
		})
	}
	// Under the race detector sync.Pool loses buffers on purpose, so a few remain.
	assert.InDelta(t, allocations(1000), allocations(20000), 40)
}
