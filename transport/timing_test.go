package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// A script is what one connection does: it writes each string, and sleeps for each duration. An error
// ends it, io.EOF cleanly. With none, it stays silent.
type script []any

func (s script) play(r *http.Request) *http.Response {
	return streamOf(r, func(ctx context.Context, w io.Writer) error {
		for _, step := range s {
			switch step := step.(type) {
			case string:
				io.WriteString(w, step)
			case time.Duration:
				select {
				case <-time.After(step):
				case <-ctx.Done():
				}
			case error:
				return step
			}
		}
		<-ctx.Done()
		return ctx.Err()
	})
}

func beats(n int, every time.Duration, text string) script {
	return slices.Repeat(script{every, text}, n)
}

func inVirtualTime(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestAServerThatDropsAfterEveryEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, times := virtual(transport.Policy{}, func(n int, r *http.Request) (*http.Response, error) {
			if n == 40 {
				return answer(204), nil
			}
			return dropping(r, ev(n+1)), nil
		})
		got, err := readAll(t, client, request(t, "GET", nowhere, ""))
		require.NoError(t, err)
		assert.Equal(t, span(1, 40), got)
		assert.Zero(t, (*times)[1].Sub((*times)[0]), "the first attempt waits for nothing")
		for i := 4; i < len(*times); i++ {
			assert.Equal(t, time.Second, (*times)[i].Sub((*times)[i-4]), "four connections a second")
		}
	})
}

// Before the first attempt became immediate, the waits were 3, 6, 12, 24 and then 30 s.
func TestAQuickStartGivesUpNoSooner(t *testing.T) {
	for name, tc := range map[string]struct {
		policy transport.Policy
		status int
		least  time.Duration
	}{
		"the default":       {transport.Policy{}, 503, 165 * time.Second},
		"Feed's refusals":   {transport.Feed(), 404, 45 * time.Second},
		"MaxAttempts of 1":  {transport.Policy{MaxAttempts: 1}, 503, 3 * time.Second},
		"MaxAttempts of 3":  {transport.Policy{MaxAttempts: 3}, 503, 21 * time.Second},
		"MaxAttempts of 20": {transport.Policy{MaxAttempts: 20}, 503, 525 * time.Second},
		"both bounds":       {transport.Policy{MaxAttempts: 20, MaxRefusals: 3}, 404, 21 * time.Second},
	} {
		inVirtualTime(t, name, func(t *testing.T) {
			client, times := virtual(tc.policy, func(n int, r *http.Request) (*http.Response, error) {
				if n == 0 {
					return dropping(r, ev(1)), nil
				}
				return answer(tc.status), nil
			})
			_, err := readAll(t, client, request(t, "GET", nowhere, ""))
			require.Error(t, err)
			assertBetween(t, []float64{tc.least.Seconds(), 1.25*tc.least.Seconds() + 4}, time.Since((*times)[0]))
		})
	}
}

func TestAStray404DuringARestartIsOutlasted(t *testing.T) {
	for _, policy := range []transport.Policy{{}, {MaxAttempts: 2}} {
		for lasts, want := range map[time.Duration]error{2900 * time.Millisecond: nil, time.Minute: transport.ErrExpired} {
			synctest.Test(t, func(t *testing.T) {
				back := time.Now().Add(lasts)
				client, _ := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
					switch {
					case n == 0:
						return dropping(r, ev(1)), nil
					case time.Now().Before(back):
						return answer(404), nil
					}
					return answer(204), nil
				})
				_, err := readAll(t, client, request(t, "GET", nowhere, ""))
				assert.ErrorIs(t, err, want)
			})
		}
	}
}

func TestASlowCallerTeachesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, _ := virtual(transport.Policy{}, func(_ int, r *http.Request) (*http.Response, error) {
			return script{ev(1), ":\n", ":\n", ":\n", ":\n", 20 * time.Minute, ev(2), io.EOF}.play(r), nil
		})
		body := open(t, client, request(t, "POST", nowhere, ""))
		readN(t, body, len(ev(1)))
		for range 4 {
			time.Sleep(2 * time.Second)
			readN(t, body, 2)
		}
		rest, err := io.ReadAll(body)
		require.NoError(t, err)
		assert.Equal(t, ev(2), string(rest))
	})
}

