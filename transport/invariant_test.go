package transport_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/whatwg"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var story = []ssetest.Event{
	{ID: "1", Data: "a"},
	{Data: "b\né"},
	{ID: "2", Data: "{}"},
	{ID: "3", Type: "fin", Data: "z"},
}

// readStory returns the bytes of a stream that has exactly one terminal event.
func readStory(p transport.Policy) func(*ssetest.Server) (string, error) {
	p.Rules.Terminal = ofType("fin")
	return func(s *ssetest.Server) (string, error) {
		resp, err := transport.Wrap(s.Client(), quick(p)).Get(s.URL)
		if err != nil {
			return "", err
		}
		defer resp.Body.Close()
		got, err := io.ReadAll(resp.Body)
		terminals := 0
		for _, e := range whatwg.Parse(string(got)).Events {
			if e.Type == "fin" {
				terminals++
			}
		}
		if err == nil && terminals != 1 {
			err = fmt.Errorf("%d terminal events in %q", terminals, got)
		}
		return string(got), err
	}
}

func TestEveryCutGivesTheUncutBytes(t *testing.T) {
	wires := map[string]ssetest.Script{
		"HTTP1":           {},
		"HTTP1 TLS":       {TLS: true},
		"HTTP2":           {HTTP2: true},
		"HTTP2 TLS":       {HTTP2: true, TLS: true},
		"gzip":            {Gzip: true},
		"close-delimited": {CloseDelimited: true},
		"inclusive":       {Replay: ssetest.Inclusive},
		"cursor ignored":  {Replay: ssetest.FromStart},
	}
	cuts := map[string]ssetest.Cut{"destroy": ssetest.Destroy, "reset": ssetest.Reset, "end": ssetest.End}
	for wire, script := range wires {
		for ends, lineEnd := range map[string]string{"LF": "\n", "CRLF": "\r\n", "CR": "\r"} {
			for how, cut := range cuts {
				t.Run(wire+"/"+ends+"/"+how, func(t *testing.T) {
					t.Parallel()
					script := script
					script.Events, script.LineEnd = story, lineEnd
					ssetest.EveryCut(t, script, cut, readStory(transport.Policy{}))
				})
			}
		}
	}
}

func TestEveryCutBehindABOMAndAGreeting(t *testing.T) {
	script := ssetest.Script{Events: story, Greeting: "\uFEFFretry: 0\n\n"}
	ssetest.EveryCut(t, script, ssetest.Destroy, readStory(transport.Policy{}))
}

func TestEveryStall(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		t.Run(fmt.Sprint("HTTP2=", h2), func(t *testing.T) {
			t.Parallel()
			policy := transport.Policy{IdleTimeout: 20 * time.Millisecond, MaxAttempts: 100}
			ssetest.EveryCut(t, ssetest.Script{Events: story, HTTP2: h2}, ssetest.Stall, readStory(policy))
		})
	}
}

func TestGoAwayResumes(t *testing.T) {
	server := start(t, ssetest.Script{Events: ssetest.Numbered(3), HTTP2: true, Plan: func(n int, _ *http.Request) ssetest.Fault {
		if n > 0 {
			return ssetest.Fault{}
		}
		// Over HTTP/2, net/http turns this header into a GOAWAY.
		return ssetest.Fault{Cut: ssetest.Destroy, At: 30, Header: http.Header{"Connection": {"close"}}}
	}})
	got, err := get(t, server, transport.Policy{})
	require.NoError(t, err)
	require.Equal(t, span(1, 3), got)
}
