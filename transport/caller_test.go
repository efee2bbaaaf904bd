package transport_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestStopAtEveryStage(t *testing.T) {
	for _, stage := range []string{"read", "wait", "limiter", "dial", "refusal"} {
		for how, want := range map[string]error{"close": http.ErrBodyReadAfterClose, "cancel": context.Canceled, "deadline": context.DeadlineExceeded} {
			t.Run(stage+"/"+how, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					const stopAt = 500 * time.Millisecond
					var ends []transport.Summary
					policy := transport.Policy{Delay: -1, OnEnd: func(_ context.Context, s transport.Summary) { ends = append(ends, s) }}
					switch stage {
					case "wait":
						policy.Delay = time.Minute
					case "limiter":
						policy.Limiter = rate.NewLimiter(0.001, 1)
						policy.Limiter.Allow()
					}
					client, times := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
						hang := func(ctx context.Context, w io.Writer) error {
							io.WriteString(w, ev(1))
							<-ctx.Done()
							return errRefused
						}
						switch {
						case stage == "read":
							return streamOf(r, hang), nil
						case n == 0:
							return dropping(r, ev(1)), nil
						case stage == "dial":
							return nil, hang(r.Context(), io.Discard)
						}
						resp := streamOf(r, hang)
						resp.StatusCode = 503
						return resp, nil
					})

					ctx, cancel := context.WithCancel(t.Context())
					if how == "deadline" {
						ctx, cancel = context.WithTimeout(ctx, stopAt)
					}
					defer cancel()
					body := open(t, client, request(t, "GET", nowhere, "").WithContext(ctx))
					switch how {
					case "close":
						time.AfterFunc(stopAt, func() { body.Close() })
					case "cancel":
						time.AfterFunc(stopAt, cancel)
					}
					got, err := io.ReadAll(body)
					assert.Equal(t, ev(1), string(got))
					assert.Equal(t, want, err)
					assert.Equal(t, stopAt, time.Since((*times)[0]))

					synctest.Wait()
					body.Close()
					_, again := body.Read(make([]byte, 1))
					assert.Equal(t, err, again)
					time.Sleep(time.Hour)
					assert.Equal(t, (*times)[0], (*times)[len(*times)-1], "a request came after the stop")
					require.Len(t, ends, 1)
					assert.Equal(t, want, ends[0].Err)
				})
			})
		}
	}
}

func TestCloseDuringAReadOfASocket(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		server := serveAs(t, ssetest.Script{HTTP2: h2}, stall(ev(1)))
		body := open(t, transport.Wrap(server.Client(), quick(transport.Policy{})), request(t, "GET", server.URL, ""))
		readN(t, body, len(ev(1)))
		time.AfterFunc(10*time.Millisecond, func() { body.Close() })
		_, err := io.ReadAll(body)
		assert.Equal(t, http.ErrBodyReadAfterClose, err)
		assert.Len(t, server.Requests(), 1)
	}
}

func TestClientTimeoutIsNoDrop(t *testing.T) {
	for range 10 {
		t.Run("", func(t *testing.T) {
			t.Parallel()
			server := serve(t, stall(ev(1)))
			attempts := 0
			client := transport.Wrap(server.Client(), quick(transport.Policy{OnAttempt: func(context.Context, transport.Attempt) { attempts++ }}))
			client.Timeout = 500 * time.Millisecond
			_, err := readAll(t, client, request(t, "GET", server.URL, ""))
			var timeout net.Error
			require.ErrorAs(t, err, &timeout)
			assert.True(t, timeout.Timeout())
			assert.Zero(t, attempts)
		})
	}
}
