package main

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/transport"
)

const proxyHelp = `Usage: stitch proxy --to URL [flags]

Serves a reverse proxy whose event streams resume. Point a program's base URL
at it. A stream that stays partial breaks the program's connection, so that it
never looks complete. Other requests pass through.

Example:
  stitch proxy --to https://api.openai.com
  OPENAI_BASE_URL=http://127.0.0.1:8484/v1 python app.py
`

// briefDrain is the default without --admin, where someone is waiting at a terminal.
const briefDrain = 2 * time.Second

func proxy(ctx context.Context, args []string, c *console) error {
	flags := pflag.NewFlagSet("proxy", pflag.ContinueOnError)
	policy := newPolicy()
	s := newServer(flags, "127.0.0.1:8484", c)
	flags.Func("drain", "the `time` that open responses get to finish at a stop (default 2s, or 1m with --admin)", setDuration(&s.drain))
	addPaceFlags(flags, policy)
	addRuleFlags(flags, policy)
	flags.BoolVar(&policy.Relayed, "relayed", false, "the upstream is a relay: fetch a POST's answer if its connection fails before the headers")
	flags.BoolVar(&policy.StopOnCancel, "stop-on-cancel", false, "stop a relay's run when its client leaves before the end")
	if err := s.parse(flags, args, proxyHelp); err != nil {
		return err
	}
	if s.admin == "" && !flags.Changed("drain") {
		s.drain = briefDrain
	}

	forward := forwarder{
		server: s,
		mayStream: func(r *http.Request) bool {
			// A relay may store an answer of any type.
			return policy.Relayed || sse.MayAccept(r.Header) || policy.RulesFor(r) != &policy.Rules
		},
		logID: func(ctx context.Context) string { return exchangeOf(ctx).id },
	}
	s.metrics.expectEnds(endComplete, endPartial, endLeft)
	policy.OnAttempt = forward.attempt
	policy.OnConnect = forward.connected
	policy.OnEnd = func(ctx context.Context, summary transport.Summary) { reportProxyEnd(ctx, s, summary) }
	var via http.RoundTripper = transport.New(pool.New(upstreamTransport(), nil), *policy)
	if policy.StopOnCancel {
		via = stopping{via}
	}
	handler := fullDuplex(withExchange(forward.handler(via)))

	err := s.serve(ctx, handler, func(context.Context) error { return nil })
	if errors.Is(err, errReadersCut) {
		// A feed never finishes, so this is how a proxy ordinarily stops.
		c.say(err.Error())
		return nil
	}
	return err
}

// stopping settles who stops a run under --stop-on-cancel, since the proxy cannot tell
// a client that has left from one whose connection has dropped.
type stopping struct{ next http.RoundTripper }

func (s stopping) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get(wire.StreamHeader) != "" || r.URL.Query().Has(wire.StreamParam) {
		// A client that names its run speaks to the relay itself. It may be back, and sends its own stop.
		ctx := transport.WithPolicy(r.Context(), func(p *transport.Policy) { p.StopOnCancel = false })
		return s.next.RoundTrip(r.WithContext(ctx))
	}
	resp, err := s.next.RoundTrip(r)
	if err == nil {
		wire.Unmark(resp.Header) // a client that followed them would find its run stopped
	}
	return resp, err
}

func reportProxyEnd(ctx context.Context, s *server, summary transport.Summary) {
	exchange := exchangeOf(ctx)
	took := time.Since(exchange.began)
	attrs := []slog.Attr{
		slog.Int64("events", summary.Events),
		slog.String("protocol", summary.Protocol),
		slog.Int("reconnects", summary.Reconnects),
		milliseconds("duration_ms", took),
	}
	end, level := endComplete, slog.LevelInfo
	if partial, ok := errors.AsType[*transport.Error](summary.Err); ok {
		end, level = endPartial, slog.LevelWarn
		attrs = append(attrs, slog.Any("cause", partial.Err))
	} else if summary.Err != nil {
		end = endLeft
	}
	s.metrics.streamEnded(end, summary.Events, took)
	s.endLog.LogAttrs(ctx, level, "stream ended", append([]slog.Attr{slog.String("stream", exchange.id), slog.String("end", end)}, attrs...)...)
}

// An exchange is one request to the proxy, as its log lines need it.
type exchange struct {
	id    string
	began time.Time
}

type exchangeKey struct{}

func withExchange(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var id [6]byte
		rand.Read(id[:])
		ctx := context.WithValue(r.Context(), exchangeKey{}, exchange{id: hex.EncodeToString(id[:]), began: time.Now()})
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

func exchangeOf(ctx context.Context) exchange { return ctx.Value(exchangeKey{}).(exchange) }
