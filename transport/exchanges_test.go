package transport_test

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/exchange"
	"github.com/stitch/stitch/transport"
)

// TestExchanges runs the relay's wire over net/http, in virtual time.
func TestExchanges(t *testing.T) {
	type setup struct {
		transports int
		cancels    bool // the caller leaves by its context alone
		reader     func(io.Reader) io.Reader
	}
	plain := func(r io.Reader) io.Reader { return r }
	for _, x := range exchange.All(t) {
		for name, s := range map[string]setup{
			"alone": {1, false, plain}, "a byte at a time": {1, true, iotest.OneByteReader}, "stacked": {2, true, plain},
		} {
			t.Run(x.Name+", "+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctx, leave := context.WithCancel(t.Context())
					defer leave()
					server := &player{t: t, exchange: x, stream: streamID}
					if x.Client.LeaveBeforeHeaders {
						server.onPOST = leave
					}
					client := &http.Client{Transport: overPipes(t, server)}
					var stopFailed atomic.Bool
					for range s.transports {
						client = transport.Wrap(client, transport.Policy{
							Relayed: x.Client.Relayed, StopOnCancel: x.Client.Stops == nil || *x.Client.Stops,
							OnStop: func(_ context.Context, err error) { stopFailed.Store(err != nil) },
						})
					}
					req := request(t, "POST", nowhere+"run?q=1", "{}", "Authorization", "Bearer key").WithContext(ctx)
					if own := x.Client.OwnStream; own != "" {
						req.Header.Set("Stitch-Stream", exchange.Fill(own, streamID))
					}

					resp, err := client.Do(req)
					var got string
					if err == nil {
						defer resp.Body.Close()
						assert.Equal(t, cmp.Or(x.Result.Status, 200), resp.StatusCode)
						got, err = readUntilLeaving(s.reader(resp.Body), x)
						if s.cancels {
							leave()
						} else {
							resp.Body.Close()
						}
					}
					server.assertGaveUpInTime()
					time.Sleep(10 * time.Minute) // for a request too many
					server.assertPlayedAll()
					assert.Equal(t, x.Result.Stop == "failed", stopFailed.Load())
					assertResult(t, x, server.stream, resp, got, err)
				})
			})
		}
	}
}

func readUntilLeaving(body io.Reader, x exchange.Exchange) (string, error) {
	var got strings.Builder
	in := bufio.NewReader(body)
	for {
		had := strings.Count(got.String(), "\n\n")
		if x.Result.Body != nil {
			had = got.Len()
		}
		if had > 0 && had == x.Client.LeaveAfter {
			return got.String(), nil
		}
		c, err := in.ReadByte()
		if err == io.EOF {
			return got.String(), nil
		} else if err != nil {
			return got.String(), err
		}
		got.WriteByte(c)
	}
}

func assertResult(t *testing.T, x exchange.Exchange, stream string, resp *http.Response, got string, err error) {
	want := x.Result
	if want.Body != nil {
		assert.Equal(t, *want.Body, got)
	} else {
		var events, pending, text []string
		for line := range strings.Lines(strings.ReplaceAll(got, stream, "$S")) {
			require.True(t, strings.HasSuffix(line, "\n"), "half a line")
			switch name, value, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ":"); {
			case strings.TrimSpace(line) == "":
				events, pending = append(events, pending...), nil
			case name == "data":
				pending = append(pending, strings.TrimPrefix(value, " "))
			case name != "" && name != "id" && name != "event" && name != "retry":
				text = append(text, strings.TrimSpace(line))
			}
		}
		assert.Empty(t, pending, "half an event")
		assert.Equal(t, fmt.Sprintf("%q", want.Events), fmt.Sprintf("%q", events))
		assert.Equal(t, want.Text, text)
	}

	switch want.End {
	case "complete":
		assert.NoError(t, err)
	case "partial":
		partial(t, err, transport.ErrExpired)
		assert.NotErrorIs(t, err, transport.ErrStopped)
	case "stopped":
		partial(t, err, transport.ErrStopped)
		partial(t, err, transport.ErrExpired)
	case "refused":
		sentinel := transport.ErrRejected
		if want.Refusal == 404 {
			sentinel = transport.ErrExpired
		}
		assert.Equal(t, want.Refusal, partial(t, err, sentinel).Response.StatusCode)
	case "exhausted":
		partial(t, err, transport.ErrExhausted)
	case "failed":
		assert.Nil(t, resp)
		assert.ErrorIs(t, err, io.EOF)
	case "left":
		if x.Client.LeaveBeforeHeaders {
			assert.ErrorIs(t, err, context.Canceled)
		}
	default:
		t.Errorf("an unknown end: %s", want.End)
	}
}

