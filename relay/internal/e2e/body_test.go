package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/relay"
)

var echo = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) })

func (s *site) awaitRequestMemory(size int64) {
	require.Eventually(s.t, func() bool { return s.relay.Stats().RequestMemory == size }, patience, tick)
}

// upload starts a POST that never sends its 300 bytes. It returns what breaks it off.
func (s *site) upload(user string) (breakOff func()) {
	const size = 300
	before := s.relay.Stats().RequestMemory
	body, writer := io.Pipe()
	req := s.request("POST", "", "", "X-User", user)
	req.Body, req.GetBody, req.ContentLength = body, nil, size
	go s.client.Do(req)
	s.awaitRequestMemory(before + size)
	breakOff = func() { writer.CloseWithError(io.ErrClosedPipe) }
	s.t.Cleanup(breakOff)
	return breakOff
}

func TestBodiesShareOneLimit(t *testing.T) {
	o, body := options(nil), strings.Repeat("x", 300)
	o.MaxRequestMemory = 1000
	s := serve(t, echo, o)
	breakOff := s.upload("greedy")
	s.upload("greedy")

	refused := s.do("POST", "", body, "X-User", "greedy")
	assert.Equal(t, 503, refused.StatusCode)
	assert.Equal(t, "1", refused.Header.Get("Retry-After"))
	assert.Equal(t, body, s.do("POST", "", body, "X-User", "modest").text())
	s.awaitRequestMemory(600)

	s.upload("modest")
	assert.Equal(t, 503, s.do("POST", "", body, "X-User", "third").StatusCode)
	assert.Equal(t, 413, s.do("POST", "", strings.Repeat("x", 1001), "X-User", "third").StatusCode)
	assert.Equal(t, 200, s.do("GET", "", "", "X-User", "greedy").StatusCode, "it has no body")
	breakOff()
	s.awaitRequestMemory(600)
	assert.Equal(t, body, s.do("POST", "", body, "X-User", "third").text())
	assert.EqualValues(t, 2, s.relay.Stats().Refusals["request_memory"])
}

func TestWithNoOwnersOneClientMayUseTheWholeLimit(t *testing.T) {
	s := serve(t, echo, relay.Options{MaxRequestMemory: 900})
	for range 3 {
		s.upload("")
	}
	assert.Equal(t, 503, s.do("POST", "", "x").StatusCode)
}

func TestABodyCountsUntilItsHandlerHasReadIt(t *testing.T) {
	j, read := newJob().say("a"), make(chan struct{})
	s := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-read
		io.ReadFull(r.Body, make([]byte, 6))
		j.ServeHTTP(w, r)
	}), options(nil))
	first := s.later("POST", "", "prompt", keyed...)
	s.awaitRequestMemory(6)
	close(read)
	assert.Equal(t, "a", (<-first).next())
	assert.Equal(t, "a", s.do("POST", "", "prompt", keyed...).next())

	stats := s.relay.Stats()
	assert.Zero(t, stats.RequestMemory)
	assert.Equal(t, 1, stats.Running)
	assert.Equal(t, 2, stats.Readers)
	assert.EqualValues(t, 1, stats.Resumes)
	assert.Positive(t, stats.StoreMemory)
}

func TestABodyArrivesWholeWhateverItsDeclaredLength(t *testing.T) {
	reads := func(r *http.Request) string {
		body, _ := io.ReadAll(r.Body)
		return string(body[:min(len(body), 10)])
	}
	const limit = 10_000
	rl := relay.New(echo, relay.Options{Owner: reads, Key: reads, Name: reads, MaxRequestMemory: limit})
	for _, size := range []int{0, 1, 4096, 4097, limit, limit + 1} {
		for _, declared := range []int64{-1, 0, 5, int64(size)} { // middleware that unpacks a body leaves a wrong one
			body, w := strings.Repeat("x", size), httptest.NewRecorder()
			req := httptest.NewRequest("POST", "/", iotest.DataErrReader(strings.NewReader(body)))
			req.ContentLength = declared
			rl.ServeHTTP(w, req)
			if size > limit {
				assert.Equal(t, 413, w.Code)
			} else {
				assert.Equal(t, body, w.Body.String())
			}
			assert.Zero(t, rl.Stats().RequestMemory)
		}
	}
}

func TestAStalledUploadGivesItsMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serveOnPipes(t, echo, relay.Options{MaxRequestSize: 1 << 60})
		body, writer := io.Pipe()
		defer writer.Close()
		go func() {
			for range 3 {
				time.Sleep(59 * time.Second)
				writer.Write(make([]byte, 8<<10))
			}
		}()
		req, began := s.request("POST", "", ""), time.Now()
		req.Body, req.GetBody, req.ContentLength = body, nil, 1<<59 // which is not allocated
		resp, err := s.client.Do(req)
		require.NoError(t, err)
		resp.Body.Close()
		assert.Equal(t, 408, resp.StatusCode)
		assert.Equal(t, 3*59*time.Second+time.Minute, time.Since(began))
		assert.Zero(t, s.relay.Stats().RequestMemory)
		time.Sleep(time.Second) // the server pauses before it closes the connection
	})
}
