package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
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
	server := start(t, ssetest.Script{Events: []ssetest.Event{{Raw: "data: no blank line"}}})
	headers, body := file(t, "\uFEFFX-One: 1\r\n\r\n x-two :2 \r\nAccept-Encoding: br\r\n"), file(t, "\uFEFF{\"a\":\r\n1}\r\n")
	assert.Equal(t, result{out: "no blank line\n"},
		stitch("tail", "-H", "@"+headers, " "+strings.TrimPrefix(server.URL, "http://")+"/p?q=a b", "-d@"+body, "--format=data", "--compressed"))
	assert.Zero(t, stitchOn(t.Context(), &console{in: strings.NewReader("b=2\n")}, "tail", server.URL, "-X", "put", "-d", "a=1", "-d", "@-", "--data-raw", "@c").code)

	first, second := server.Requests()[0], server.Requests()[1]
	assert.Equal(t, "POST /p?q=a%20b {\"a\":\r\n1}", fmt.Sprintf("%s %s %s", first.Method, first.URL, first.Body))
	for name, want := range map[string]string{"X-One": "1", "X-Two": "2", "Accept": "text/event-stream", "Accept-Encoding": "gzip", "Content-Type": "application/json"} {
		assert.Equal(t, want, first.Header.Get(name))
	}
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

func TestAKilledRunSkipsNothing(t *testing.T) {
	url, name, printed := counting(t), file(t, ""), 0
	for life := range 8 {
		cmd := process(t, "tail", url, "--format", "data", "--checkpoint", name)
		out, _ := cmd.StdoutPipe()
		require.NoError(t, cmd.Start())
		for lines, read := bufio.NewScanner(out), 0; lines.Scan(); read++ {
			n, err := strconv.Atoi(lines.Text())
			require.NoError(t, err)
			require.LessOrEqual(t, n, printed+1)
			require.True(t, life == 0 || n > 1, "it started from the beginning")
			if printed = max(printed, n); read >= 20+life {
				if saved, _ := os.ReadFile(name); len(saved) > 1 {
					cmd.Process.Kill()
				}
			}
		}
		cmd.Wait()
	}
	assert.Greater(t, printed, 40)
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

func TestACheckpointMayHaveBlankLines(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(2)})
	for _, text := range []string{"\n1\n", "1\n\n", "1\n \n", "\uFEFF\r\n 1\r\n\t\r\n"} {
		r := stitch("tail", server.URL, "--on-close", "end", "--format", "data", "--checkpoint", file(t, text))
		assert.Equal(t, result{out: "event 2\n"}, r, "%q", text)
	}
}

func TestACheckpointMayBeALink(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(2)})
	for target, want := range map[string]string{file(t, "1\n"): "event 2\n", filepath.Join(t.TempDir(), "new"): "event 1\nevent 2\n"} {
		link := filepath.Join(t.TempDir(), "link")
		require.NoError(t, os.Symlink(target, link))
		assert.Equal(t, result{out: want}, stitch("tail", server.URL, "--on-close", "end", "--format", "data", "--checkpoint", link))
		leadsTo, err := os.Readlink(link)
		require.NoError(t, err)
		assert.Equal(t, target, leadsTo)
		saved, _ := os.ReadFile(target)
		assert.Equal(t, "2\n", string(saved))
	}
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
