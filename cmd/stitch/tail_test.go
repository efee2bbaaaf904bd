package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/feed"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var sample = []ssetest.Event{{ID: "1", Type: "a", Data: "x\n<y>"}, {Raw: ": beat\n"}, {Data: "z"}, {ID: "2", Data: "[DONE]"}}

func TestTailFormats(t *testing.T) {
	for format, want := range map[string]string{
		"raw":  "id: 1\nevent: a\ndata: x\ndata: <y>\n\n: beat\ndata: z\n\nid: 2\ndata: [DONE]\n\n",
		"DATA": "x\n<y>\nz\n[DONE]\n",
		"json": `{"id":"1","event":"a","data":"x\n<y>"}` + "\n" + `{"id":"1","event":"message","data":"z"}` + "\n" + `{"id":"2","event":"message","data":"[DONE]"}` + "\n",
	} {
		server := start(t, ssetest.Script{Events: sample, Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 36}}})
		assert.Equal(t, result{out: want, err: "stitch: unexpected EOF; attempt 1 in 0s\n"}, stitch("tail", "--format", format, server.URL, "--delay=0"))
	}
}

func TestTailAtEveryCut(t *testing.T) {
	ssetest.EveryCut(t, ssetest.Script{Events: sample}, ssetest.Destroy, func(s *ssetest.Server) (result, error) {
		return stitch("tail", "-sSN", s.URL, "--delay", "0", "--format", "json"), nil
	})
}

func TestTailSendsWhatCurlWould(t *testing.T) {
	server := start(t, ssetest.Script{Events: []ssetest.Event{{Data: "answer"}}})
	headers, body := file(t, "\uFEFF# a note\r\nX-One: 1\r\n #Authorization: old\r\n\r\n x-two :2 \r\nAccept-Encoding: br\r\n"), file(t, "\uFEFF{\"a\":\r\n1}\r\n")
	assert.Equal(t, result{out: "answer\n"},
		stitch("tail", "-H", "@"+headers, " "+strings.TrimPrefix(server.URL, "http://")+"/p?q=a b", "-d@"+body, "--format=data", "--compressed"))
	assert.Zero(t, stitchOn(t.Context(), &console{in: strings.NewReader("b=2\n")}, "tail", server.URL, "-X", "put", "-d", "a=1", "-d", "@-", "--data-raw", "@c").code)

	first, second := server.Requests()[0], server.Requests()[1]
	assert.Equal(t, "POST /p?q=a%20b {\"a\":\r\n1}", fmt.Sprintf("%s %s %s", first.Method, first.URL, first.Body))
	for name, want := range map[string]string{"X-One": "1", "X-Two": "2", "Accept": "text/event-stream", "Accept-Encoding": "gzip", "Content-Type": "application/json"} {
		assert.Equal(t, want, first.Header.Get(name))
	}
	assert.Len(t, first.Header, 7, "with User-Agent and Content-Length")
	assert.Equal(t, "PUT a=1&b=2&@c application/x-www-form-urlencoded", fmt.Sprintf("%s %s %s", second.Method, second.Body, second.Header.Get("Content-Type")))
}

