package ssetest_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const three = "id: 1\ndata: event 1\n\nid: 2\ndata: event 2\n\nid: 3\ndata: event 3\n\n"

func get(ctx context.Context, client *http.Client, url, cursor string) (*http.Response, string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, "", err
	}
	if cursor != "" {
		req.Header.Set("Last-Event-ID", cursor)
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp, string(body), err
}

func TestCutsLandOnTheirByte(t *testing.T) {
	for _, script := range []ssetest.Script{{}, {TLS: true}, {HTTP2: true}, {HTTP2: true, TLS: true}, {CloseDelimited: true}} {
		for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.Reset, ssetest.End} {
			script.Events = ssetest.Numbered(3)
			script.Plan = func(n int, _ *http.Request) ssetest.Fault { return ssetest.Fault{Cut: cut, At: n} }
			server := ssetest.NewServer(script)
			for at := range len(three) + 1 {
				resp, body, err := get(t.Context(), server.Client(), server.URL, "")
				where := fmt.Sprintf("%s h2=%v cut %d at %d", server.URL, script.HTTP2, cut, at)
				require.NotNil(t, resp, "%s: %v", where, err)
				require.Equal(t, three[:at], body, where)
				require.Equal(t, script.HTTP2, resp.ProtoMajor == 2, where)
				looksClean := cut == ssetest.End || (script.CloseDelimited && cut == ssetest.Destroy)
				require.Equal(t, looksClean, err == nil, "%s: %v", where, err)
				if script.HTTP2 && !looksClean {
					require.Equal(t, cut == ssetest.Reset, strings.Contains(err.Error(), "stream error"), "%s: %v", where, err)
				}
			}
			server.Close()
		}
	}
}

func TestStallHoldsUntilTheClientLeaves(t *testing.T) {
	server := ssetest.NewServer(ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Stall, At: 9}}})
	defer server.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, body, err := get(ctx, server.Client(), server.URL, "")
	require.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, three[:9], body)
}

func TestCursors(t *testing.T) {
	for name, tc := range map[string]struct {
		script        ssetest.Script
		query, header string
		status, from  int
	}{
		"header":     {header: "1", status: 200, from: 21},
		"query":      {script: ssetest.Script{CursorParam: "after"}, query: "?after=2", header: "1", status: 200, from: 42},
		"inclusive":  {script: ssetest.Script{Replay: ssetest.Inclusive}, header: "2", status: 200, from: 21},
		"ignored":    {script: ssetest.Script{Faults: []ssetest.Fault{{Replay: ssetest.FromStart}}}, header: "2", status: 200},
		"at the end": {header: "3", status: 204, from: len(three)},
		"unknown":    {header: "9", status: 410, from: len(three)},
		"gzip":       {script: ssetest.Script{Gzip: true}, status: 200},
	} {
		t.Run(name, func(t *testing.T) {
			tc.script.Events = ssetest.Numbered(3)
			server := ssetest.NewServer(tc.script)
			defer server.Close()
			resp, body, err := get(t.Context(), server.Client(), server.URL+tc.query, tc.header)
			require.NoError(t, err)
			assert.Equal(t, tc.status, resp.StatusCode)
			assert.Equal(t, three[tc.from:], body)
			assert.Equal(t, tc.script.Gzip, resp.Uncompressed)
		})
	}
}

func TestAnswersAndRecords(t *testing.T) {
	server := ssetest.NewServer(ssetest.Script{
		Events: []ssetest.Event{{Type: "a", Data: "1\n2"}}, LineEnd: "\r\n", Greeting: ": hi\n",
		Faults: []ssetest.Fault{{Status: 503, Body: "busy", Header: http.Header{"Retry-After": {"1"}}}, {Location: "/there"}},
	})
	defer server.Close()

	resp, err := server.Client().Post(server.URL, "text/plain", strings.NewReader("ask"))
	require.NoError(t, err)
	resp.Body.Close()
	assert.Equal(t, 503, resp.StatusCode)
	assert.Equal(t, "1", resp.Header.Get("Retry-After"))

	_, body, err := get(t.Context(), server.Client(), server.URL, "")
	require.NoError(t, err)
	assert.Equal(t, ": hi\nevent: a\r\ndata: 1\r\ndata: 2\r\n\r\n", body)

	requests := server.Requests()
	require.Len(t, requests, 3)
	assert.Equal(t, "ask", string(requests[0].Body))
	assert.Equal(t, "/there", requests[2].URL.Path)
}

