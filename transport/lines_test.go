package transport_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

const linesType = "application/x-ndjson"

var jobLines = transport.Rules{Name: "job", MediaType: linesType, Terminal: protocol.TerminalData(`{"end":1}`, "END")}

// linesFrom answers each request with the next body, and later ones with 204.
type linesFrom struct{ bodies []io.Reader }

func (l *linesFrom) RoundTrip(r *http.Request) (*http.Response, error) {
	if len(l.bodies) == 0 {
		return &http.Response{StatusCode: 204, Header: http.Header{}, Request: r}, nil
	}
	body, ok := l.bodies[0].(io.ReadCloser)
	if !ok {
		body = io.NopCloser(l.bodies[0])
	}
	l.bodies = l.bodies[1:]
	return &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {linesType}}, Body: body, Request: r}, nil
}

func openLines(t testing.TB, policy transport.Policy, bodies ...io.Reader) io.ReadCloser {
	resp, err := transport.Wrap(&http.Client{Transport: &linesFrom{bodies}}, policy).Get("http://api.invalid/")
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	return resp.Body
}

func TestHowAnAnswerOfLinesEnds(t *testing.T) {
	falseEnd := jobLines
	falseEnd.FalseEnd = protocol.TerminalData("END")
	for _, tc := range []struct {
		rules     transport.Rules
		sent, got string
		err       error
	}{
		{jobLines, "{}\nEND", "{}\nEND", nil},
		{jobLines, "{}\nEN", "{}\n", transport.ErrNotResumable},
		{jobLines, "{\"end\":1}\nmore", "{\"end\":1}\nmore", nil},
		{jobLines, "{}\n" + strings.Repeat("x", 101) + "\nEND\n", "{}\n", transport.ErrEventTooLarge},
		{falseEnd, "{}\nEND\n", "{}\n", transport.ErrNotResumable},
		{transport.Rules{MediaType: linesType}, "1\n2", "1\n2", nil},
		{transport.Rules{MediaType: linesType}, "{}\n{", "{}\n", transport.ErrNotResumable},
		{transport.Rules{MediaType: "application/jsonl", Terminal: jobLines.Terminal}, "{", "{", nil},
	} {
		got, err := io.ReadAll(openLines(t, transport.Policy{Rules: tc.rules, MaxEventSize: 100}, strings.NewReader(tc.sent)))
		assert.Equal(t, tc.got, string(got))
		assert.ErrorIs(t, err, tc.err, tc.sent)
	}
}

func TestRulesForLinesLeaveEventStreamsAlone(t *testing.T) {
	server := serve(t, clean("data: a\n\n"))
	resp, err := transport.Wrap(server.Client(), transport.Policy{Rules: jobLines}).Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	_, err = io.ReadAll(resp.Body)
	assert.NoError(t, err)
}

func TestALineComesAsSoonAsItIsWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := io.Pipe()
		var summaries []transport.Summary
		onEnd := func(_ context.Context, s transport.Summary) { summaries = append(summaries, s) }
		body := openLines(t, transport.Policy{Rules: jobLines, OnEnd: onEnd}, from)
		var got atomic.Value
		go func() {
			buf := make([]byte, 100)
			for n, err := 0, error(nil); err == nil; n, err = body.Read(buf) {
				got.Store(string(buf[:n]))
			}
		}()
		for _, step := range [][2]string{{`{"a":{}`, ""}, {`}`, `{"a":{}}`}, {" ", " "}, {"\n{", "\n"}, {`"end":1}`, `{"end":1}`}} {
			io.WriteString(to, step[0])
			synctest.Wait()
			assert.Equal(t, step[1], got.Load())
		}
		body.Close()
		synctest.Wait()
		assert.Equal(t, []transport.Summary{{Stream: summaries[0].Stream, Request: "GET http://api.invalid/", Protocol: "job", Events: 2}}, summaries)
	})
}

func TestSilenceEndsAnAnswerOfLines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := io.Pipe()
		go io.WriteString(to, "{}\n{")
		got, err := io.ReadAll(openLines(t, transport.Policy{Rules: jobLines, IdleTimeout: time.Minute}, from))
		assert.Equal(t, "{}\n", string(got))
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}

func TestTwoTransportsWatchLinesOnce(t *testing.T) {
	feed := jobLines
	feed.Cursor = protocol.JSONCursor("seq")
	for _, rules := range []transport.Rules{jobLines, feed} {
		ends := 0
		policy := transport.Policy{Rules: rules, OnEnd: func(context.Context, transport.Summary) { ends++ }}
		inner := transport.New(&linesFrom{[]io.Reader{strings.NewReader("{}\nEND\n")}}, policy)
		resp, err := transport.Wrap(&http.Client{Transport: inner}, policy).Get("http://api.invalid/")
		require.NoError(t, err)
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, "{}\nEND\n", string(got))
		assert.Equal(t, 1, ends)
	}
}