func TestAnOrdinaryAnswerAtAKnownPathIsLeftAlone(t *testing.T) {
	for name, tc := range map[string]struct {
		label string
		sent  script
	}{
		"it is slow":              {"application/json", script{time.Hour, "{}"}},
		"it keeps alive by space": {"application/json", script{" "}},
		"it opens with a colon":   {"text/plain", script{":) hello"}},
		"it is sound":             {"audio/pcm", script{"data: \x00"}},
	} {
		inVirtualTime(t, name, func(t *testing.T) {
			client, _ := virtual(transport.Policy{IdleTimeout: time.Minute}, func(_ int, r *http.Request) (*http.Response, error) {
				resp := tc.sent.play(r)
				resp.Header.Set("Content-Type", tc.label)
				resp.ContentLength = -1
				return resp, nil
			})
			want := tc.sent[len(tc.sent)-1].(string)
			assert.Equal(t, want, readN(t, open(t, client, request(t, "POST", nowhere+chatPath[1:], "")), len(want)))
		})
	}
}

func TestWhenAStreamIsAskedForAgain(t *testing.T) {
	browser := transport.Policy{Protocols: []transport.Protocol{protocol.EventSource()}}
	for name, tc := range map[string]struct {
		policy transport.Policy
		first  script
		want   float64 // seconds from the first request to the second
	}{
		"a probe waits a tenth of the age": {first: script{ev(1), 2 * time.Second, io.EOF}, want: 2.2},
		"and a second at most":             {first: script{ev(1), time.Minute, io.EOF}, want: 61},
		"or as retry says":                 {first: script{"retry: 5000\n" + ev(1), io.EOF}, want: 5},
		"EventSource waits as a browser":   {policy: browser, first: script{ev(1), errRefused}, want: 3},
	} {
		inVirtualTime(t, name, func(t *testing.T) {
			client, times := virtual(tc.policy, func(n int, r *http.Request) (*http.Response, error) {
				if n == 0 {
					return tc.first.play(r), nil
				}
				return answer(204), nil
			})
			_, err := readAll(t, client, request(t, "GET", nowhere, ""))
			require.NoError(t, err)
			assertWaits(t, *times, tc.want)
		})
	}
}

func TestTenThousandStreamsCutAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 10_000
		var inFirstSecond atomic.Int32
		began := time.Now()
		client := &http.Client{Transport: transport.New(roundTripFunc(func(r *http.Request) (*http.Response, error) {
			resp := answer(204)
			if r.Header.Get("Last-Event-ID") == "" {
				resp = answer(200, "Content-Type", "text/event-stream")
				resp.Body = io.NopCloser(strings.NewReader(ev(1) + "id"))
			} else if time.Since(began) < time.Second {
				inFirstSecond.Add(1)
			}
			return resp, nil
		}), transport.Policy{})}
		var readers sync.WaitGroup
		for range streams {
			readers.Go(func() {
				resp, _ := client.Get(nowhere)
				_, err := io.ReadAll(resp.Body)
				assert.NoError(t, err)
			})
		}
		readers.Wait()
		assert.InDelta(t, 1100, inFirstSecond.Load(), 2, "the limiter's burst, and a second of its rate")
	})
}

func neverAnswers(r *http.Request) (*http.Response, error) {
	<-r.Context().Done()
	return nil, r.Context().Err()
}

func TestAnAttemptThatIsNeverAnswered(t *testing.T) {
	server := func(n int, r *http.Request) (*http.Response, error) {
		if n == 0 {
			return dropping(r, ev(1)), nil
		}
		return neverAnswers(r)
	}
	inVirtualTime(t, "is made again, with no pause in which an event could be missed", func(t *testing.T) {
		client, times := virtual(transport.Policy{}, server)
		_, err := readAll(t, client, request(t, "GET", nowhere, ""))
		partial(t, err, transport.ErrExhausted)
		var since []float64
		for _, at := range append(*times, time.Now()) {
			since = append(since, at.Sub((*times)[0]).Seconds())
		}
		assert.Equal(t, []float64{0, 0, 30, 90, 210, 450, 930}, since)
	})
	inVirtualTime(t, "unless IdleTimeout is negative", func(t *testing.T) {
		client, times := virtual(transport.Policy{IdleTimeout: -1}, server)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		_, err := readAll(t, client, request(t, "GET", nowhere, "").WithContext(ctx))
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Len(t, *times, 2)
	})
}

