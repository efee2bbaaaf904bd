package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
	"github.com/stitch/stitch/transport"
)

// relayEnds counts and logs each run's end. The relay knows how a run ended, and
// the transport why its upstream broke, so one line has both.
type relayEnds struct {
	server *server
	flags  *pflag.FlagSet
	bytes  prometheus.Counter
}

func newRelayEnds(s *server, flags *pflag.FlagSet) *relayEnds {
	s.metrics.expectEnds(endComplete, endPartial, endStopped, endAbandoned, endShutdown, endStoreLost)
	bytes := s.metrics.add.NewCounter(counter("stream_bytes_total", "Bytes stored for the streams that have ended."))
	return &relayEnds{server: s, flags: flags, bytes: bytes}
}

type summaryKey struct{}

// watch gives each request a place for its upstream's summary.
func (e *relayEnds) watch(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), summaryKey{}, new(transport.Summary))))
	})
}

func summaryOf(ctx context.Context) *transport.Summary {
	return ctx.Value(summaryKey{}).(*transport.Summary)
}

// upstreamEnded is called by the run's handler, and so before runEnded.
func (e *relayEnds) upstreamEnded(ctx context.Context, summary transport.Summary) {
	*summaryOf(ctx) = summary
}

func (e *relayEnds) runEnded(ctx context.Context, result relay.Result) {
	upstream := summaryOf(ctx)
	end := endOf(result)
	attrs := []slog.Attr{
		slog.Int64("events", result.Events),
		slog.Int64("bytes", result.Bytes),
		slog.String("protocol", upstream.Protocol),
		slog.Int("reconnects", upstream.Reconnects),
		milliseconds("duration_ms", result.Duration),
	}
	if result.Err != nil {
		attrs = append(attrs, slog.String("cause", e.cause(result.Err, upstream.Err)))
	}
	e.bytes.Add(float64(result.Bytes))
	e.server.metrics.streamEnded(end, result.Events, result.Duration)
	e.server.logEnd(ctx, relay.LogID(ctx), end, attrs...)
}

// cause prefers the upstream's error, of which the relay sees only that its handler aborted.
func (e *relayEnds) cause(runErr, upstreamErr error) string {
	const broke = "the upstream's stream is partial: "
	partial, isPartial := errors.AsType[*transport.Error](upstreamErr)
	switch {
	case isPartial:
		return broke + explain(partial.Err, e.flags)
	case errors.Is(upstreamErr, errNoCursor):
		return broke + errNoCursor.Error()
	case errors.Is(runErr, relay.ErrTooLarge):
		return "it is larger than --max-stream-size"
	}
	return runErr.Error()
}

func endOf(result relay.Result) string {
	switch {
	case errors.Is(result.Err, relay.ErrStopped):
		return endStopped
	case result.Complete:
		return endComplete
	case errors.Is(result.Err, relay.ErrAbandoned):
		return endAbandoned
	case errors.Is(result.Err, relay.ErrShutdown):
		return endShutdown
	case errors.Is(result.Err, relay.ErrStoreLost):
		return endStoreLost
	}
	return endPartial
}

// withoutEnds leaves out the relay's own line for a partial stream, so that an end has one line.
type withoutEnds struct{ slog.Handler }

func (h withoutEnds) Handle(ctx context.Context, r slog.Record) error {
	if r.Message == "relay: stream left partial" {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}