func TestTailExitCodes(t *testing.T) {
	drop := ssetest.Fault{Cut: ssetest.Destroy, At: 25}
	echo := ssetest.Fault{Status: 401, Body: "bad key secret-key\n\x1b[2J"}
	other := start(t, ssetest.Script{Events: sample})
	for name, tc := range map[string]struct {
		faults []ssetest.Fault
		args   []string
		code   int
		says   string
	}{
		"refused":          {faults: []ssetest.Fault{echo}, code: exitFailed, says: `401 Unauthorized: bad key … \u001b[2J`},
		"no stream":        {faults: []ssetest.Fault{{Status: 200, Body: "<html>"}}, code: exitFailed, says: "text/html"},
		"nothing left":     {faults: []ssetest.Fault{{Status: 204}}},
		"elsewhere":        {faults: []ssetest.Fault{{Location: other.URL}}, code: exitFailed, says: "--location"},
		"followed":         {faults: []ssetest.Fault{{Location: other.URL}}, args: []string{"-L"}},
		"rejected later":   {faults: []ssetest.Fault{drop, echo}, code: exitPartial, says: "partial stream after 1 event"},
		"no attempts":      {faults: []ssetest.Fault{drop}, args: []string{"--max-attempts", "0"}, code: exitPartial, says: "(see --max-attempts)"},
		"a POST":           {faults: []ssetest.Fault{drop}, args: []string{"-X", "POST"}, code: exitPartial, says: "cannot be resumed"},
		"a POST, resent":   {faults: []ssetest.Fault{drop}, args: []string{"-X", "POST", "--resend", "--on-close", "end"}},
		"no terminal":      {args: []string{"--terminal-type", "fin", "--terminal-data", "END"}, code: exitPartial, says: "terminal event"},
		"a stall":          {faults: []ssetest.Fault{{Cut: ssetest.Stall, At: 25}}, args: []string{"--idle-timeout", "0.2"}},
		"only heartbeats":  {faults: []ssetest.Fault{{Cut: ssetest.Stall, At: 25}}, args: []string{"--event-timeout", "0.2"}},
		"too large":        {args: []string{"--max-event-size", "8"}, code: exitPartial, says: "too large"},
		"too large a POST": {faults: []ssetest.Fault{{Cut: ssetest.Stall, At: 15}}, args: []string{"-d", "x", "--max-event-size", "8"}, code: exitPartial, says: "too large"},
	} {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: tc.faults})
		r := stitch(append([]string{"tail", "-s", "--delay", "0", server.URL + "?key=secret-query", "-H", "X-Api-Key: secret-key"}, tc.args...)...)
		assert.Equal(t, tc.code, r.code, "%s: %s", name, r.err)
		assert.Contains(t, r.err, tc.says, name)
		assert.NotContains(t, r.err, "secret", name)
	}
	require.Len(t, other.Requests(), 1)
	assert.Empty(t, other.Requests()[0].Header.Values("X-Api-Key"))
	assert.Empty(t, other.Requests()[0].Header.Values("Referer"))
}

func TestTailOnATerminal(t *testing.T) {
	const data = "\x1b]0;title\a\u009b\x7f\xffé\tz"
	script := ssetest.Script{Events: []ssetest.Event{{ID: "1", Data: data}, {Data: "[DONE]"}}, Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 35}}}
	r := stitchOn(t.Context(), &console{outIsTerminal: true, errIsTerminal: true}, "tail", start(t, script).URL, "--format", "data", "--delay", "500ms")
	assert.Equal(t, `\u001b]0;title\u0007\u009b\u007f`+"\uFFFDé\tz\n[DONE]\n", r.out)
	assert.Regexp(t, `\r\x1b\[K1 event, 0 reconnects, attempt 1 in 0\.\ds`, r.err)
	assert.True(t, strings.HasSuffix(r.err, eraseLine))

	assert.Equal(t, data+"\n[DONE]\n", stitch("tail", start(t, script).URL, "--format", "data", "--delay", "0").out)
}

func TestCheckpoint(t *testing.T) {
	name := file(t, "\uFEFF1 \r\n")
	server := start(t, ssetest.Script{Events: ssetest.Numbered(3), Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}, {Status: 403}}})
	args := []string{"tail", "-s", server.URL, "--delay", "0", "--format", "data", "--checkpoint", name}
	assert.Equal(t, "event 2\n", stitch(args...).out)
	saved, _ := os.ReadFile(name)
	assert.Equal(t, "2\n", string(saved))
	assert.Equal(t, result{out: "event 3\n"}, stitch(args...))
	assert.Equal(t, result{}, stitch(args...))
}

func TestCheckpointWithACursorOfTheAPIsOwn(t *testing.T) {
	name := file(t, "0\n")
	server := start(t, ssetest.Script{CursorParam: "starting_after", Events: []ssetest.Event{
		{ID: "0", Raw: "data: {\"sequence_number\":0}\n\n"}, {ID: "1", Raw: "data: {\"sequence_number\":1,\"type\":\"error\"}\n\n"},
	}})
	assert.Equal(t, result{out: "data: {\"sequence_number\":1,\"type\":\"error\"}\n\n"}, stitch("tail", server.URL+"/v1/responses/r", "--checkpoint", name))
	saved, _ := os.ReadFile(name)
	assert.Equal(t, "1\n", string(saved))
}