func TestAFeedThatSendsNoHeadersBeforeItsNextEventLosesNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		next := time.Now().Add(2 * time.Hour)
		client, _ := virtual(transport.Feed(), func(n int, r *http.Request) (*http.Response, error) {
			switch {
			case n == 0:
				return dropping(r, ev(1)), nil
			case !time.Now().Before(next):
				return answer(204), nil // it keeps no history
			}
			select {
			case <-time.After(time.Until(next)):
				return dropping(r, ev(2)), nil
			case <-r.Context().Done():
				return nil, r.Context().Err()
			}
		})
		got, err := readAll(t, client, request(t, "GET", nowhere, ""))
		require.NoError(t, err)
		assert.Equal(t, ev(1, 2), got)
	})
}

func TestSilence(t *testing.T) {
	const beat, never, sec = ":\n", 0, time.Second
	then := slices.Concat[script]
	first := script{ev(1)}
	feed := func(rules transport.Rules) transport.Policy {
		p := transport.Feed()
		p.Rules = rules
		return p
	}
	refuses := transport.Policy{Rules: transport.Rules{Resume: func(*http.Request, transport.State) error { return transport.ErrNotResumable }}}
	for name, tc := range map[string]struct {
		policy transport.Policy
		method string
		script script
		want   time.Duration // of silence, until the connection is given up
	}{
		"a minute at least":            {script: then(first, beats(3, 5*sec, beat)), want: time.Minute},
		"three of the longest gaps":    {script: then(first, beats(2, 15*sec, beat), beats(1, 45*sec, beat), beats(5, 15*sec, beat)), want: 135 * sec},
		"events that are heartbeats":   {script: then(first, beats(3, 30*sec, "event: ping\ndata: {}\n\n")), want: 90 * sec},
		"two are too few":              {script: then(first, beats(2, 5*sec, beat)), want: never},
		"a burst of padding":           {script: then(first, beats(50, time.Millisecond, beat)), want: never},
		"comments that come with news": {script: script{2 * sec, beat + ev(1), 2 * sec, beat + ev(2), 2 * sec, beat + ev(3), 2 * sec, beat + ev(4)}, want: never},
		"no heartbeats":                {script: first, want: never},
		"IdleTimeout overrules":        {policy: transport.Policy{IdleTimeout: 7 * time.Minute}, script: then(first, beats(3, 5*sec, beat)), want: 7 * time.Minute},
		"or turns it off":              {policy: transport.Policy{IdleTimeout: -1}, script: then(first, beats(3, 5*sec, beat)), want: never},

		"what cannot resume":          {method: "POST", script: then(first, beats(3, 5*sec, beat)), want: 10 * time.Minute},
		"for want of a cursor":        {script: then(script{data("a")}, beats(3, 5*sec, beat)), want: 10 * time.Minute},
		"or since its rules refuse":   {policy: refuses, script: then(first, beats(3, 5*sec, beat)), want: 10 * time.Minute},
		"a gateway's, before a model": {method: "POST", script: then(beats(9, 5*sec, beat), first), want: never},

		"a feed with a cursor":        {policy: transport.Feed(), script: first, want: 5 * time.Minute},
		"with slow heartbeats":        {policy: transport.Feed(), script: then(first, beats(3, 180*sec, beat)), want: 9 * time.Minute},
		"with no cursor":              {policy: transport.Feed(), script: script{data("a")}, want: never},
		"that could lose its place":   {policy: feed(transport.Rules{Expired: ofType("gone")}), script: first, want: never},
		"that could lose an event":    {policy: feed(transport.Rules{AllowGaps: true}), script: first, want: never},
		"an answer is no feed":        {policy: transport.Feed(), method: "POST", script: first, want: never},
		"a model thinks for 20 min":   {method: "POST", script: then(first, script{20 * time.Minute, ev(2)}), want: never},
		"also between its heartbeats": {method: "POST", script: then(first, beats(80, 15*sec, beat)), want: 10 * time.Minute},
	} {
		inVirtualTime(t, name, func(t *testing.T) {
			client, _ := virtual(tc.policy, func(n int, r *http.Request) (*http.Response, error) {
				if n > 0 {
					return answer(410), nil
				}
				return tc.script.play(r), nil
			})
			ctx, cancel := context.WithTimeout(t.Context(), 24*time.Hour)
			defer cancel()
			body := open(t, client, request(t, tc.method, nowhere, "").WithContext(ctx))
			var err error
			var last time.Time
			for buf := make([]byte, 100); err == nil; _, err = body.Read(buf) {
				last = time.Now()
			}
			if tc.want == never {
				assert.Equal(t, context.DeadlineExceeded, err)
				return
			}
			assert.ErrorAs(t, err, new(*transport.Error))
			assert.Equal(t, tc.want, time.Since(last))
		})
	}
}

