package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/transport"
)

func TestARelayedPOSTThatNeverConnectedFailsAtOnce(t *testing.T) {
	dials := 0
	base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		dials++
		return nil, errRefused
	}}
	_, err := transport.New(base, transport.Policy{Relayed: true}).RoundTrip(request(t, "POST", nowhere, "{}"))
	assert.ErrorIs(t, err, errRefused)
	assert.Equal(t, 1, dials)
}

// net/http repeats a POST that has a key, if a connection that it has used before breaks.
func TestARelayedPOSTIsLookedForThoughItsRepeatNeverConnected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refuse sync.Once
		posted := make(chan struct{})
		base := overPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == "POST" {
				io.ReadAll(r.Body)
				close(posted)
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Stitch-Offset", r.URL.Query().Get("stitch_stream")+".0")
			w.Header().Set("Stitch-Length", "2")
			io.WriteString(w, "ok")
		}))
		dial := base.DialContext
		base.DialContext = func(ctx context.Context, network, addr string) (conn net.Conn, err error) {
			select {
			case <-posted:
				refuse.Do(func() { err = errRefused })
			default:
			}
			if err != nil {
				return nil, err
			}
			return dial(ctx, network, addr)
		}
		client := transport.Wrap(&http.Client{Transport: base}, transport.Policy{Relayed: true})
		readAll(t, client, request(t, "GET", nowhere, ""))
		got, err := readAll(t, client, request(t, "POST", nowhere, "{}", "Idempotency-Key", "k"))
		require.NoError(t, err)
		assert.Equal(t, "ok", got)
	})
}

func TestWhatARelayedPOSTAndItsRescueCarry(t *testing.T) {
	var sent []*http.Request
	policy := transport.Policy{Relayed: true, Prepare: func(r *http.Request) error {
		r.Header.Set("Authorization", "fresh")
		return nil
	}}
	client, _ := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
		if sent = append(sent, r); n == 0 {
			return nil, io.EOF
		}
		return markedAnswer(r, 0, ":end "+place(0)+"\n"), nil
	})
	req := request(t, "POST", nowhere, "{}", "stitch-stream", streamID, "Accept-Encoding", "gzip")
	_, err := readAll(t, client, req)
	require.NoError(t, err)
	require.Len(t, sent, 3)
	assert.Equal(t, http.Header{"Stitch-Stream": {streamID}, "Accept-Encoding": {"gzip"}}, sent[0].Header)
	for _, r := range sent[1:] {
		assert.Equal(t, http.Header{"Authorization": {"fresh"}, "Accept-Encoding": {"identity"}}, r.Header)
	}
	assert.Equal(t, http.Header{"stitch-stream": {streamID}, "Accept-Encoding": {"gzip"}}, req.Header)
}

func TestLeaving(t *testing.T) {
	a := relayed(1, "a")
	stops, plain := transport.Policy{StopOnCancel: true, Rules: terminal}, transport.Policy{}
	knowsAPI := transport.Policy{Protocols: []transport.Protocol{func(*http.Request) *transport.Rules { return &terminal }}}
	for name, c := range map[string]struct {
		policies []transport.Policy // from the inside out
		text     string
		stops    int // each gets 10 s
	}{
		"in mid-answer":                   {[]transport.Policy{stops}, a, 3},
		"at the terminal event":           {[]transport.Policy{stops}, a + fin, 0},
		"the inner transport stops":       {[]transport.Policy{stops, plain}, a, 3},
		"the outer one, which lets it be": {[]transport.Policy{knowsAPI, stops}, a, 3},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				deletes := make(chan error, 9)
				client := &http.Client{Timeout: time.Hour, Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
					if r.Method == "DELETE" {
						deletes <- r.Context().Err()
						<-r.Context().Done() // the relay never answers
						return nil, r.Context().Err()
					}
					return markedAnswer(r, 0, c.text), nil
				})}
				for _, p := range c.policies {
					client = transport.Wrap(client, p)
				}
				ctx, cancel := context.WithCancel(t.Context())
				body := open(t, client, request(t, "POST", nowhere, "").WithContext(ctx))
				readN(t, body, len(c.text))
				cancel()
				began := time.Now()
				body.Close()
				assert.Less(t, time.Since(began), time.Second)
				time.Sleep(time.Minute)
				require.Len(t, deletes, c.stops)
				if c.stops > 0 {
					assert.NoError(t, <-deletes)
				}
			})
		})
	}
}

// Whatever the size of the caller's reads, Cursor is the place of the last whole event that it has.
func TestAMarkedStreamCutAtEveryByte(t *testing.T) {
	events := []string{relayed(1, "a"), "oops\n" + relayed(2, strings.Repeat("b", 99)), relayed(3, "c\ndata: d"), relayed(4, "e")}
	whole := strings.Join(events, "") + ":end " + place(4) + "\n"
	for _, size := range []int{1, 7, 64, 4096} {
		for at := range len(whole) {
			client, _ := virtual(transport.Policy{}, func(n int, r *http.Request) (*http.Response, error) {
				if n == 0 {
					return markedAnswer(r, 0, whole[:at]), nil
				}
				from := int(r.URL.Query().Get("stitch_after")[0] - '0')
				return markedAnswer(r, from, whole[len(strings.Join(events[:from], "")):]), nil
			})
			resp, err := client.Do(request(t, "POST", nowhere, ""))
			require.NoError(t, err)
			var got string
			for buf, n := make([]byte, size), 0; err == nil; {
				n, err = resp.Body.Read(buf)
				got += string(buf[:n])
				require.Equal(t, place(strings.Count(got, "\n\n")), transport.Cursor(resp), "reads of %d, cut at %d", size, at)
			}
			resp.Body.Close()
			require.Equal(t, io.EOF, err)
			require.Equal(t, whole, got, "reads of %d, cut at %d", size, at)
		}
	}
}
