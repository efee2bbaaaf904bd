package check

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// run checks a scripted server, and returns the report and the number of requests.
func run(t *testing.T, method string, script ssetest.Script, edit func(*Options)) (Report, int) {
	server := ssetest.NewServer(script)
	defer server.Close()
	o := Options{
		Client:  server.Client(),
		Watch:   500 * time.Millisecond,
		Timeout: 30 * time.Second,
		Explain: error.Error,
	}
	if edit != nil {
		edit(&o)
	}
	req, err := http.NewRequestWithContext(t.Context(), method, server.URL, nil)
	require.NoError(t, err)
	return Run(req, o), len(server.Requests())
}

// live numbers its events whatever the cursor, from where it left off or else afresh.
func live(afresh bool) http.Handler {
	var sent, connections atomic.Int32
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		connections.Add(1)
		if afresh {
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
	cut := func(n int, _ *http.Request) ssetest.Fault { return ssetest.Fault{Cut: ssetest.Cut(min(n, 1)), At: 9} }
	for name, tc := range map[string]struct {
		script       ssetest.Script
		method       string
		edit         func(*Options)
		verdict      Verdict
		says, policy string
		requests     int
	}{
		"exact": {script: ssetest.Script{Events: five}, verdict: Exact, requests: 2, policy: "transport.Policy{}"},
		"wrong labels": {
			script: ssetest.Script{Events: five, Plan: func(int, *http.Request) ssetest.Fault {
				return ssetest.Fault{Header: http.Header{"Content-Type": {"text/plain"}, "Content-Encoding": {"none"}}}
			}},
			verdict: Exact, requests: 2,
		},
		"a page":     {script: ssetest.Script{Faults: []ssetest.Fault{{Status: 200, Body: "<html>"}}}, verdict: Unknown, says: "text/html", requests: 1},
		"two events": {script: ssetest.Script{Events: five[:2]}, verdict: Exact, requests: 2},
		"inclusive":  {script: ssetest.Script{Events: five, Replay: ssetest.Inclusive}, verdict: Replays, says: "1 event again", requests: 2},
		"from start": {script: ssetest.Script{Events: five, Replay: ssetest.FromStart}, verdict: Replays, says: "3 events again", requests: 2},
		"live":       {script: ssetest.Script{Handler: live(false)}, verdict: Loses, says: "0 of the 2", policy: "MaxAttempts: -1", requests: 2},
		"restarts":   {script: ssetest.Script{Handler: live(true)}, verdict: Loses, says: "other content", requests: 2},
		"no ids":     {script: ssetest.Script{Handler: plain}, verdict: NoCursor, policy: `TerminalTypes("fin")`, requests: 1},
		"one event":  {script: ssetest.Script{Events: five[:1]}, verdict: Unknown, says: "two events", requests: 1},
		"silent": {
			script: ssetest.Script{Faults: []ssetest.Fault{{Cut: ssetest.Stall}}}, edit: func(o *Options) { o.Timeout = 2 * time.Second },
			verdict: Unknown, says: "no event", requests: 1,
		},
		"refused":     {script: ssetest.Script{Faults: []ssetest.Fault{{Status: 401}}}, verdict: Unknown, says: "401", requests: 1},
		"always busy": {script: ssetest.Script{Events: five, Plan: busy}, verdict: Unknown, says: "503", requests: 5},
		"always cut": {
			script: ssetest.Script{Events: five, Plan: cut}, edit: func(o *Options) { o.Watch = 10 * time.Second },
			verdict: Unknown, says: "kept ending", requests: 5,
		},
		"POST": {script: ssetest.Script{Events: five}, method: "POST", verdict: Unknown, says: "--resend", requests: 1},
		"POST again": {
			script: ssetest.Script{Events: five}, method: "POST", edit: func(o *Options) { o.Policy.Rules.Resend = true },
			verdict: Exact, policy: "Resend: true", requests: 2,
		},
		"relay": {script: ssetest.Script{Handler: relay.New(plain, relay.Options{})}, method: "POST", verdict: Exact, requests: 2},
		"own cursor": {
			script: ssetest.Script{Events: byJSON, CursorParam: "after"},
			edit: func(o *Options) {
				o.Policy.Rules = transport.Rules{Cursor: protocol.JSONCursor("m", "n"), Resume: protocol.ResumeQuery("after")}
				o.Given = Given{CursorJSON: "m.n", CursorParam: "after"}
			},
			verdict: Exact, policy: `Cursor: protocol.JSONCursor("m", "n"), Resume: protocol.ResumeQuery("after")`, requests: 2,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			got, requests := run(t, tc.method, tc.script, tc.edit)
			assert.Equal(t, tc.verdict, got.Verdict, got.Reason)
			assert.Contains(t, got.Reason, tc.says)
			assert.Contains(t, got.Policy, tc.policy)
			assert.Equal(t, tc.requests, requests)
			assert.Equal(t, tc.verdict == Replays, strings.Contains(got.Advice, "After a restart"), got.Advice)
		})
	}
}

func TestHeartbeats(t *testing.T) {
	now := time.Now()
	seen := &recording{
		stream:     &stream{Tracker: completion.NewCatalog(completion.Config{}).Offer(new(http.Request)).ForEvents(nil)},
		ending:     stillOpen,
		heartbeats: []time.Time{now, now.Add(15 * time.Second), now.Add(30 * time.Second)},
	}
	report := describe(seen)
	assert.Contains(t, report.String(), "Heartbeats: 3 seen, every 15s")

	report, _ = run(t, "GET", ssetest.Script{Greeting: ": hi\n", Events: []ssetest.Event{{Data: "a"}, {Raw: ":\n"}, {Type: "ping"}}}, nil)
	assert.Contains(t, report.String(), "Heartbeats: 2 seen")
}

func TestAReportQuotesNoSecret(t *testing.T) {
	refusal := ssetest.Script{Faults: []ssetest.Fault{{Status: 401, Body: "bad key secret-key"}}}
	report, _ := run(t, "GET", refusal, func(o *Options) { o.Secrets = http.Header{"X-Api-Key": {"secret-key"}} })
	assert.Equal(t, "Verdict:    could not tell\nWhy:        the server answered 401 Unauthorized: bad key …", report.String())
}

func TestARecordingIsBounded(t *testing.T) {
	endless := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		for event := "data: " + strings.Repeat("x", 1<<20-8) + "\n\n"; r.Context().Err() == nil; {
			io.WriteString(w, event)
		}
	})
	report, _ := run(t, "GET", ssetest.Script{Handler: endless}, func(o *Options) { o.Watch = time.Hour })
	assert.Equal(t, 16, report.Events)
	assert.Equal(t, stillOpen, report.Ending)
}

func TestCutPoint(t *testing.T) {
	for cursors, want := range map[string]int{"": -1, "a": -1, "aa": -1, "ab": 0, "abc": 0, "abcde": 2, "abbbb": 0, "aaab": 2} {
		var marks []mark
		for _, cursor := range []byte(cursors) {
			marks = append(marks, mark{cursor: [32]byte{cursor}})
		}
		assert.Equal(t, want, cutPoint(marks), cursors)
	}
}
