package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/cmd/stitch/internal/check"
	"github.com/stitch/stitch/ssetest"
)

var bySeq = []string{"--cursor-json", "seq", "--cursor-param", "after"}

// lines is a feed of four JSON lines, which goes on from ?after=SEQ.
func lines(contentType string, replay ssetest.Replay, faults ...ssetest.Fault) ssetest.Script {
	script := ssetest.Script{CursorParam: "after", Replay: replay, Plan: func(n int, _ *http.Request) (f ssetest.Fault) {
		if n < len(faults) {
			f = faults[n]
		}
		f.Header = http.Header{"Content-Type": {contentType}}
		return f
	}}
	for i := 1; i <= 4; i++ {
		script.Events = append(script.Events, ssetest.Event{ID: fmt.Sprint(i), Raw: fmt.Sprintf(`{"seq":%d}`+"\r\n", i)})
	}
	return script
}

func TestCheckFlags(t *testing.T) {
	five := ssetest.Numbered(5)
	var byJSON []ssetest.Event
	for i := range 4 {
		byJSON = append(byJSON, ssetest.Event{ID: fmt.Sprint(i), Raw: fmt.Sprintf("data: {\"m\":{\"n\":%d}}\n\n", i)})
	}
	busy := func(n int, _ *http.Request) ssetest.Fault { return ssetest.Fault{Status: min(n, 1) * 503} }
	for name, tc := range map[string]struct {
		script       ssetest.Script
		args         []string
		verdict      check.Verdict
		says, policy string
	}{
		"exact":               {script: ssetest.Script{Events: five}, verdict: check.Exact, policy: "transport.Policy{}"},
		"no ids":              {script: ssetest.Script{Events: []ssetest.Event{{Data: "a"}}}, verdict: check.NoCursor},
		"silent":              {script: ssetest.Script{Faults: []ssetest.Fault{{Cut: ssetest.Stall}}}, args: []string{"--timeout", "2s"}, verdict: check.Unknown, says: "no event"},
		"lines":               {script: lines("application/json", 0), args: bySeq, verdict: check.Exact, policy: `MediaType: "application/json", Cursor: protocol.JSONCursor("seq")`},
		"lines that replay":   {script: lines("application/x-ndjson; charset=utf-8", ssetest.Inclusive), args: bySeq, verdict: check.Replays, policy: `"application/x-ndjson",`},
		"lines with no rules": {script: lines("application/jsonl", 0), verdict: check.NoCursor, says: "--cursor-json"},
		"a document":          {script: lines("application/json", 0), verdict: check.Unknown, says: "--cursor-json"},
		"always busy":         {script: ssetest.Script{Events: five, Plan: busy}, verdict: check.Unknown, says: "503"},
		"POST":                {script: ssetest.Script{Events: five}, args: []string{"-d", "x"}, verdict: check.Unknown, says: "--resend"},
		"POST again":          {script: ssetest.Script{Events: five}, args: []string{"-d", "x", "--resend"}, verdict: check.Exact, policy: "Resend: true"},
		"own cursor": {
			script: ssetest.Script{Events: byJSON, CursorParam: "after"}, args: []string{"--cursor-json", "m.n", "--cursor-param", "after"},
			verdict: check.Exact, policy: `Cursor: protocol.JSONCursor("m", "n"), Resume: protocol.ResumeQuery("after")`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := stitch(append([]string{"check", start(t, tc.script).URL, "--json", "--watch", "500ms"}, tc.args...)...)
			var got check.Report
			require.NoError(t, json.Unmarshal([]byte(r.out), &got), r)
			assert.Equal(t, tc.verdict, got.Verdict, got.Reason)
			assert.Equal(t, tc.verdict == check.Unknown, r.code == exitFailed)
			assert.Contains(t, got.Reason, tc.says)
			assert.NotRegexp(t, `(Policy|Rules)\.`, got.Reason, "a reason names flags")
			assert.Contains(t, got.Policy, tc.policy)
		})
	}
}

func TestTheReportAsText(t *testing.T) {
	server := start(t, ssetest.Script{Greeting: "retry: 60000\n\n", Events: append(ssetest.Numbered(3), ssetest.Event{Data: "[DONE]"})})
	assert.Regexp(t, `^Verdict:    resumes exactly
Why:        it sent the 2 missed events and nothing older
Events:     4 in \w+
Retry:      1m0s
Heartbeats: 0 seen
Ends:       with a close, after \[DONE\]
Policy:     transport.Policy{Rules: transport.Rules{Terminal: protocol.TerminalData\("\[DONE\]"\)}}
$`, stitch("check", server.URL).out)
}
