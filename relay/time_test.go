package relay_test

import (
	"context"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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

func onVirtualTime(t *testing.T, test func(*testing.T, *site, *job)) {
	synctest.Test(t, func(t *testing.T) {
		j, listener := newJob(), make(pipes)
		rl := relay.New(j, options(nil))
		server := &http.Server{Handler: rl}
		go server.Serve(listener)
		defer server.Close()
		client := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			listener <- far
			return near, nil
		}}}
		test(t, &site{t, rl, client, "http://relay.invalid/run"}, j)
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
		<-j.cancelled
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