type recorder struct {
	testing.TB
	failures []string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.failures = append(r.failures, fmt.Sprintf(format, args...))
}

func TestEveryCutNamesTheCureForASlowClient(t *testing.T) {
	t.Parallel()
	r, runs := &recorder{TB: t}, 0
	ssetest.EveryCut(r, ssetest.Script{Events: ssetest.Numbered(3)}, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		runs++
		_, body, err := get(t.Context(), transport.Wrap(s.Client(), transport.Policy{Delay: 3 * time.Second}), s.URL, "")
		return body, err
	})
	require.Len(t, r.failures, 1)
	assert.Contains(t, r.failures[0], "set Policy.Delay to -1")
	assert.Equal(t, 1, runs)
}

// naive takes each id as soon as it has seen the line, as many clients do.
func naive(server *ssetest.Server) ([]string, error) {
	var data []string
	for cursor, err := "", io.ErrUnexpectedEOF; err != nil; {
		var body string
		_, body, err = get(context.Background(), server.Client(), server.URL, cursor)
		for line := range strings.Lines(body) {
			line, whole := strings.CutSuffix(line, "\n")
			if id, ok := strings.CutPrefix(line, "id: "); ok && whole {
				cursor = id
			} else if text, ok := strings.CutPrefix(line, "data: "); ok && whole {
				data = append(data, text)
			}
		}
	}
	return data, nil
}

func TestEveryCutCatchesANaiveClient(t *testing.T) {
	r := &recorder{TB: t}
	ssetest.EveryCut(r, ssetest.Script{Events: ssetest.Numbered(3)}, ssetest.Destroy, naive)
	assert.Equal(t, []string{`ssetest: cut at byte 6 of 63: the result differs
uncut: ["event 1" "event 2" "event 3"]
  cut: ["event 2" "event 3"]`}, r.failures)
}

func TestEveryCutReportsErrorsAndEmptyRuns(t *testing.T) {
	r := &recorder{TB: t}
	script := ssetest.Script{Events: ssetest.Numbered(1)}
	ssetest.EveryCut(r, script, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		_, body, err := get(t.Context(), s.Client(), s.URL, "")
		return body, err
	})
	ssetest.EveryCut(r, script, ssetest.Destroy, func(*ssetest.Server) (int, error) { return 0, nil })
	require.Len(t, r.failures, 2)
	assert.Equal(t, "ssetest: cut at byte 0 of 21: unexpected EOF", r.failures[0])
	assert.Contains(t, r.failures[1], "nothing to cut")
}

func TestEveryCutPassesStitch(t *testing.T) {
	runs := 0
	ssetest.EveryCut(t, ssetest.Script{Events: ssetest.Numbered(3)}, ssetest.Destroy, func(s *ssetest.Server) (string, error) {
		runs++
		_, body, err := get(t.Context(), transport.Wrap(s.Client(), transport.Policy{Delay: -1}), s.URL, "")
		return body, err
	})
	assert.Equal(t, len(three)+2, runs)
}

func TestACleanCutIsNotMadeWhereTheStreamWouldLookEmpty(t *testing.T) {
	for cut, script := range map[ssetest.Cut]ssetest.Script{
		ssetest.End:     {Greeting: ": hello\n\nretry: 0\n\n", Events: ssetest.Numbered(2)},
		ssetest.Destroy: {CloseDelimited: true, Events: ssetest.Numbered(2)},
	} {
		ssetest.EveryCut(t, script, cut, func(s *ssetest.Server) ([]string, error) {
			text, err := readStream(s.Client(), s.URL)
			return regexp.MustCompile(`event \d`).FindAllString(text, -1), err
		})
	}
}

func TestWholeOrErrorCatchesAPartThatPassesForTheWhole(t *testing.T) {
	r := &recorder{TB: t}
	plain := func(s *ssetest.Server) (string, error) {
		_, body, err := get(t.Context(), s.Client(), s.URL, "")
		return body, err
	}
	ssetest.EveryCutWholeOrError(r, ssetest.Script{Events: ssetest.Numbered(1)}, ssetest.Destroy, plain)
	require.Empty(t, r.failures)
	ssetest.EveryCutWholeOrError(r, ssetest.Script{Events: ssetest.Numbered(1)}, ssetest.End, plain)
	require.Len(t, r.failures, 1)
	assert.Contains(t, r.failures[0], "cut at byte 0 of 21: the result differs")
}