func TestACheckpointThatTheRulesRefuse(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Faults: []ssetest.Fault{{Header: http.Header{"Last-Event-Id": {"earliest"}}}}})
	r := stitch("tail", server.URL+"/.well-known/mercure", "--checkpoint", file(t, "1\n"))
	assert.Equal(t, result{code: exitFailed, err: r.err}, r)
	assert.Contains(t, r.err, "no longer has")

	r = stitch("tail", server.URL+"/tasks/t:subscribe", "-H", "A2A-Version: 1.0", "--checkpoint", file(t, "1\n"))
	assert.Equal(t, exitUsage, r.code, r.err)
	assert.Len(t, server.Requests(), 1)
}

// counting is a feed that goes on, from its cursor, for longer than a test reads.
func counting(t *testing.T) string {
	return start(t, ssetest.Script{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		n, _ := strconv.Atoi(r.Header.Get("Last-Event-ID"))
		for tick := time.Tick(time.Millisecond); r.Context().Err() == nil && n < 100_000; <-tick {
			n++
			fmt.Fprintf(w, "id: %d\ndata: %[1]d\n\n", n)
			w.(http.Flusher).Flush()
		}
	})}).URL
}

func TestCtrlCAndAClosedPipeEndItCleanly(t *testing.T) {
	for _, interrupt := range []bool{true, false} {
		var stderr buffer
		cmd := process(t, "tail", counting(t))
		cmd.Stderr = &stderr
		out, _ := cmd.StdoutPipe()
		require.NoError(t, cmd.Start())
		_, err := out.Read(make([]byte, 1))
		require.NoError(t, err)
		if interrupt {
			cmd.Process.Signal(os.Interrupt)
			io.Copy(io.Discard, out)
		}
		out.Close()
		assert.NoError(t, cmd.Wait())
		assert.Empty(t, stderr.String())
	}
}

func TestCtrlCEndsABlockedReadOrWrite(t *testing.T) {
	const moreThanAPipeHolds = 1 << 20
	large := start(t, ssetest.Script{Events: []ssetest.Event{{Data: strings.Repeat("x", moreThanAPipeHolds)}}})
	for _, command := range []string{"tail", "check"} {
		cmd := process(t, command, large.URL, "-d", "@-")
		in, _ := cmd.StdinPipe()
		require.NoError(t, cmd.Start())
		_, err := in.Write(make([]byte, moreThanAPipeHolds)) // returns only once the command is reading
		require.NoError(t, err)
		cmd.Process.Signal(os.Interrupt)
		assert.NoError(t, cmd.Wait())
	}
	assert.Empty(t, large.Requests())

	cmd := process(t, "tail", large.URL)
	out, _ := cmd.StdoutPipe()
	require.NoError(t, cmd.Start())
	_, err := out.Read(make([]byte, 1))
	require.NoError(t, err)
	cmd.Process.Signal(os.Interrupt)
	assert.NoError(t, cmd.Wait())
}

func TestTheCheckpointOfEveryKindOfStream(t *testing.T) {
	for name, tc := range map[string]struct {
		script ssetest.Script
		path   string
		args   []string
		saved  string
	}{
		"no attempts":                  {script: ssetest.Script{Events: ssetest.Numbered(3)}, args: []string{"--max-attempts", "0"}, saved: "3\n"},
		"another service at this path": {script: ssetest.Script{Events: ssetest.Numbered(3)}, path: "/surveys/7/responses/live", saved: "3\n"},
		"a last event with no blank line": {
			script: ssetest.Script{Events: []ssetest.Event{{ID: "1"}, {ID: "2", Raw: "id: 2\ndata: [DONE]\n"}}}, saved: "2\n",
		},
		"nothing new": {
			script: ssetest.Script{Greeting: ": hello\n\n", CursorParam: "other"}, args: []string{"--cursor-param", "after", "--on-close", "end"}, saved: "1\n",
		},
	} {
		checkpoint := file(t, "1\n")
		r := stitch(append([]string{"tail", start(t, tc.script).URL + tc.path, "--delay", "0", "--checkpoint", checkpoint}, tc.args...)...)
		assert.Equal(t, result{out: r.out}, r, name)
		assert.NotContains(t, r.out, "event 1", name)
		saved, _ := os.ReadFile(checkpoint)
		assert.Equal(t, tc.saved, string(saved), name)
	}
}

