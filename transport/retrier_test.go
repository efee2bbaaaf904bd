package transport_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/transport"
)

func assertWaits(t *testing.T, times []time.Time, seconds ...float64) {
	t.Helper()
	require.Len(t, times, len(seconds)+1)
	for i, least := range seconds {
		got := times[i+1].Sub(times[i]).Seconds()
		assert.True(t, got >= least && got <= least*1.25, "wait %d is %v s, not %v s and up to a quarter", i+1, got, least)
	}
}

func TestWaits(t *testing.T) {
	type policy = transport.Policy
	for name, tc := range map[string]struct {
		policy     policy
		retry      string
		retryAfter string
		want       []float64
	}{
		"defaults":              {want: []float64{0, 0.375, 0.75, 1.5, 3, 6, 12, 24, 30, 30, 30, 30}},
		"MaxAttempts of 2":      {policy: policy{MaxAttempts: 2}, want: []float64{0, 9}},
		"MaxAttempts of 5":      {policy: policy{MaxAttempts: 5}, want: []float64{0, 3, 18, 24, 30}},
		"Delay":                 {policy: policy{Delay: time.Second, MaxBackoff: 3 * time.Second, MaxAttempts: 3}, want: []float64{1, 2, 3}},
		"at once":               {policy: policy{Delay: -1, MaxAttempts: 3}, want: []float64{0, 0.5, 1}},
		"Rules.Delay":           {policy: policy{Rules: transport.Rules{Delay: time.Second}, MaxAttempts: 1}, want: []float64{1}},
		"retry":                 {policy: policy{MaxAttempts: 2}, retry: "40000", want: []float64{40, 40}},
		"retry: 0":              {policy: policy{MaxAttempts: 4}, retry: "0", want: []float64{0, 0.5, 1, 2}},
		"huge retry":            {policy: policy{MaxAttempts: 2}, retry: "99999999999999999999", want: []float64{300, 300}},
		"negative retry":        {policy: policy{MaxAttempts: 1}, retry: "-1", want: []float64{3}},
		"fractional retry":      {policy: policy{MaxAttempts: 1}, retry: "1.5", want: []float64{3}},
		"Retry-After":           {policy: policy{MaxAttempts: 4}, retryAfter: "10", want: []float64{0, 10, 18, 24}},
		"Retry-After, a day":    {policy: policy{MaxAttempts: 2}, retryAfter: "86400", want: []float64{0, 300}},
		"Retry-After, overflow": {policy: policy{MaxAttempts: 2, Backoff: retryablehttp.DefaultBackoff}, retryAfter: "9223372037", want: []float64{0, 300}},
		"Retry-After, a date":   {policy: policy{MaxAttempts: 2, MaxWait: time.Minute}, retryAfter: "Fri, 31 Dec 2100 23:59:59 GMT", want: []float64{0, 60}},
		"Backoff": {want: []float64{0, 200, 300}, policy: policy{MaxAttempts: 3, Backoff: func(_, _ time.Duration, n int, _ *http.Response) time.Duration {
			return time.Duration(n) * 200 * time.Second
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var attempts []transport.Attempt
				tc.policy.OnAttempt = func(_ context.Context, a transport.Attempt) { attempts = append(attempts, a) }
				client, times := virtual(tc.policy, func(n int, r *http.Request) (*http.Response, error) {
					if n == 0 {
						return dropping(r, "retry: "+tc.retry+"\n"+ev(1)), nil
					}
					return answer(503, "Retry-After", tc.retryAfter), nil
				})
				_, err := readAll(t, client, request(t, "GET", nowhere, ""))
				e := partial(t, err, transport.ErrExhausted)
				assert.Equal(t, len(tc.want), e.Attempts)
				assert.Equal(t, 503, e.Response.StatusCode)
				assertWaits(t, *times, tc.want...)
				for i, a := range attempts {
					assert.Equal(t, transport.Attempt{Stream: a.Stream, Request: "GET " + nowhere, Number: i + 1, Cause: a.Cause, Wait: (*times)[i+1].Sub((*times)[i]), Cursor: "1", Status: 503 * min(i, 1)}, a)
				}
				assert.ErrorIs(t, attempts[0].Cause, io.ErrUnexpectedEOF)
			})
		})
	}
}

