package server

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/pool"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/transport"
)

// Proxy serves a reverse proxy whose streams resume, until ctx ends or SIGTERM comes.
func Proxy(ctx context.Context, c Config, policy transport.Policy) error {
	s := newServer(c)
	forward := forwarder{server: s, logID: func(ctx context.Context) string { return exchangeOf(ctx).id }}
	s.metrics.expectEnds(endComplete, endPartial, endFailed, endLeft)
	policy.OnAttempt = forward.attempt
	policy.OnConnect = forward.connected
	policy.OnEnd = func(ctx context.Context, summary transport.Summary) { reportProxyEnd(ctx, s, summary) }
	var via http.RoundTripper = keepingPrompts{transport.New(pool.New(upstreamTransport(), isRepeatedOnceKept), policy)}
	if policy.StopOnCancel {
		via = stopping{via}
	}
	handler := fullDuplex(withExchange(forward.handler(via)))

	err := s.serve(ctx, handler, func(context.Context) error { return nil })
	if errors.Is(err, errReadersCut) {
		// A feed never finishes, so this is how a proxy ordinarily stops.
		s.Messages.Print(err)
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
	} else if summary.Failure != "" {
		end, level = endFailed, slog.LevelWarn
		attrs = append(attrs, slog.String("cause", summary.Failure))
	} else if summary.Err != nil {
		end = endLeft
	}
	s.metrics.streamEnded(end, summary.Events, took)
	s.EndLog.LogAttrs(ctx, level, "stream ended", append([]slog.Attr{slog.String("stream", exchange.id), slog.String("end", end)}, attrs...)...)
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
