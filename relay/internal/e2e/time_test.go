package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/relay"
)

// pipes stands in for sockets, which virtual time cannot wait on.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Accept() (net.Conn, error) {
	if conn, ok := <-p; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

// serveOnPipes is serve for a test on virtual time.
func serveOnPipes(t *testing.T, handler http.Handler, o relay.Options) *site {
	listener := make(pipes)
	rl := relay.New(handler, o)
	server := &http.Server{Handler: rl}
	go server.Serve(listener)
	t.Cleanup(func() { server.Close() })
	client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		listener <- far
		return near, nil
	}}}
	return &site{t, rl, client, "http://relay.invalid/run"}
}

func onVirtualTime(t *testing.T, test func(*testing.T, *site, *job)) {
	synctest.Test(t, func(t *testing.T) {
		j := newJob()
		o := options(nil)
		o.MaxSilence = -1
		test(t, serveOnPipes(t, j, o), j)
	})
}

func TestAFinishedStreamIsKeptForTenMinutes(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, s *site, j *job) {
		j.say("a").finish()
		first := s.do("POST", "", "")
		first.text()
		time.Sleep(10*time.Minute - time.Second)
		assert.Equal(t, "a ∎", s.do("GET", first.location(), "").rest())
		time.Sleep(2 * time.Second)
		assert.Equal(t, 410, s.do("GET", first.location(), "").StatusCode)
	})
}

func TestARunIsAbandonedTwoMinutesAfterItsLastReader(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, s *site, j *job) {
		j.write(": the handler's own\n")
		first := s.do("POST", "", "")
		for began := time.Now(); time.Since(began) < time.Hour; {
			line, err := first.lines.ReadString('\n')
			require.NoError(t, err)
			require.Equal(t, ":\n", line)
		}
		time.Sleep(7 * time.Second)
		first.Body.Close()
		left := time.Now()
		assert.Equal(t, relay.ErrAbandoned, <-j.cancelled)
		assert.WithinRange(t, time.Now(), left.Add(2*time.Minute), left.Add(2*time.Minute+4*time.Second))
		assert.Equal(t, 410, s.do("GET", first.location(), "").StatusCode)
	})
}

func TestAStuckReaderDelaysNobodyAndIsCutOff(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, s *site, j *job) {
		began, large := time.Now(), strings.Repeat("x", 1<<20)
		j.say(large).say("b").finish()
		stuck := s.do("POST", "", "")
		assert.Equal(t, large+" b ∎", s.do("GET", stuck.location(), "").rest())
		assert.Zero(t, time.Since(began))
		time.Sleep(31 * time.Second)
		assert.Equal(t, "⚡", stuck.rest())
	})
}

func TestWaitingOnARunThatIsNoStream(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, s *site, j *job) {
		statuses := make(chan int)
		for range 2 {
			go func() { statuses <- s.do("POST", "", "prompt", keyed...).StatusCode }()
		}
		time.Sleep(time.Hour) // waiting counts as reading
		j.steps <- func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) }
		j.finish()
		assert.ElementsMatch(t, []int{502, 409}, []int{<-statuses, <-statuses})

		j.say("a").finish()
		assert.Equal(t, "a ∎", s.do("POST", "", "another prompt", keyed...).rest())
	})
}

func TestASlowReaderIsAReader(t *testing.T) {
	onVirtualTime(t, func(t *testing.T, s *site, j *job) {
		// One event, so that the reader is in a single write for longer than Abandon.
		const size, perSecond = 20 << 20, 100 << 10
		j.say(strings.Repeat("x", size))
		slow := s.do("POST", "", "")
		for range size / perSecond {
			time.Sleep(time.Second)
			_, err := io.CopyN(io.Discard, slow.lines, perSecond)
			require.NoError(t, err)
		}
		j.say("b").finish()
		assert.Equal(t, "b ∎", slow.rest())
		assert.Empty(t, j.cancelled)
	})
}

func TestAHandlerThatLingersAfterItsTerminalEvent(t *testing.T) {
	for name, then := range map[string]func(*site, *reply) error{
		"abandoned": func(*site, *reply) error { return relay.ErrAbandoned },
		"stopped": func(s *site, r *reply) error {
			s.do("DELETE", r.location(), "")
			return relay.ErrAbandoned // a stop does not cancel a handler that may be saving
		},
		"shut down": func(s *site, _ *reply) error {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			s.relay.Shutdown(ctx)
			return relay.ErrShutdown
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				o, j, began := options(nil), newJob().say("[DONE]").say("usage"), time.Now()
				o.Terminal = protocol.TerminalData("[DONE]")
				ended := results(&o)
				s := serveOnPipes(t, j, o)
				first := s.do("POST", "", "")
				synctest.Wait()
				cause := then(s, first)
				assert.Equal(t, "[DONE] usage ∎", first.rest())
				assert.LessOrEqual(t, time.Since(began), time.Second)
				assert.Equal(t, 204, s.do("GET", "", "", "Last-Event-ID", first.id("2")).StatusCode)

				assert.Equal(t, cause, <-j.cancelled)
				result := <-ended
				assert.NoError(t, result.Err)
				assert.True(t, result.Complete)
			})
		})
	}
}

func TestABareStreamHasNoHeartbeats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, j := options(nil), newJob().say("a")
		o.Bare = func(*http.Request) bool { return true }
		first := serveOnPipes(t, j, o).do("POST", "", "")
		time.AfterFunc(20*time.Minute, func() { j.say("b").finish() })
		assert.Equal(t, "data: a\n\ndata: b\n\n", first.text())
	})
}
