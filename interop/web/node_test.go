package web

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/ssetest"
)

// Every answer has this text, in the tokens "né ", "né " and "🧵": a true repeat, and characters to split.
const wholeText = "né né 🧵"

// An api is a client of node/read.js, and the events of one answer in its format.
type api struct {
	client string
	events []string
	bare   bool
}

// A reading is the input of node/read.js.
type reading struct {
	Client  string   `json:"client"`
	URL     string   `json:"url"`
	Cases   []string `json:"cases"`
	Relayed bool     `json:"relayed"`
	// AbortAfter is a URL. The client aborts its request once that has answered.
	AbortAfter string `json:"abortAfter"`
}

// run returns the client's text, or its error, for each case.
func (r reading) run(t *testing.T, cases ...string) map[string]string {
	t.Helper()
	r.Cases = cases
	return exchange[map[string]string](t, node(t, "node/read.js"), r)
}

func answerOf(before []string, token string, after ...string) []string {
	events := before
	for _, text := range []string{"né ", "né ", "🧵"} {
		events = append(events, fmt.Sprintf(token, text))
	}
	return append(events, after...)
}

func anthropicEvent(kind, fields string) string {
	return fmt.Sprintf("event: %s\ndata: {\"type\":%q%s}", kind, kind, fields)
}

