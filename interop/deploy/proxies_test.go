package deploy

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/program"
)

var proxies = map[string]func(t testing.TB, addr string) string{"nginx": program.DefaultNginx, "haproxy": program.DefaultHAProxy}

// A stepper is an upstream that sends what the test gives it, when it does.
type stepper struct {
	addr     string
	steps    chan string
	requests atomic.Int32
}

// These steps end an answer.
const (
	finish = "finish"
	die    = "die"
)

func startStepper(t *testing.T, first ...string) *stepper {
	s := &stepper{steps: make(chan string, 10)}
	s.send(first...)
	s.addr = startHandler(t, func(w http.ResponseWriter, r *http.Request) {
		s.requests.Add(1)
		io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("X-Accel-Buffering", "no")
		for {
			select {
			case <-t.Context().Done():
				return
			case step := <-s.steps:
				switch step {
				case finish:
					return
				case die:
					panic(http.ErrAbortHandler)
				}
				io.WriteString(w, step)
				w.(http.Flusher).Flush()
			}
		}
	})
	return s
}

func (s *stepper) send(steps ...string) {
	for _, step := range steps {
		s.steps <- step
	}
}

// open returns a stream once its first event has come.
func open(t *testing.T, client *http.Client, method, addr string) (*http.Response, *bufio.Reader) {
	req, _ := http.NewRequestWithContext(t.Context(), method, "http://"+addr+"/generate", nil)
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { resp.Body.Close() })
	require.Equal(t, http.StatusOK, resp.StatusCode)
	body := bufio.NewReader(resp.Body)
	for line := ""; !strings.HasPrefix(line, "data: "); {
		line, err = body.ReadString('\n')
		require.NoError(t, err)
	}
	return resp, body
}

func TestHalfAnEventIsNotStored(t *testing.T) {
	for name, behind := range proxies {
		for _, method := range []string{"GET", "POST"} {
			t.Run(name+" "+method, func(t *testing.T) {
				upstream := startStepper(t, "data: {\"n\":1}\n\n")
				relay := startStitch(t, "relay", behind(t, upstream.addr))
				resp, body := open(t, newClient(t), method, relay.addr)
				upstream.send(`data: {"n":2,"text":"hal`, die)
				rest, err := readData(io.NopCloser(body))
				assert.True(t, isPartial(err), err)
				assert.Empty(t, rest)

				stored, err := http.Get("http://" + relay.addr + "/generate" + resp.Header.Get("Content-Location"))
				require.NoError(t, err)
				data, err := readData(stored.Body)
				assert.Error(t, err)
				assert.Equal(t, []string{`{"n":1}`}, data)
				assert.EqualValues(t, 1, upstream.requests.Load())
			})
		}
	}
}

func TestATerminalFlagSeesThroughNginx(t *testing.T) {
	upstream := startStepper(t, "data: a\n\n")
	relay := startStitch(t, "relay", program.DefaultNginx(t, upstream.addr), "--terminal-data", "[DONE]")
	_, body := open(t, newClient(t), "POST", relay.addr)
	upstream.send(die)
	_, err := io.ReadAll(body)
	assert.True(t, isPartial(err), err)
}

func TestAGETRunsOnceBetweenTwoProxies(t *testing.T) {
	for name, proxy := range proxies {
		t.Run(name, func(t *testing.T) {
			upstream := startStepper(t, "id: 1\ndata: a\n\n", "id: 2\ndata: b\n\n", finish)
			relay := startStitch(t, "relay", proxy(t, upstream.addr))
			_, body := open(t, newClient(t), "GET", proxy(t, relay.addr))
			rest, err := readData(io.NopCloser(body))
			assert.NoError(t, err)
			assert.Equal(t, []string{"b"}, rest)
			assert.EqualValues(t, 1, upstream.requests.Load())
		})
	}
}

func TestPartialNeverLooksComplete(t *testing.T) {
	for name, front := range proxies {
		for _, command := range []string{"relay", "proxy"} {
			for _, fate := range []string{"the upstream finishes", "the upstream dies", "stitch is killed"} {
				t.Run(fmt.Sprint(name, " ", command, " ", fate), func(t *testing.T) {
					upstream := startStepper(t, "data: a\n\n")
					stitch := startStitch(t, command, upstream.addr)
					_, body := open(t, http.DefaultClient, "POST", front(t, stitch.addr))
					switch fate {
					case "the upstream finishes":
						upstream.send(finish)
					case "the upstream dies":
						upstream.send(die)
					default:
						stitch.Stop(syscall.SIGKILL)
					}
					_, err := io.ReadAll(body)
					assert.Equal(t, fate == "the upstream finishes", err == nil, err)
				})
			}
		}
	}
}

// nginx turns each close of the link into a clean end, which brings nothing new.
func TestNoFalseEndWhileTheModelThinks(t *testing.T) {
	for name, front := range proxies {
		for _, method := range []string{"GET", "POST"} {
			t.Run(name+" "+method, func(t *testing.T) {
				upstream := startStepper(t, "data: a\n\n")
				link := startLink(t, startStitch(t, "relay", upstream.addr).addr)
				connected := make(chan struct{}, 100)
				client := newClientOver(t, func(resp *http.Response) {
					if resp.StatusCode == http.StatusOK {
						connected <- struct{}{}
					}
				})
				_, body := open(t, client, method, front(t, link.addr))
				go func() {
					for range 3 {
						<-connected
						link.closeAll()
					}
					<-connected
					upstream.send("data: b\n\n", "data: c\n\n", finish)
				}()
				rest, err := readData(io.NopCloser(body))
				assert.NoError(t, err)
				assert.Equal(t, []string{"b", "c"}, rest)
				assert.EqualValues(t, 1, upstream.requests.Load())
			})
		}
	}
}