func TestBudget(t *testing.T) {
	for name, tc := range map[string]struct {
		policy    transport.Policy
		text      func(n int) string
		lasts     time.Duration
		exhausted bool
	}{
		"every 200 brings a greeting": {text: func(int) string { return data("hi") + ev(1) }, exhausted: true},
		"new events, the same cursor": {text: func(n int) string { return ev(1) + data(ev(n)[4:8]) }, exhausted: true},
		"one new event each time":     {text: func(n int) string { return ev(n) }},
		"a quiet feed":                {text: func(int) string { return ": hi\n" }, lasts: time.Minute},
		"AllowGaps and any event":     {policy: transport.Policy{Rules: transport.Rules{AllowGaps: true}}, text: func(int) string { return data("a") }},
		"no bound":                    {policy: transport.Policy{MaxAttempts: math.MaxInt}, text: func(int) string { return "" }},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client, times := virtual(tc.policy, func(n int, r *http.Request) (*http.Response, error) {
					if n > 1000 {
						return answer(204), nil
					}
					return streamOf(r, func(_ context.Context, w io.Writer) error {
						io.WriteString(w, tc.text(n))
						time.Sleep(tc.lasts)
						return io.ErrUnexpectedEOF
					}), nil
				})
				_, err := readAll(t, client, request(t, "GET", nowhere, ""))
				if tc.exhausted {
					partial(t, err, transport.ErrExhausted)
					assert.Len(t, *times, 13)
					return
				}
				require.NoError(t, err)
				assert.Len(t, *times, 1002)
			})
		})
	}
}

func TestTheLimiterIsShared(t *testing.T) {
	for name, tc := range map[string]struct {
		limiter *rate.Limiter
		streams int
		want    time.Duration
	}{
		"default": {streams: 1200, want: 2 * time.Second},
		"given":   {limiter: rate.NewLimiter(1, 1), streams: 5, want: 4 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				client := &http.Client{Transport: transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
					if r.Header.Get("Last-Event-ID") != "" {
						return answer(204), nil
					}
					return dropping(r, ev(1)), nil
				}), transport.Policy{Delay: -1, Limiter: tc.limiter})}
				began := time.Now()
				var streams sync.WaitGroup
				for range tc.streams {
					body := open(t, client, request(t, "GET", nowhere, ""))
					streams.Go(func() { io.Copy(io.Discard, body) })
				}
				streams.Wait()
				assert.InDelta(t, tc.want, time.Since(began), float64(time.Millisecond))
			})
		})
	}
}

func TestALimiterWithNoTokensIsAnError(t *testing.T) {
	_, err := get(t, serve(t, drop(ev(1))), transport.Policy{Limiter: rate.NewLimiter(1, 0)})
	assert.Zero(t, partial(t, err, transport.ErrExhausted).Attempts)
}

func TestRetryConnect(t *testing.T) {
	retrying := transport.Policy{MaxAttempts: 2, Rules: transport.Rules{RetryConnect: true}}
	claimed := transport.Policy{MaxAttempts: 2, Protocols: []transport.Protocol{func(*http.Request) *transport.Rules { return &retrying.Rules }}}
	const accept = "application/json, Text/Event-Stream;q=0.9"
	for name, tc := range map[string]struct {
		policy         transport.Policy
		method, accept string
		answers        []int // 0: a network error
		waits          []float64
	}{
		"connects":      {retrying, "GET", accept, []int{0, 503, 200}, []float64{0, 9}},
		"last response": {retrying, "GET", accept, []int{503, 503, 429}, []float64{0, 9}},
		"last error":    {claimed, "GET", "", []int{0, 0, 0}, []float64{0, 9}},
		"final":         {retrying, "GET", accept, []int{401}, nil},
		"no stream":     {retrying, "GET", "", []int{503}, nil},
		"POST":          {claimed, "POST", accept, []int{503}, nil},
		"off":           {transport.Policy{}, "GET", accept, []int{503}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var last *http.Response
				client, times := virtual(tc.policy, func(n int, _ *http.Request) (*http.Response, error) {
					if last = nil; tc.answers[n] == 0 {
						return nil, errRefused
					}
					last = answer(tc.answers[n])
					return last, nil
				})
				resp, err := client.Transport.RoundTrip(request(t, tc.method, nowhere, "", "Accept", tc.accept))
				assert.Same(t, last, resp)
				assert.Equal(t, last == nil, err == errRefused)
				assertWaits(t, *times, tc.waits...)
			})
		})
	}
}
