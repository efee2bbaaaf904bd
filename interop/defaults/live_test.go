package defaults

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/interop/internal/peers"
	"github.com/stitch/stitch/transport"
)

const (
	tick     = 50 * time.Millisecond
	lastTick = 200
)

// dropsAfter has the events after which the connection breaks.
var dropsAfter = []int{40, 100, 160}

// liveFeed publishes an event at each tick to whoever is connected, and keeps no history.
func liveFeed() http.RoundTripper {
	began := time.Now()
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		if err := r.Context().Err(); err != nil {
			return nil, err
		}
		body, w := io.Pipe()
		go func() {
			for n := int(time.Since(began)/tick) + 1; n <= lastTick; n++ {
				time.Sleep(time.Until(began.Add(time.Duration(n) * tick)))
				fmt.Fprintf(w, "id: %d\ndata: %d\n\n", n, n)
				if slices.Contains(dropsAfter, n) {
					w.CloseWithError(io.ErrUnexpectedEOF)
					return
				}
			}
			<-r.Context().Done()
			w.CloseWithError(r.Context().Err())
		}()
		return &http.Response{StatusCode: 200, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: body, Request: r}, nil
	})
}

func TestALiveFeedLosesNoEventThatItGetsWithoutStitch(t *testing.T) {
	for name, follow := range map[string]peers.Follower{"go-sse": peers.GoSSE, "r3labs": peers.R3labs} {
		t.Run(name, func(t *testing.T) {
			read := func(wrap func(*http.Client) *http.Client) (got []int) {
				synctest.Test(t, func(t *testing.T) {
					ctx, cancel := context.WithTimeout(t.Context(), 2*lastTick*tick)
					defer cancel()
					req, _ := http.NewRequestWithContext(ctx, "GET", "http://feed.invalid/", nil)
					follow(wrap(&http.Client{Transport: liveFeed()}), req, func(data string) {
						n, _ := strconv.Atoi(data)
						got = append(got, n)
					})
				})
				return got
			}
			without := read(func(c *http.Client) *http.Client { return c })
			require.Contains(t, without, lastTick)
			require.Less(t, len(without), lastTick, "the drops cost it nothing")

			with := read(func(c *http.Client) *http.Client { return transport.Wrap(c, transport.Policy{}) })
			assert.Subset(t, with, without)
			assert.IsIncreasing(t, with)
		})
	}
}
