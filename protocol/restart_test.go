package protocol_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var restartSeed = flag.Uint64("restart.seed", 1, "seed of the test that restarts a reader")

const feedLength = 8

// A restartable is a server that takes its cursor in one place only.
type restartable struct {
	protocol transport.Protocol // asked after All; may be nil
	path     string
	cursor   func(*http.Request) string
	event    string // with # for its number
	last     string // if the last event is another
	greeting string
}

func inQuery(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.URL.Query().Get(name) }
}

func inHeader(name string) func(*http.Request) string {
	return func(r *http.Request) string { return r.Header.Get(name) }
}

func bySeq(resume func(*http.Request, transport.State) error) transport.Protocol {
	return protocol.ForPath("/feed", transport.Rules{Cursor: protocol.JSONCursor("seq"), Resume: resume})
}

var restartables = map[string]restartable{
	"Last-Event-ID": {path: "/feed", cursor: inHeader("Last-Event-ID"), event: withID("#", data("#"))},
	"the query":     {protocol: bySeq(protocol.ResumeQuery("after")), path: "/feed", cursor: inQuery("after"), event: data(`{"seq":#}`)},
	"another header": {path: "/feed", cursor: inHeader("X-After"), event: data(`{"seq":#}`),
		protocol: bySeq(func(next *http.Request, s transport.State) error {
			next.Header.Set("X-After", s.Cursor)
			return nil
		})},
	"the path": {path: "/feed", event: data(`{"seq":#}`),
		cursor: func(r *http.Request) string { return strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/feed"), "/") },
		protocol: bySeq(func(next *http.Request, s transport.State) error {
			next.URL.Path = path.Join(next.URL.Path, s.Cursor)
			return nil
		})},
	"Query":       {protocol: protocol.Query("from"), path: "/feed", cursor: inQuery("from"), event: withID("#", data("#"))},
	"EventSource": {protocol: protocol.EventSource(), path: "/feed", cursor: inHeader("Last-Event-ID"), event: withID("#", data("#"))},
	"Mercure":     {path: "/.well-known/mercure", cursor: inHeader("Last-Event-ID"), event: withID("#", data("#")), greeting: ":\n"},
	"OpenAIResponses": {path: "/openai/responses/r?stream=true", cursor: inQuery("starting_after"),
		event: typed("response.output_text.delta", `,"sequence_number":#`), last: typed("response.completed", `,"sequence_number":#`)},
	"Gemini": {path: "/v1beta/interactions/i?stream=true", cursor: inQuery("last_event_id"),
		event: data(`{"event_type":"step.delta","event_id":"#"}`), last: data(`{"event_type":"interaction.completed","event_id":"#","interaction":{}}`)},
	"Dify": {path: "/runs/r/events/sse", cursor: inQuery("after"), event: difyEvent("#", "step#"), last: difyEvent("#", "run_succeeded")},
	"Ntfy": {protocol: protocol.Ntfy(), path: "/topic/sse?since=all", event: data(`{"id":"m#","time":7,"event":"message"}`),
		cursor:   func(r *http.Request) string { return strings.TrimPrefix(r.URL.Query().Get("since"), "m") },
		greeting: event("open", `{"id":"o","time":9,"event":"open"}`)},
	"another service at Dify's path": {path: "/runs/r/events/sse", cursor: inHeader("Last-Event-ID"), event: withID("#", data("#"))},
}

// serve cuts half of its responses, and sends the cursor's own event again if inclusive.
func (f restartable) serve(t *testing.T, random *rand.Rand, inclusive bool) *ssetest.Server {
	server := ssetest.NewServer(ssetest.Script{
		Plan: func(int, *http.Request) ssetest.Fault {
			if random == nil {
				return ssetest.Fault{}
			}
			return ssetest.Fault{Cut: []ssetest.Cut{0, 0, ssetest.Destroy, ssetest.End}[random.IntN(4)], At: random.IntN(len(f.greeting) + 2*len(f.event))}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			after, _ := strconv.Atoi(f.cursor(r))
			if after == feedLength {
				w.WriteHeader(http.StatusNoContent)
				return
			}
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, f.greeting)
			if inclusive && after > 0 {
				after--
			}
			for n := after + 1; n <= feedLength; n++ {
				text := f.event
				if n == feedLength {
					text = cmp.Or(f.last, text)
				}
				fmt.Fprint(w, strings.ReplaceAll(text, "#", strconv.Itoa(n)))
			}
		}),
	})
	t.Cleanup(server.Close)
	return server
}

// follow restarts its reader whenever dies says so, with nothing but the saved cursor.
func (f restartable) follow(t *testing.T, server *ssetest.Server, dies func(transport.Message) bool) (handled []string) {
	policy := transport.Feed()
	policy.Protocols = append(protocol.All(), f.protocol)
	policy.Delay, policy.MaxWait = -1, time.Nanosecond
	saved := ""
	life := func() (died bool) {
		resp, err := transport.Wrap(server.Client(), policy).Do(newRequest(t, server.URL, "GET "+f.path, http.Header{"Last-Event-Id": {saved}}))
		require.NoError(t, err)
		for m, err := range transport.Events(resp) {
			require.NoError(t, err)
			if m.Type != "open" { // a greeting comes again with each restart
				handled = append(handled, m.Type+" "+m.Data)
			}
			saved = m.Cursor
			if dies(m) {
				return true
			}
		}
		return false
	}
	for life() {
		require.LessOrEqual(t, len(handled), feedLength, "%q", handled)
	}
	return handled
}

func TestAReaderIsRestartedAtEveryEvent(t *testing.T) {
	for name, f := range restartables {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			want := f.follow(t, f.serve(t, nil, false), func(transport.Message) bool { return false })
			require.Len(t, slices.Compact(want), feedLength)
			for round := range uint64(12) {
				cuts, deaths := rand.New(rand.NewPCG(*restartSeed, round)), rand.New(rand.NewPCG(round, *restartSeed))
				got := f.follow(t, f.serve(t, cuts, round%2 == 1), func(m transport.Message) bool {
					return (round < 8 && m.Type != "open") || deaths.IntN(3) == 0
				})
				require.Equal(t, want, got, "round %d of -restart.seed=%d", round, *restartSeed)
			}
		})
	}
}
