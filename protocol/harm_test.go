package protocol_test

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

var seed = flag.Uint64("harm.seed", 1, "seed of the tests that cross streams with paths")

// A performance is what a stage's server does for one call.
type performance struct {
	pieces []string // the body, as it is flushed
	back   http.Header
	fault  ssetest.Fault // for the first request
	replay bool          // later requests get the body again; otherwise 204
}

// An outcome is what the caller and the server saw of one call.
type outcome struct {
	body     string
	err      error
	requests []string
}

// A stage is a server that serves many calls, one at a time.
type stage struct {
	*ssetest.Server
	mu       sync.Mutex
	now      performance
	requests []string
}

func newStage(t *testing.T, script ssetest.Script) *stage {
	s := new(stage)
	script.Plan = func(_ int, r *http.Request) ssetest.Fault {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.requests = append(s.requests, r.Method+" "+r.URL.String()+" "+r.Header.Get("Last-Event-ID"))
		switch {
		case len(s.requests) == 1:
			return s.now.fault
		case s.now.replay:
			return ssetest.Fault{}
		}
		return ssetest.Fault{Status: http.StatusNoContent}
	}
	script.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		s.mu.Lock()
		now := s.now
		s.mu.Unlock()
		maps.Copy(w.Header(), now.back)
		w.Header().Set("Content-Type", "text/event-stream")
		for _, piece := range now.pieces {
			io.WriteString(w, piece)
			w.(http.Flusher).Flush()
		}
	})
	s.Server = ssetest.NewServer(script)
	t.Cleanup(s.Close)
	return s
}

func (s *stage) client() *http.Client {
	return transport.Wrap(s.Client(), hasty())
}

// hasty is the default policy, but for its waits.
func hasty() transport.Policy {
	return transport.Policy{Delay: -1, MaxWait: time.Nanosecond, Limiter: rate.NewLimiter(rate.Inf, 0)}
}

func (s *stage) call(t *testing.T, client *http.Client, request string, header http.Header, p performance) outcome {
	s.mu.Lock()
	s.now = p
	s.requests = nil
	s.mu.Unlock()

	resp, err := client.Do(newRequest(t, s.URL, request, header))
	var body []byte
	if err == nil {
		body, err = io.ReadAll(resp.Body)
		resp.Body.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return outcome{string(body), err, s.requests}
}

// everyTarget returns each known path, with each method.
func everyTarget() (targets []string) {
	for _, s := range slices.Concat(answers, feeds) {
		path := strings.Fields(s.request)[1]
		for _, method := range []string{"GET", "POST", "PUT", "QUERY"} {
			targets = append(targets, method+" "+path)
		}
	}
	slices.Sort(targets)
	return slices.Compact(targets)
}

// vary returns a stream as another server or gateway might send it.
func vary(random *rand.Rand, text string, mayOmitBlankLine bool) (pieces []string) {
	preambles := []string{"", "", ": hello\n\n", "\uFEFF", event("gateway", `{"queued":1}`)}
	text = preambles[random.IntN(len(preambles))] + text
	if mayOmitBlankLine && random.IntN(3) == 0 {
		text = strings.TrimSuffix(text, "\n")
	}
	if random.IntN(3) == 0 {
		text = strings.ReplaceAll(text, "data: ", "data:")
	}
	if random.IntN(3) == 0 {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	for text != "" {
		n := min(1+random.IntN(300), len(text))
		pieces = append(pieces, text[:n])
		text = text[n:]
	}
	return pieces
}

func TestHealthyStreamsAreNotHarmed(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 0))
	stages := []*stage{newStage(t, ssetest.Script{}), newStage(t, ssetest.Script{HTTP2: true})}
	for _, s := range slices.Concat(answers, feeds, strangers) {
		body := append(strings.SplitN(s.request, " ", 3), "", "")[2]
		for _, target := range everyTarget() {
			// A request header that names an API is evidence, so only that API's own stream gets it.
			var header http.Header
			if strings.HasPrefix(s.request+" ", target+" ") {
				header = s.header
			}
			isPOST := strings.HasPrefix(target, "POST ")
			p := performance{pieces: vary(random, s.text(), isPOST), back: s.back}
			on := stages[random.IntN(len(stages))]
			where := fmt.Sprintf("%s at %s, -harm.seed=%d: %q", s.name, target, *seed, p.pieces)

			got := on.call(t, on.client(), target+" "+body, header, p)
			require.NoError(t, got.err, where)
			require.Equal(t, strings.Join(p.pieces, ""), got.body, where)
			for _, later := range got.requests[1:] {
				require.True(t, strings.HasPrefix(later, "GET ") || strings.HasPrefix(later, "QUERY /.well-known/"), "%s: %s", where, later)
			}
		}
	}
}

func TestOtherServicesDropAsWithNoProtocol(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(*seed, 1))
	on := newStage(t, ssetest.Script{})
	with := on.client()
	policy := hasty()
	policy.NoBuiltinProtocols = true
	without := transport.Wrap(on.Client(), policy)
	for _, s := range strangers {
		first := strings.Index(s.stream, "\n\n") + 2
		for _, target := range everyTarget() {
			if strings.Contains(target, "/.well-known/") {
				continue // that path is evidence enough
			}
			fault := ssetest.Fault{Cut: []ssetest.Cut{ssetest.Destroy, ssetest.End}[random.IntN(2)], At: first + random.IntN(len(s.stream)-first+1)}
			p := performance{pieces: []string{s.stream}, fault: fault, replay: true}
			where := fmt.Sprintf("%s at %s, -harm.seed=%d: %+v", s.name, target, *seed, fault)

			want := on.call(t, without, target, nil, p)
			got := on.call(t, with, target, nil, p)
			require.Equal(t, want.body, got.body, where)
			require.Equal(t, want.requests, got.requests, where)
			require.Equal(t, want.err == nil, got.err == nil, where)
			require.Equal(t, errors.Is(want.err, transport.ErrNotResumable), errors.Is(got.err, transport.ErrNotResumable), where)
		}
	}
}