func TestTypedFilesThatCannotBeMeant(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(1)})
	for _, tc := range []struct{ flag, content, says string }{
		{"-d", "{\r\n \"a\": 1,\r\n}\r\n", "not valid JSON at line 3: it has a trailing comma"},
		{"-d", "// a note\n{}", "not valid JSON at line 1"},
		{"-d", " [1,]", "trailing comma"},
		{"-d", "{'key': 'secret'}", "not valid JSON at line 1: invalid character"},
		{"-d", `{"a":1,`, "unexpected end"},
		{"-d", "\xff\xfe{\x00}\x00", "UTF-16"},
		{"-H", "\xfe\xff\x00A\x00:\x00b", "UTF-16"},
	} {
		r := stitch("tail", server.URL, tc.flag, "@"+file(t, tc.content))
		assert.Equal(t, exitUsage, r.code, tc.content)
		assert.Contains(t, r.err, tc.says)
		assert.NotContains(t, r.err, "secret")
	}
	require.Empty(t, server.Requests())

	assert.Zero(t, stitch("tail", server.URL, "-d", "{}\n{}", "-H", "Content-Type: application/x-ndjson").code)
	assert.Equal(t, "{}\n{}", string(server.Requests()[0].Body))
}

func TestJSONHasTheCursorAsItsID(t *testing.T) {
	server := start(t, ssetest.Script{CursorParam: "after", Events: []ssetest.Event{{ID: "7", Raw: "data: {\"seq\":7}\n\n"}}})
	assert.Equal(t, result{out: `{"id":"7","event":"message","data":"{\"seq\":7}"}` + "\n"},
		stitch("tail", server.URL, "--format", "json", "--cursor-json", "seq", "--cursor-param", "after", "--delay", "0"))
}

func TestFeedOutlastsADeploy(t *testing.T) {
	deploy := []ssetest.Fault{{Status: 503}, {Cut: ssetest.End, At: 21}, {Cut: ssetest.End}, {Status: 404}}
	run := func(args ...string) result {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Faults: deploy})
		return stitch(append([]string{"tail", "-s", server.URL, "--format", "data", "--delay", "0", "--max-backoff", "1ms"}, args...)...)
	}
	assert.Equal(t, result{out: "event 1\nevent 2\n"}, run("--feed"))
	assert.Equal(t, exitFailed, run().code)
	assert.NotZero(t, run("--max-attempts", "0", "--feed").code)
}

func TestTailAndFollowShareACheckpoint(t *testing.T) {
	name, server := file(t, ""), start(t, ssetest.Script{Events: ssetest.Numbered(3)})
	args := []string{"tail", server.URL, "--format", "data", "--on-close", "end", "--checkpoint", name}
	follow := func(handle func(transport.Message) error) error {
		req, _ := http.NewRequest(http.MethodGet, server.URL, nil)
		return feed.Follow(req, feed.Options{Checkpoint: feed.File(name)}, handle)
	}
	require.ErrorIs(t, follow(func(m transport.Message) error {
		if m.Cursor == "1" {
			return nil
		}
		assert.Contains(t, stitch(args...).err, "another follower is using it")
		return io.ErrShortWrite
	}), io.ErrShortWrite)
	assert.Equal(t, result{out: "event 2\nevent 3\n"}, stitch(args...))
	assert.NoError(t, follow(func(transport.Message) error { return io.ErrShortWrite }))
}

func TestABodyThatWasNamedAsTheCheckpointIsKept(t *testing.T) {
	const body = `{"model":"m"}` + "\n"
	name := file(t, body)
	assert.Zero(t, stitch("tail", start(t, ssetest.Script{Events: ssetest.Numbered(1), Replay: ssetest.FromStart}).URL, "--on-close", "end", "--checkpoint", name).code)
	kept, _ := os.ReadFile(name + ".orig")
	assert.Equal(t, body, string(kept))
}

