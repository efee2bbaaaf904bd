package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/relay"
)

const (
	piecesPerRun = 800 // several pages of any store
	pieceSize    = 256
)

// signed answers with pieces that each name their owner, their run and their number: as events, or by byte under /bytes.
func signed(w http.ResponseWriter, r *http.Request) {
	frame := "data: %s\n\n"
	w.Header().Set("Content-Type", "text/event-stream")
	if r.URL.Path == "/bytes" {
		frame = "%s"
		w.Header().Set("Content-Type", "application/octet-stream")
	}
	var body strings.Builder
	for n := range piecesPerRun {
		fmt.Fprintf(&body, frame, fmt.Sprintf("%-*s", pieceSize, fmt.Sprintf("<%s %s %d>", r.Header.Get("X-User"), relay.LogID(r.Context()), n)))
		if n == piecesPerRun/2 {
			io.WriteString(w, body.String())
			body.Reset()
			pause, _ := time.ParseDuration(r.Header.Get("X-Pause"))
			select {
			case <-time.After(pause):
			case <-r.Context().Done():
			}
		}
	}
	io.WriteString(w, body.String())
}

var signature = regexp.MustCompile(`<(\w+) (\w+) (\d+)>`)

// A slowClient does something else before it takes its first bytes.
type slowClient struct {
	*httptest.ResponseRecorder
	meanwhile func()
	broken    bool
}

func (c *slowClient) Write(p []byte) (int, error) {
	if meanwhile := c.meanwhile; meanwhile != nil {
		c.meanwhile = nil
		meanwhile()
	}
	return c.ResponseRecorder.Write(p)
}

func askSlowly(rl *relay.Relay, method, target string, meanwhile func(), header ...string) (c *slowClient) {
	c = &slowClient{ResponseRecorder: httptest.NewRecorder(), meanwhile: meanwhile}
	req := httptest.NewRequest(method, target, nil)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	defer func() { c.broken = recover() != nil }()
	rl.ServeHTTP(c, req)
	return c
}

// fault says what is wrong with a response that should hold one run's pieces, in order, from the given one on.
func (c *slowClient) fault(owner, run string, from int) error {
	next := from
	for _, piece := range signature.FindAllStringSubmatch(c.Body.String(), -1) {
		if want := fmt.Sprintf("<%s %s %d>", owner, run, next); piece[0] != want {
			return fmt.Errorf("%s in place of %s", piece[0], want)
		}
		next++
	}
	if c.Code == http.StatusOK && !c.broken && next != piecesPerRun {
		return fmt.Errorf("a clean end after piece %d", next)
	}
	return nil
}

func signing(o relay.Options) *relay.Relay {
	o.Answers = func(r *http.Request) bool { return r.URL.Path == "/bytes" }
	return relay.New(http.HandlerFunc(signed), o)
}

// slowReaderMeetsANewRun has bob choose the id of ann's stream, once that has expired, while ann is slow.
func slowReaderMeetsANewRun(t *testing.T, o relay.Options, path, id string) error {
	o.Keep = 50 * time.Millisecond
	rl := signing(o)
	defer rl.Shutdown(t.Context())
	o.Keep = time.Minute
	bobs := signing(o)
	defer bobs.Shutdown(t.Context())
	slow := askSlowly(rl, "POST", path, func() {
		require.Eventually(t, func() bool {
			return askSlowly(bobs, "POST", path, nil, "X-User", "bob", "Stitch-Stream", id).Code == http.StatusOK
		}, patience, tick)
	}, "X-User", "ann", "Stitch-Stream", id)
	return slow.fault("ann", slow.Header().Get("Stitch-Run"), 0)
}

func TestASlowReaderStaysWithItsRun(t *testing.T) {
	withEachStore(t, func(t *testing.T, o relay.Options) {
		assert.NoError(t, slowReaderMeetsANewRun(t, o, "/events", chosen))
		assert.NoError(t, slowReaderMeetsANewRun(t, o, "/bytes", strings.Repeat("b", 32)))
	})
	t.Run("but not on a store that goes by the id", func(t *testing.T) {
		o := options(store.Seal(readingByID{store.NewMemory(1 << 30)}))
		assert.ErrorContains(t, slowReaderMeetsANewRun(t, o, "/events", chosen), "<bob ")
	})
}

// readingByID has the fault that these tests look for.
type readingByID struct{ store.Backend }

func (b readingByID) Begin(ctx context.Context, run store.Run) (store.Producer, string, error) {
	producer, takenBy, err := b.Backend.Begin(ctx, run)
	if producer == nil {
		return nil, takenBy, err
	}
	return producerByID{producer, streamByID{producer.Stream(), b.Backend, run.ID}}, "", nil
}

type producerByID struct {
	store.Producer
	stream store.Stream
}

func (p producerByID) Stream() store.Stream { return p.stream }

type streamByID struct {
	store.Stream
	backend store.Backend
	id      string
}