// A player is the server of an exchange.
type player struct {
	t        *testing.T
	exchange exchange.Exchange
	onPOST   func()

	mu          sync.Mutex
	stream      string
	step, times int       // how far it has come
	began, last time.Time // when the step was first played, and when the latest request came
}

func (p *player) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	step, stream, ok := p.next(r)
	if !ok {
		w.WriteHeader(http.StatusTeapot)
		return
	}
	if r.Method == "POST" && p.onPOST != nil {
		p.onPOST()
	}
	time.Sleep(time.Duration(step.Delay * float64(time.Second)))
	a := step.Answer
	if a.Status != 0 {
		for name, value := range a.Header {
			w.Header().Set(name, exchange.Fill(value, stream))
		}
		var out io.Writer = w
		if a.Gzip {
			w.Header().Set("Content-Encoding", "gzip")
			out = gzip.NewWriter(w)
		}
		w.WriteHeader(a.Status)
		io.WriteString(out, exchange.Fill(a.Body, stream))
		if zipped, ok := out.(*gzip.Writer); ok {
			zipped.Flush()
		}
		w.(http.Flusher).Flush()
	}
	switch a.End {
	case "silence":
		<-r.Context().Done()
	case "break":
		conn, _, _ := w.(http.Hijacker).Hijack()
		conn.Close()
	}
}

// next checks a request against its step.
func (p *player) next(r *http.Request) (step exchange.Step, stream string, ok bool) {
	body, _ := io.ReadAll(r.Body)
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.t
	if !assert.Less(t, p.step, len(p.exchange.Steps), "one %s too many", r.Method) {
		return step, "", false
	}
	step = p.exchange.Steps[p.step]
	assert.Equal(t, step.Request.Method, r.Method)
	assert.Equal(t, "Bearer key", r.Header.Get("Authorization"))
	chosen := r.Header.Get("Stitch-Stream")
	assert.Equal(t, r.Method == "POST" && p.exchange.Client.Relayed, chosen != "")
	p.stream = cmp.Or(chosen, p.stream)
	target := "/run?q=1"
	if r.Method != "POST" {
		target += "&stitch_stream=" + exchange.Fill(cmp.Or(step.Request.Stream, "$S"), p.stream)
		if run := step.Request.Run; run != "" {
			target += "&stitch_run=" + run
		}
		assert.Empty(t, body)
	}
	if after := step.Request.After; after != nil {
		target += "&stitch_after=" + strconv.FormatInt(*after, 10)
	}
	assert.Equal(t, target, r.RequestURI)
	if step.Wait != nil {
		assertBetween(t, step.Wait, time.Since(p.last))
	}

	p.last = time.Now()
	if p.times++; p.times == 1 {
		p.began = p.last
	}
	if step.Repeat == nil && p.times >= step.Times {
		p.step, p.times = p.step+1, 0
	}
	return step, p.stream, true
}

func (p *player) assertGaveUpInTime() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.times > 0 && p.exchange.Steps[p.step].Repeat != nil && p.exchange.Result.End != "left" {
		assertBetween(p.t, p.exchange.Steps[p.step].Repeat, time.Since(p.began))
		p.step, p.times = p.step+1, 0
	}
}

func (p *player) assertPlayedAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.times > 0 && p.exchange.Steps[p.step].Repeat != nil { // a stop goes on after its caller has left
		assertBetween(p.t, p.exchange.Steps[p.step].Repeat, p.last.Sub(p.began))
		p.step++
	}
	assert.Len(p.t, p.exchange.Steps, p.step, "requests are missing")
}

func assertBetween(t *testing.T, seconds []float64, took time.Duration) {
	assert.GreaterOrEqual(t, took.Seconds(), seconds[0])
	assert.LessOrEqual(t, took.Seconds(), seconds[1])
}

// overPipes serves h to the transport that it returns, with no sockets, which virtual time cannot wait on.
func overPipes(t *testing.T, h http.Handler) *http.Transport {
	listener := &pipeListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	server := &http.Server{Handler: h}
	go server.Serve(listener)
	base := &http.Transport{DialContext: listener.dial}
	t.Cleanup(func() {
		base.CloseIdleConnections()
		server.Close()
	})
	return base
}

type pipeListener struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l *pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, errRefused
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	close(l.closed)
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
