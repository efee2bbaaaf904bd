package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

// live numbers its events whatever the cursor, from where it left off or else afresh.
func live(afresh bool) http.Handler {
	var sent, connections atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		if connections.Add(1); afresh {
			sent.Store(0)
		}
		for range 4 {
			fmt.Fprintf(w, "id: %d\ndata: connection %d\n\n", sent.Add(1), connections.Load())
		}
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	})
}

func TestVerdicts(t *testing.T) {
	five := ssetest.Numbered(5)
	var byJSON []ssetest.Event
	for i := range 4 {
		byJSON = append(byJSON, ssetest.Event{ID: fmt.Sprint(i), Raw: fmt.Sprintf("data: {\"m\":{\"n\":%d}}\n\n", i)})
	}
	plain := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		io.WriteString(w, "data: a\n\ndata: a\n\nevent: fin\ndata: b\n\n")
	})
	busy := func(n int, _ *http.Request) ssetest.Fault { return ssetest.Fault{Status: min(n, 1) * 503} }
	for name, tc := range map[string]struct {
		script       ssetest.Script
		args         []string
		verdict      verdict
		says, policy string
		requests     int
	}{
		"exact":       {script: ssetest.Script{Events: five}, verdict: exact, requests: 2, policy: "{Protocols: protocol.All()}"},
		"two events":  {script: ssetest.Script{Events: five[:2]}, verdict: exact, requests: 2},
		"inclusive":   {script: ssetest.Script{Events: five, Replay: ssetest.Inclusive}, verdict: replays, says: "1 event again", requests: 2},
		"from start":  {script: ssetest.Script{Events: five, Replay: ssetest.FromStart}, verdict: replays, says: "3 events again", requests: 2},
		"live":        {script: ssetest.Script{Handler: live(false)}, verdict: loses, says: "0 of the 2", policy: "MaxAttempts: -1", requests: 2},
		"restarts":    {script: ssetest.Script{Handler: live(true)}, verdict: loses, says: "other content", requests: 2},
		"no ids":      {script: ssetest.Script{Handler: plain}, verdict: noCursor, policy: `TerminalTypes("fin")`, requests: 1},
		"one event":   {script: ssetest.Script{Events: five[:1]}, verdict: unknown, says: "two events", requests: 1},
		"silent":      {script: ssetest.Script{Faults: []ssetest.Fault{{Cut: ssetest.Stall}}}, args: []string{"--timeout", "4s"}, verdict: unknown, says: "no event", requests: 1},
		"refused":     {script: ssetest.Script{Faults: []ssetest.Fault{{Status: 401}}}, verdict: unknown, says: "401", requests: 1},
		"always busy": {script: ssetest.Script{Events: five, Plan: busy}, verdict: unknown, says: "503", requests: 5},
		"always cut": {
			script:  ssetest.Script{Events: five, Plan: func(n int, _ *http.Request) ssetest.Fault { return ssetest.Fault{Cut: ssetest.Cut(min(n, 1)), At: 9} }},
			verdict: unknown, args: []string{"--watch", "10s"}, says: "kept ending", requests: 5,
		},
		"POST":       {script: ssetest.Script{Events: five}, args: []string{"-d", "x"}, verdict: unknown, says: "--resend", requests: 1},
		"POST again": {script: ssetest.Script{Events: five}, args: []string{"-d", "x", "--resend"}, verdict: exact, policy: "Resend: true", requests: 2},
		"relay":      {script: ssetest.Script{Handler: relay.New(plain, relay.Options{})}, args: []string{"-d", "x"}, verdict: exact, requests: 2},
		"own cursor": {
			script: ssetest.Script{Events: byJSON, CursorParam: "after"}, args: []string{"--cursor-json", "m.n", "--cursor-param", "after"},
			verdict: exact, policy: `Cursor: protocol.JSONCursor("m", "n"), Resume: protocol.ResumeQuery("after")`, requests: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t, tc.script)
			r := stitch(append([]string{"check", server.URL, "--json", "--watch", "500ms"}, tc.args...)...)
			var got report
			require.NoError(t, json.Unmarshal([]byte(r.out), &got), r)
			assert.Equal(t, tc.verdict, got.Verdict, got.Reason)
			assert.Equal(t, tc.verdict == unknown, r.code == exitFailed)
			assert.Contains(t, got.Reason, tc.says)
			assert.Contains(t, got.Policy, tc.policy)
			assert.Len(t, server.Requests(), tc.requests)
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
Policy:     transport.Policy{Protocols: protocol.All\(\), Rules: transport.Rules{Terminal: protocol.TerminalData\("\[DONE\]"\)}}
$`, stitch("check", server.URL).out)
}

func TestHeartbeatsGiveAnIdleTimeout(t *testing.T) {
	now := time.Now()
	seen := &recording{rules: &newPolicy().Rules, ending: stillOpen, heartbeats: []time.Time{now, now.Add(15 * time.Second), now.Add(30 * time.Second)}}
	got := describe(seen)
	got.advise(seen, &ruleText{})
	assert.Contains(t, got.String(), "Heartbeats: 3 seen, every 15s")
	assert.Contains(t, got.Policy, "IdleTimeout: 46 * time.Second")

	server := start(t, ssetest.Script{Greeting: ": hi\n", Events: []ssetest.Event{{Data: "a"}, {Raw: ":\n"}, {Type: "ping"}}})
	assert.Contains(t, stitch("check", server.URL).out, "Heartbeats: 2 seen")
}