func (s streamByID) Read(ctx context.Context, after int64) (store.Page, error) {
	stream, _, err := s.backend.Find(ctx, s.id)
	if err != nil {
		return store.Page{}, err
	}
	return stream.Read(ctx, after)
}

func TestAResumeContinuesNoOtherRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob().say("a").say("b").finish()
		s := serveOnPipes(t, j, options(nil))
		first := s.do("POST", "", "", choosing...)
		first.text()
		time.Sleep(11 * time.Minute)

		j.say("x").say("y")
		second := s.do("POST", "", "", choosing...)
		assert.NotEqual(t, first.Header.Get("Stitch-Run"), second.Header.Get("Stitch-Run"))
		for _, method := range []string{"GET", "HEAD", "DELETE"} {
			assert.Equal(t, 410, s.do(method, first.location()+"&stitch_after=1", "", ann...).StatusCode)
		}
		j.finish()
		assert.Equal(t, "y ∎", s.do("GET", second.location()+"&stitch_after=1", "", ann...).rest())
	})
}

// A crowd is several owners who choose, reuse, stop and read a few ids.
type crowd struct {
	t      *testing.T
	relays []*relay.Relay

	stops       sync.Map // owner and id, once that owner has tried to stop it
	runs, whole atomic.Int32
}

const crowdIDs = 3

// A visit is a run that its owner has seen, and may come back to.
type visit struct{ path, id, run string }

func (c *crowd) act(random *rand.Rand, owner string, seen []visit) []visit {
	rl := c.relays[random.IntN(len(c.relays))]
	delay := func() time.Duration { return time.Duration(random.IntN(2)*random.IntN(80)) * time.Millisecond }
	v := visit{path: []string{"/events", "/bytes"}[random.IntN(2)], id: fmt.Sprintf("%032x", random.IntN(crowdIDs))}
	method, query, from, header := "GET", "?stitch_stream="+v.id, 0, []string{"X-User", owner}
	switch action := random.IntN(10); {
	case action < 5:
		method, query, header = "POST", "", append(header, "Stitch-Stream", v.id, "X-Pause", delay().String())
		if action == 0 {
			header = append(header, "Idempotency-Key", v.id)
		}
	case action < 8 && len(seen) > 0:
		v, from = seen[len(seen)-1-random.IntN(min(len(seen), 3))], random.IntN(piecesPerRun/2)
		after := from
		if v.path == "/bytes" {
			after *= pieceSize
		}
		query = "?stitch_stream=" + v.id + "&stitch_run=" + v.run + "&stitch_after=" + strconv.Itoa(after)
	case action == 8 && random.IntN(3) == 0:
		method = "DELETE"
		c.stops.Store(owner+v.id, true)
	}
	stall := delay()
	got := askSlowly(rl, method, v.path+query, func() { time.Sleep(stall) }, header...)
	if v.run == "" {
		v.run = got.Header().Get("Stitch-Run")
	}
	assert.NoError(c.t, got.fault(owner, v.run, from), "%s %s", method, query)
	if got.Code == http.StatusOK && !got.broken {
		c.whole.Add(1)
	}
	if got.Code == http.StatusOK && method == "POST" {
		return append(seen, v)
	}
	return seen
}

func (c *crowd) ended(_ context.Context, r relay.Result) {
	c.runs.Add(1)
	if _, asked := c.stops.Load(r.Owner + r.Stream); !asked {
		assert.False(c.t, errors.Is(r.Err, relay.ErrStopped), "another owner's stop has hit a run")
	}
}

func (c *crowd) run(instances ...relay.Options) {
	for _, o := range instances {
		o.OnEnd = c.ended
		c.relays = append(c.relays, signing(o))
	}
	var people sync.WaitGroup
	for seed := range 9 {
		people.Go(func() {
			random, owner := rand.New(rand.NewPCG(24, uint64(seed))), "owner"+strconv.Itoa(seed%3)
			var seen []visit
			// However slow the machine is, the ids are used many times.
			for step := 0; step < 30 || (c.runs.Load() < 5*crowdIDs && step < 1000); step++ {
				seen = c.act(random, owner, seen)
			}
		})
	}
	people.Wait()
	for _, rl := range c.relays {
		require.NoError(c.t, rl.Shutdown(c.t.Context()))
	}
	assert.GreaterOrEqual(c.t, c.runs.Load(), int32(5*crowdIDs))
	assert.NotZero(c.t, c.whole.Load())
}

func TestNoResponseHoldsBytesOfTwoRuns(t *testing.T) {
	withTwoInstances(t, func(t *testing.T, near, far relay.Options) {
		near.Keep, far.Keep = 30*time.Millisecond, 30*time.Millisecond
		(&crowd{t: t}).run(near, far)
	})
	t.Run("a store so small that it evicts", func(t *testing.T) {
		o := options(relay.NewMemoryStore(2 * piecesPerRun * pieceSize))
		o.Keep = 60 * time.Millisecond
		(&crowd{t: t}).run(o)
	})
}