func TestAFeedOfLinesResumesAtEveryByte(t *testing.T) {
	lines := []string{`{"seq":1}` + "\n", `{"seq":2}` + "\r\n", `{"seq":3,` + "\r" + `"a":1}` + "\n", `{"end":1}`}
	feed := strings.Join(lines, "")
	rules := jobLines
	rules.Cursor, rules.Resume = protocol.JSONCursor("seq"), protocol.ResumeQuery("since")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", linesType)
		since, _ := strconv.Atoi(r.FormValue("since"))
		if r.FormValue("replays") == "true" {
			since = 0
		}
		at, err := strconv.Atoi(r.Header.Get("Cut"))
		if err != nil {
			io.WriteString(w, strings.Join(lines[since:], ""))
			return
		}
		io.WriteString(w, feed[:at])
		if w.(http.Flusher).Flush(); r.FormValue("breaks") == "true" {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	client := transport.Wrap(server.Client(), transport.Policy{Rules: rules, Delay: -1, Prepare: func(r *http.Request) error {
		r.Header.Del("Cut")
		return nil
	}})
	read := func(query string, header http.Header) (string, string) {
		req, _ := http.NewRequest("GET", server.URL+query, nil)
		req.Header = header
		resp, err := client.Do(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		require.NoError(t, err, "%s %v", query, header)
		assert.Equal(t, linesType, resp.Header.Get("Content-Type"))
		return string(got), transport.Cursor(resp)
	}
	for at := range len(feed) + 1 {
		for _, query := range []string{"?", "?breaks=true", "?replays=true", "?breaks=true&replays=true"} {
			got, cursor := read(query, http.Header{"Cut": {fmt.Sprint(at)}})
			require.Equal(t, feed, got, "%s, cut at %d", query, at)
			require.Equal(t, "3", cursor)
		}
	}
	got, _ := read("", http.Header{"Last-Event-Id": {"2"}})
	assert.Equal(t, lines[2]+lines[3], got, "from a saved cursor")
}

// FuzzLines checks both readers of lines: whatever the bytes and their pieces, the
// caller gets all of them, or their start and an error.
func FuzzLines(f *testing.F) {
	f.Add([]byte("{}\r\n\r\n\ra\r\rb\n\n:\ndata: x\nEND\n"), uint8(0), uint8(3))
	f.Add([]byte("\xef\xbb\xbf{\"a\":\"\\\"}\"}{\r"), uint8(7), uint8(0))
	f.Fuzz(func(t *testing.T, sent []byte, networkPiece, callerPiece uint8) {
		feed := transport.Rules{MediaType: linesType, AllowGaps: true, Close: transport.CloseEnd}
		for _, rules := range []transport.Rules{jobLines, feed} {
			var pieces []io.Reader
			for p := range slices.Chunk(sent, int(networkPiece)+1) {
				pieces = append(pieces, bytes.NewReader(p))
			}
			body := openLines(t, transport.Policy{Rules: rules, MaxAttempts: -1}, iotest.DataErrReader(io.MultiReader(pieces...)))
			var got bytes.Buffer
			_, err := io.CopyBuffer(struct{ io.Writer }{&got}, body, make([]byte, int(callerPiece)+1))
			require.True(t, bytes.HasPrefix(sent, got.Bytes()), "%q", got.Bytes())
			if err == nil {
				require.Equal(t, string(sent), got.String())
			} else {
				require.ErrorIs(t, err, transport.ErrNotResumable)
				require.NotContains(t, string(sent[got.Len():]), "\n", "a whole line was kept back")
			}
		}
	})
}

// A relay with no protocols stores a cut answer as complete, and one with them as partial.
func TestLinesBehindARelayHaveOneVerdict(t *testing.T) {
	protocols := []transport.Protocol{protocol.Ollama()}
	const word, done = `{"model":"m","response":"a","done":false}` + "\n", `{"done":true}` + "\n"
	for _, tc := range []struct {
		relays    []transport.Protocol
		sent, got string
		protocol  string
		err       error
	}{
		{nil, word + done, word + done, "ollama", nil},
		{nil, word + "{", word, "ollama", transport.ErrNotResumable},
		{protocols, word + "{", word, "ollama", transport.ErrExpired},
		{protocols, "{}\n{", "{}\n{", "", nil},
	} {
		server := httptest.NewServer(relay.New(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", linesType)
			io.WriteString(w, tc.sent)
		}), relay.Options{Protocols: tc.relays, NoBuiltinProtocols: true, Answers: func(*http.Request) bool { return true }}))
		defer server.Close()
		var summaries []transport.Summary
		connects := 0
		policy := transport.Policy{
			Protocols: protocols,
			OnConnect: func(context.Context, transport.Connection) { connects++ },
			OnEnd:     func(_ context.Context, s transport.Summary) { summaries = append(summaries, s) },
		}
		resp, err := transport.Wrap(transport.Wrap(server.Client(), policy), policy).Post(server.URL+"/api/generate", "", nil)
		require.NoError(t, err)
		got, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		assert.Equal(t, tc.got, string(got))
		assert.ErrorIs(t, err, tc.err)
		assert.Equal(t, 1, connects)
		require.Len(t, summaries, 1)
		assert.Equal(t, tc.protocol, summaries[0].Protocol)
		assert.Equal(t, err, summaries[0].Err)
	}
}