var (
	openAIEvents    = answerOf(nil, `data: {"choices":[{"delta":{"content":%q}}]}`, "data: [DONE]")
	anthropicEvents = answerOf(
		[]string{
			anthropicEvent("message_start", `,"message":{"content":[],"usage":{}}`),
			anthropicEvent("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		},
		anthropicEvent("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":%q}`),
		anthropicEvent("content_block_stop", `,"index":0`),
		anthropicEvent("message_stop", ""),
	)
	aiSDKEvents = answerOf(
		[]string{`data: {"type":"start"}`, `data: {"type":"text-start","id":"t"}`},
		`data: {"type":"text-delta","id":"t","delta":%q}`,
		`data: {"type":"text-end","id":"t"}`, `data: {"type":"finish"}`, "data: [DONE]",
	)
	agUIEvents = answerOf(
		[]string{`data: {"type":"RUN_STARTED","threadId":"t","runId":"r"}`},
		`data: {"type":"TEXT_MESSAGE_CONTENT","messageId":"m","delta":%q}`,
		`data: {"type":"RUN_FINISHED","threadId":"t","runId":"r"}`,
	)
	plainEvents = answerOf(nil, `data: {"text":%q}`)
)

// caseHeader names a case: "reset N" or "end N" cuts the first response at byte N,
// in "dies" the handler aborts half way, and in "leaves" it waits there to be stopped.
// In "saves" it goes on after its last event.
const caseHeader = "Test-Case"

// An apiServer is a relay in front of a handler that gives one API's answer.
type apiServer struct {
	api
	reading
	cause chan error    // why the handler of "leaves" or "saves" was cancelled, if it was
	saved chan struct{} // ends the handler of "saves"
	*tally
}

// A tally counts each case's runs and requests.
type tally struct {
	mu             sync.Mutex
	runs, requests map[string]int
}

func newTally() *tally { return &tally{runs: map[string]int{}, requests: map[string]int{}} }

func (s *tally) count(counts map[string]int, name string, add int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts[name] += add
	return counts[name]
}

func startAPI(t *testing.T, a api) *apiServer {
	s := &apiServer{api: a, cause: make(chan error, 1), saved: make(chan struct{}), tally: newTally()}
	server := ssetest.NewServer(ssetest.Script{Plan: s.plan, Handler: relay.New(http.HandlerFunc(s.generate), relay.Options{
		Owner: func(r *http.Request) string { return cmp.Or(r.Header.Get(caseHeader), "the test") },
		Bare:  func(*http.Request) bool { return a.bare },
		AISDK: relay.AISDK{Path: "/api/chat"},
	})})
	t.Cleanup(server.Close)
	s.reading = reading{Client: a.client, URL: server.URL}
	return s
}

func (s *apiServer) plan(_ int, r *http.Request) ssetest.Fault {
	name := r.Header.Get(caseHeader)
	if s.count(s.requests, name, 1) > 1 {
		return ssetest.Fault{}
	}
	var kind string
	var at int
	fmt.Sscan(name, &kind, &at)
	return ssetest.Fault{Cut: map[string]ssetest.Cut{"reset": ssetest.Reset, "end": ssetest.End}[kind], At: at}
}

func (s *apiServer) generate(w http.ResponseWriter, r *http.Request) {
	name := r.Header.Get(caseHeader)
	s.count(s.runs, name, 1)
	w.Header().Set("Content-Type", "text/event-stream")
	for i, event := range s.events {
		if i == len(s.events)/2 && name == "dies" {
			panic(http.ErrAbortHandler)
		}
		if i == len(s.events)/2 && name == "leaves" {
			<-r.Context().Done()
			s.cause <- context.Cause(r.Context())
			return
		}
		io.WriteString(w, event+"\n\n")
	}
	if name == "saves" {
		<-s.saved
		s.cause <- context.Cause(r.Context())
	}
}

// wire returns an uncut response's body.
func (s *apiServer) wire(t *testing.T) string {
	resp, err := http.Post(s.URL, "application/json", nil)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.Contains(t, string(body), s.events[len(s.events)-1])
	return string(body)
}

// cuts returns the cases that cut the first response, in both ways, at every step'th byte.
func (s *apiServer) cuts(t *testing.T, step int) (cases []string) {
	for at, size := 0, len(s.wire(t)); at < size; at += step {
		cases = append(cases, fmt.Sprint("reset ", at), fmt.Sprint("end ", at))
	}
	return cases
}

// requireWhole checks that each case resumes, and gives the whole text from one run.
// It also runs the other cases, and returns all results.
func (s *apiServer) requireWhole(t *testing.T, cases []string, others ...string) map[string]string {
	results := s.run(t, append(others, cases...)...)
	for _, name := range cases {
		require.Equal(t, wholeText, results[name], name)
		require.Equal(t, 1, s.count(s.runs, name, 0), "runs for %s", name)
		require.Greater(t, s.count(s.requests, name, 0), 1, "requests for %s", name)
	}
	t.Logf("%d cuts", len(cases))
	return results
}

func TestSDKsOverCreateFetch(t *testing.T) {
	t.Parallel()
	for name, a := range map[string]api{
		"openai":       {client: "openai", events: openAIEvents},
		"openai, bare": {client: "openai", events: openAIEvents, bare: true},
		"anthropic":    {client: "anthropic", events: anthropicEvents},
		"ai 6":         {client: "ai6", events: aiSDKEvents},
		"ai 7":         {client: "ai7", events: aiSDKEvents},
	} {
		t.Run(name, func(t *testing.T) {
			server := startAPI(t, a)
			results := server.requireWhole(t, server.cuts(t, 1), "dies", "uncut")

			assert.Equal(t, "error: The stream is partial: its run was stopped, has failed or has expired (HTTP 410)", results["dies"])
			assert.Equal(t, 1, server.count(server.runs, "dies", 0))
			assert.Equal(t, wholeText, results["uncut"])
			if !a.bare {
				assert.Equal(t, 1, server.count(server.requests, "uncut", 0), "a whole stream costs one request")
			}
		})
	}
}

func TestLeavingAnSDKsLoopStopsTheRun(t *testing.T) {
	server := startAPI(t, api{client: "openai", events: openAIEvents})
	assert.Equal(t, "né ", server.run(t, "leaves")["leaves"])
	assert.ErrorIs(t, receive(t, server.cause, "the handler to be cancelled"), relay.ErrStopped)
}

func TestLeavingAtDoneIsNoStop(t *testing.T) {
	server := startAPI(t, api{client: "openai7", events: openAIEvents})
	assert.Equal(t, wholeText, server.run(t, "saves")["saves"])
	close(server.saved)
	assert.NoError(t, receive(t, server.cause, "the handler to save"))
	assert.Equal(t, 1, server.count(server.requests, "saves", 0))
}

func TestTanStackResumesByItself(t *testing.T) {
	t.Parallel()
	server := startAPI(t, api{client: "tanstack", events: agUIEvents})
	wire := server.wire(t)
	var cases []string
	// It resumes only once it has an id, and until it has the last event.
	for at := strings.Index(wire, "\n\n") + 2; at < strings.LastIndex(wire, "}"); at++ {
		cases = append(cases, fmt.Sprint("reset ", at), fmt.Sprint("end ", at))
	}
	server.requireWhole(t, cases)
}

// It takes a clean end for the stream's end, so only resets are tried.
func TestFetchEventSourceResumesByItself(t *testing.T) {
	t.Parallel()
	server := startAPI(t, api{client: "fetch-event-source", events: plainEvents})
	wire := server.wire(t)
	var cases []string
	// After its last event it would ask for more, and fail at the 204.
	for at := range strings.LastIndex(wire, ":end ") {
		// It takes an id before the blank line that delivers its event. No server can close that gap of one byte.
		if at > 0 && wire[at-1:at+1] == "\n\n" {
			continue
		}
		cases = append(cases, fmt.Sprint("reset ", at))
	}
	server.requireWhole(t, cases)
}
