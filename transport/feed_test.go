package transport_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

func TestFeed(t *testing.T) {
	feed := transport.Feed()
	page := clean("<html>").with("Content-Type", "text/html")
	after := func(conns ...conn) []conn { return slices.Concat([]conn{clean(ev(1))}, conns, []conn{clean(ev(2))}) }
	times := func(n int, c conn) []conn { return slices.Repeat([]conn{c}, n) }
	claiming := func(rules transport.Rules) transport.Policy {
		p := transport.Feed()
		p.Protocols = []transport.Protocol{func(*http.Request) *transport.Rules { return &rules }}
		return p
	}
	failing := func(n int) transport.Policy {
		p := transport.Feed()
		p.Prepare = func(*http.Request) error {
			if n--; n >= 0 {
				return errors.New("no token")
			}
			return nil
		}
		return p
	}
	run(t, map[string]scenario{
		"closes are no end":     {policy: feed, conns: after(times(12, clean(""))...), want: ev(1, 2)},
		"a long outage":         {policy: feed, conns: after(times(20, status(503))...), want: ev(1, 2)},
		"stray answers":         {policy: feed, conns: after(status(404), status(403), page, clean(""), status(400), status(404), status(404)), want: ev(1, 2)},
		"not in a row":          {policy: feed, conns: after(slices.Repeat([]conn{status(404), status(502)}, 5)...), want: ev(1, 2)},
		"404 is believed":       {policy: feed, conns: after(times(4, status(404))...), want: ev(1), err: transport.ErrExpired},
		"403 is believed":       {policy: feed, conns: after(times(4, status(403))...), want: ev(1), err: transport.ErrRejected},
		"410 at once":           {policy: feed, conns: after(status(410)), want: ev(1), err: transport.ErrExpired},
		"204 at once":           {policy: feed, conns: after(status(204)), want: ev(1)},
		"Prepare fails a while": {policy: failing(3), conns: after(), want: ev(1, 2)},
		"Prepare is believed":   {policy: failing(4), conns: after(), want: ev(1), err: transport.ErrRejected},
		"a close with no id":    {policy: feed, conns: []conn{clean("data: a\n\n")}, want: "data: a\n\n", err: transport.ErrNotResumable},

		"down at the start":    {policy: failing(1), conns: append([]conn{status(503), status(404), status(403)}, after()...), want: ev(1, 2)},
		"a page at the start":  {policy: feed, header: []string{"Accept", "text/event-stream"}, conns: []conn{page, clean(ev(1))}, want: ev(1)},
		"a page may be wanted": {policy: feed, conns: []conn{page}, want: "<html>", cursors: []string{""}},
		"404 at the start":     {policy: feed, conns: times(9, status(404)), cursors: []string{"", "", "", ""}},
		"410 at the start":     {policy: feed, conns: times(9, status(410)), cursors: []string{""}},

		"a protocol's rules": {policy: claiming(transport.Rules{}), conns: append([]conn{status(503)}, after(clean(""), clean(""))...), want: ev(1, 2)},
		"which may end":      {policy: claiming(transport.Rules{Close: transport.CloseEnd}), conns: after(), want: ev(1)},
	})
}

func TestAFirstRequestThatIsNeverAnswered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := transport.Policy{IdleTimeout: time.Minute, Delay: -1, Rules: transport.Rules{RetryConnect: true, Close: transport.CloseEnd}}
		client, times := virtual(policy, func(n int, r *http.Request) (*http.Response, error) {
			if n < 2 {
				<-r.Context().Done()
				return nil, r.Context().Err()
			}
			return streamOf(r, func(_ context.Context, w io.Writer) error {
				for id := range 3 { // longer than the wait for its headers could have been
					time.Sleep(50 * time.Second)
					io.WriteString(w, ev(id))
				}
				return nil
			}), nil
		})
		got, err := readAll(t, client, request(t, "GET", nowhere, "", "Accept", "text/event-stream"))
		require.NoError(t, err)
		assert.Equal(t, ev(0, 1, 2), got)
		require.Len(t, *times, 3)
		assert.Equal(t, time.Minute, (*times)[1].Sub((*times)[0]))
	})
}

func TestRetryablehttpBelowRetriesOnlyTheFirstRequest(t *testing.T) {
	for name, wrap := range map[string]func(*retryablehttp.Client, transport.Policy) *http.Client{
		"Wrap": func(c *retryablehttp.Client, p transport.Policy) *http.Client {
			return transport.Wrap(c.StandardClient(), p)
		},
		"New": func(c *retryablehttp.Client, p transport.Policy) *http.Client {
			return &http.Client{Transport: transport.New(&retryablehttp.RoundTripper{Client: c}, p)}
		},
		"twice": func(c *retryablehttp.Client, p transport.Policy) *http.Client {
			return transport.Wrap(transport.Wrap(c.StandardClient(), p), p)
		},
	} {
		server := start(t, ssetest.Script{Events: ssetest.Numbered(3), Plan: func(n int, _ *http.Request) ssetest.Fault {
			if n == 1 {
				return ssetest.Fault{Cut: ssetest.Destroy, At: 30}
			}
			return ssetest.Fault{Status: 503 - 74*(n%2)} // 503 and 429 in turn
		}})
		var hooked atomic.Int32
		retrying := retryablehttp.NewClient()
		retrying.HTTPClient, retrying.Logger, retrying.RetryWaitMax = server.Client(), nil, time.Millisecond
		retrying.RequestLogHook = func(retryablehttp.Logger, *http.Request, int) { hooked.Add(1) }
		var statuses []int
		policy := transport.Policy{Rules: transport.Rules{Name: "mine"}, OnAttempt: func(_ context.Context, a transport.Attempt) {
			assert.Equal(t, "mine", a.Protocol)
			statuses = append(statuses, a.Status)
		}}

		_, err := readAll(t, wrap(retrying, quick(policy)), request(t, "GET", server.URL, ""))
		assert.Equal(t, 429, partial(t, err, transport.ErrExhausted).Response.StatusCode, name)
		assert.Len(t, server.Requests(), 2+8, name)
		assert.EqualValues(t, 2+8, hooked.Load(), name)
		assert.Equal(t, []int{0, 503, 429, 503, 429, 503, 429, 503}, statuses, name)
	}
}