func TestWhetherASilentConnectionIsProgress(t *testing.T) {
	inVirtualTime(t, "not where heartbeats are due", func(t *testing.T) {
		client, _ := virtual(transport.Policy{}, func(n int, r *http.Request) (*http.Response, error) {
			if n == 0 {
				return append(script{ev(1)}, beats(3, 5*time.Second, ":\n")...).play(r), nil
			}
			return script{":\n"}.play(r), nil
		})
		_, err := readAll(t, client, request(t, "GET", nowhere, ""))
		partial(t, err, transport.ErrExhausted)
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
	for name, each := range map[string]script{"but a quiet feed's is": {}, "and so is one that had them for a while": beats(4, 5*time.Second, ":\n")} {
		inVirtualTime(t, name, func(t *testing.T) {
			policy := transport.Policy{Endless: true, MaxAttempts: 2}
			client, _ := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
				if n == 20 {
					return answer(204), nil
				}
				return append(script{ev(1)}, each...).play(r), nil
			})
			_, err := readAll(t, client, request(t, "GET", nowhere, ""))
			assert.NoError(t, err)
		})
	}
}

func TestAGreetingComesPromptly(t *testing.T) {
	const hello = "event: changed\ndata: {}\n\n"
	for name, tc := range map[string]struct {
		first, second script
		want          error
	}{
		"and a later close is a rotation": {script{hello, time.Minute, io.EOF}, script{hello, ev(1), errRefused}, nil},
		"so a late event was news":        {script{time.Minute, hello, errRefused}, script{hello}, transport.ErrNotResumable},
		"and so is a late repeat":         {script{hello, errRefused}, script{time.Minute, hello}, transport.ErrNotResumable},
	} {
		inVirtualTime(t, name, func(t *testing.T) {
			client, _ := virtual(transport.Feed(), func(n int, r *http.Request) (*http.Response, error) {
				if n > 1 {
					return answer(204), nil
				}
				return []script{tc.first, tc.second}[n].play(r), nil
			})
			_, err := readAll(t, client, request(t, "GET", nowhere, ""))
			assert.ErrorIs(t, err, tc.want)
		})
	}
}

func TestAFeedsFirstRequestIsMadeAgainOnlyFromACursor(t *testing.T) {
	for cursor, want := range map[string]int{"7": 3, "": 1} {
		synctest.Test(t, func(t *testing.T) {
			client, times := virtual(transport.Feed(), func(_ int, r *http.Request) (*http.Response, error) { return neverAnswers(r) })
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			_, err := client.Do(request(t, "GET", nowhere, "", "Last-Event-ID", cursor).WithContext(ctx))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Len(t, *times, want)
		})
	}
}

func TestAWatchedStreamTakesNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const streams = 200
		client, _ := virtual(transport.Feed(), func(int, *http.Request) (*http.Response, error) {
			resp := answer(200, "Content-Type", "text/event-stream")
			resp.Body, _ = io.Pipe()
			return resp, nil
		})
		before := runtime.NumGoroutine()
		for range streams {
			go io.ReadAll(open(t, client, request(t, "GET", nowhere, "")))
		}
		synctest.Wait()
		assert.InDelta(t, streams, runtime.NumGoroutine()-before, streams/4, "only their readers")
	})
}

func TestADeadlineInAnOutageKeepsItsCause(t *testing.T) {
	for _, firstConnects := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			client, _ := virtual(transport.Feed(), func(n int, r *http.Request) (*http.Response, error) {
				if n == 0 && firstConnects {
					return dropping(r, ev(1)), nil
				}
				return nil, errRefused
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			resp, err := client.Do(request(t, "GET", nowhere, "").WithContext(ctx))
			if firstConnects {
				_, err = io.ReadAll(resp.Body)
			}
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, errRefused)
			assert.ErrorContains(t, err, "connection refused")
			var timeout net.Error
			require.ErrorAs(t, err, &timeout)
			assert.True(t, timeout.Timeout())
		})
	}
}
