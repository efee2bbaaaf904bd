package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/stitch/stitch/internal/testsupport/exchange"
	"github.com/stitch/stitch/relay"
)

// TestTheRelayAnswersAsTheExchangesSay plays the client's side of each exchange that has a handler.
func TestTheRelayAnswersAsTheExchangesSay(t *testing.T) {
	for _, x := range exchange.All(t) {
		if x.Handler != nil {
			t.Run(x.Name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { playClient(t, x) }) })
		}
	}
}

func playClient(t *testing.T, x exchange.Exchange) {
	script, mayAnswer, ids := x.Handler, make(chan struct{}), make(chan string, 1)
	o := options(nil)
	o.Bare = func(*http.Request) bool { return script.Bare }
	o.Answers = func(*http.Request) bool { return true }
	s := serveOnPipes(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ids <- relay.StreamID(r.Context())
		select {
		case <-mayAnswer:
			playHandler(w, r, script)
		case <-r.Context().Done():
		}
	}), o)
	if script.HeadersAfter == nil {
		close(mayAnswer)
	}

	var stream string
	for i, step := range x.Steps {
		location := "?q=1&stitch_stream=" + stream
		if script.StoppedBefore != nil && *script.StoppedBefore == i {
			require.Equal(t, 204, s.do("DELETE", location, "").StatusCode)
			synctest.Wait()
		}
		switch {
		case i == 0 && x.Client.Relayed:
			checkStep(t, s, step, s.request("POST", "?q=1", "prompt", "Stitch-Stream", chosen), ids, &stream)
		case i == 0:
			checkStep(t, s, step, s.request("POST", "?q=1", "prompt"), ids, &stream)
		case step.Request.After != nil:
			location += fmt.Sprint("&stitch_after=", *step.Request.After)
			fallthrough
		default:
			checkStep(t, s, step, s.request(step.Request.Method, location, ""), nil, &stream)
		}
		if script.HeadersAfter != nil && *script.HeadersAfter == i {
			close(mayAnswer)
		}
		synctest.Wait()
	}
	assert.Zero(t, s.relay.Stats().Running)
}

func playHandler(w http.ResponseWriter, r *http.Request, script *exchange.Handler) {
	w.Header().Set("Content-Type", cmp.Or(script.Type, "text/event-stream"))
	if script.Length > 0 {
		w.Header().Set("Content-Length", fmt.Sprint(script.Length))
	}
	w.WriteHeader(cmp.Or(script.Status, 200))
	io.WriteString(w, script.Writes)
	switch script.Then {
	case "abort":
		panic(http.ErrAbortHandler)
	case "wait":
		<-r.Context().Done()
	}
}

// checkStep sends a step's request. The first learns the stream's id from the handler.
func checkStep(t *testing.T, s *site, step exchange.Step, req *http.Request, ids <-chan string, stream *string) {
	ctx, hangUp := context.WithTimeout(req.Context(), 15*time.Second)
	defer hangUp()
	resp, err := s.client.Do(req.WithContext(ctx))
	if ids != nil {
		*stream = <-ids
	}
	want := step.Answer
	if want.Status == 0 || step.Gateway {
		return // whatever the relay said has not reached the client
	}
	require.NoError(t, err)
	defer resp.Body.Close()

	assert.Equal(t, want.Status, resp.StatusCode)
	// The run's mark is random.
	if location := resp.Header.Get("Content-Location"); location != "" {
		resp.Header.Set("Content-Location", strings.TrimSuffix(location, "&stitch_run="+resp.Header.Get("Stitch-Run")))
	}
	for name, value := range want.Header {
		assert.Equal(t, exchange.Fill(value, *stream), resp.Header.Get(name), name)
	}
	for name := range resp.Header {
		if strings.HasPrefix(name, "Stitch-") {
			assert.Contains(t, resp.Header.Get("Access-Control-Expose-Headers"), name)
			assert.True(t, want.Header[name] != "" || name == "Stitch-Run" || name == "Stitch-Length", "the exchange lacks %s", name)
		}
	}
	if want.Status != 200 {
		return
	}
	body := exchange.Fill(want.Body, *stream)
	var got []byte
	if step.Cut || want.End == "break" || want.End == "silence" {
		got, err = io.ReadAll(io.LimitReader(resp.Body, int64(len(body))))
	} else {
		got, err = io.ReadAll(resp.Body)
	}
	assert.NoError(t, err)
	assert.Equal(t, body, string(got))
}
