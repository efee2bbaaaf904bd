package relay

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/decode"
	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// Upstream returns the transport for a handler that forwards its request to another
// server, such as an [net/http/httputil.ReverseProxy] behind a relay. It sends requests
// through base, which may be nil, under the policy that edit makes, which may be nil too.
//
// It resumes the upstream's stream as package transport does, but never asks in a way
// that could run the work twice: see [transport.Policy.NoRerun], which it sets. Nor may
// net/http repeat a GET that breaks before its answer. It also does what a handler cannot:
//
//   - After a stop, the request stays open for [Options.StopGrace].
//   - A stop cancels a background response of OpenAI's, which would go on without its request.
//   - In a body that only its connection's close ends, half a line is a break.
//   - [Result.Err] says why the upstream's stream broke.
func Upstream(base *http.Transport, edit func(*transport.Policy)) http.RoundTripper {
	policy := transport.Policy{Rules: transport.Rules{Close: transport.CloseEnd}}
	if edit != nil {
		edit(&policy)
	}
	policy.NoRerun = true
	policy.OnEnd = reportingToRun(policy.OnEnd)
	if !policy.HoldUntilContent && !completion.DescribesAPI(&policy.Rules) {
		policy.Protocols = slices.Concat([]transport.Protocol{leftToRelay(policy)}, policy.Protocols)
	}
	if base == nil {
		base = &http.Transport{Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, IdleConnTimeout: 90 * time.Second}
	}
	once := pool.New(base, mayStartStream)
	return newStopping(transport.New(charging{once}, policy), once)
}

// leftToRelay claims the event streams that the policy could only judge, and that the relay
// judges by the same API's rules. Reading each event's JSON once more would cost half as much again.
func leftToRelay(policy transport.Policy) transport.Protocol {
	own := completion.NewCatalog(completion.Config{Protocols: policy.Protocols, NoBuiltins: policy.NoBuiltinProtocols})
	return func(r *http.Request) *transport.Rules {
		run := runOf(r.Context())
		if run == nil || run.job.unowned || r.Method != http.MethodPost || !request.IsForwarded(r) {
			return nil
		}
		rules, known := own.Offer(r).Hinted()
		if !known || rules.Name == "" || rules.MediaType != "" || rules.Resume != nil || rules.Resend || rules.Heartbeat != nil {
			return nil
		}
		if relays, _ := run.catalog.Offer(run.job.request).Hinted(); relays.Name != rules.Name {
			return nil
		}
		// The relay judges a body that has an event stream's label, and events in it.
		var labelled bool
		return &transport.Rules{
			Name:  rules.Name,
			Close: transport.CloseEnd,
			RecognizeHeader: func(h http.Header) bool {
				labelled = sse.IsStream(http.StatusOK, h)
				return false
			},
			Recognize: func(transport.Event) bool { return labelled },
		}
	}
}

func reportingToRun(next func(context.Context, transport.Summary)) func(context.Context, transport.Summary) {
	return func(ctx context.Context, s transport.Summary) {
		if run := runOf(ctx); run != nil {
			run.upstream.Store(&s)
		}
		if next != nil {
			next(ctx, s)
		}
	}
}

// mayStartStream picks among the requests with no body, which are those that net/http would repeat.
func mayStartStream(r *http.Request) bool {
	run := runOf(r.Context())
	accept := strings.Join(r.Header.Values("Accept"), ",")
	return r.Body == nil && (accept == "" || strings.Contains(accept, "*") || sse.Accepts(r.Header) || (run != nil && run.job.forStream))
}

// charging counts what the transport above it holds back as part of the run's unfinished event.
type charging struct{ next http.RoundTripper }

func (c charging) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := c.next.RoundTrip(r)
	// It is the decoded bytes that are held.
	if run := runOf(r.Context()); err == nil && run != nil && sse.IsStream(resp.StatusCode, resp.Header) && decode.Response(resp) {
		resp.Body = &chargedBody{ReadCloser: resp.Body, run: run}
	}
	return resp, err
}

type chargedBody struct {
	io.ReadCloser
	run *run
}

func (b *chargedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if full := b.run.unfinished.Add(int64(n)); full != nil {
		b.run.fail(storeCause(full))
		return 0, full
	}
	return n, err
}