func TestTerminalFlagsStayBehindTheBuiltInProtocols(t *testing.T) {
	chat := start(t, ssetest.Script{Events: []ssetest.Event{{Data: `{"choices":[{"delta":{},"finish_reason":"stop"}]}`}, {Data: "[DONE]"}}})
	assert.Zero(t, stitch("tail", chat.URL+"/v1/chat/completions", "-d", "{}", "--terminal-type", "fin").code)
	assert.Equal(t, exitPartial, stitch("tail", chat.URL+"/other", "-d", "{}", "--terminal-type", "fin").code)
}

func TestTailReadsJSONLines(t *testing.T) {
	const raw = `{"seq":1}` + "\r\n" + `{"seq":2}` + "\r\n" + `{"seq":3}` + "\r\n" + `{"seq":4}` + "\r\n"
	for _, contentType := range []string{"application/json", "application/x-ndjson", "application/jsonl"} {
		name := file(t, "")
		server := start(t, lines(contentType, ssetest.Exclusive, ssetest.Fault{Cut: ssetest.Destroy, At: 15}))
		assert.Equal(t, result{out: raw}, stitch(append([]string{"tail", "-s", server.URL, "--feed", "--delay", "0", "--checkpoint", name}, bySeq...)...))
		saved, _ := os.ReadFile(name)
		assert.Equal(t, "4\n", string(saved))
	}

	url := start(t, lines("application/x-ndjson", ssetest.Inclusive)).URL
	assert.Equal(t, result{out: `{"id":"4","event":"message","data":"{\"seq\":4}"}` + "\n"},
		stitch(append([]string{"tail", url, "--format", "json", "--on-close", "end", "--checkpoint", file(t, "3")}, bySeq...)...))
	assert.Equal(t, result{out: strings.ReplaceAll(raw, "\r", "")}, stitch("tail", url, "--format", "data"))

	r := stitch(append([]string{"tail", url, "--feed", "--format", "data", "--expired-json", "seq=2"}, bySeq...)...)
	assert.Equal(t, result{code: exitPartial, out: `{"seq":1}` + "\n", err: r.err}, r)
	assert.Contains(t, r.err, "expired")

	r = stitch("tail", start(t, lines("application/x-ndjson", 0, ssetest.Fault{Cut: ssetest.End, At: 15})).URL)
	assert.Equal(t, result{code: exitPartial, out: `{"seq":1}` + "\r\n", err: r.err}, r)
}

func TestTailPrintsNoHalfEvent(t *testing.T) {
	for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(2), Faults: []ssetest.Fault{{Cut: cut, At: 35}}})
		r := stitch("tail", server.URL, "-d", "x")
		assert.Equal(t, result{code: exitPartial, out: "id: 1\ndata: event 1\n\n", err: r.err}, r)
	}
}

func TestTheFlagsLeaveWaitsAndSilenceToTheLibrary(t *testing.T) {
	parsed := func(args ...string) transport.Policy {
		flags, policy := pflag.NewFlagSet("", pflag.ContinueOnError), new(transport.Policy)
		addPaceFlags(flags, policy)
		require.NoError(t, flags.Parse(args))
		return *policy
	}
	assert.Zero(t, parsed())
	assert.Equal(t, transport.Policy{Delay: -1, MaxAttempts: -1, IdleTimeout: -1, MaxBackoff: 1, MaxWait: 1},
		parsed("--delay=0", "--max-attempts=0", "--idle-timeout=0", "--event-timeout=0", "--max-backoff=0", "--max-wait=0"))
}

func TestTailOnAnswersOfLines(t *testing.T) {
	for _, tc := range []struct {
		path, body string
		code       int
	}{
		{"/export", "{}\n{}", exitComplete},
		{"/api/chat", `{"model":"m","message":{"content":"a"},"done":false}` + "\n", exitPartial},
		{"/api/chat", `{"model":"m","message":{"content":"a"},"done":true}` + "\n", exitComplete},
	} {
		server := start(t, ssetest.Script{Faults: []ssetest.Fault{{Status: 200, Body: tc.body, Header: http.Header{"Content-Type": {"application/x-ndjson"}}}}})
		r := stitch("tail", server.URL+tc.path, "-d", "{}")
		assert.Equal(t, result{code: tc.code, out: tc.body, err: r.err}, r)
	}
}
