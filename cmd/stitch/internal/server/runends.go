package server

import (
	"context"
	"log/slog"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stitch/stitch/cmd/stitch/internal/webhook"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/relay"
)

// runEnds counts the end of each of a relay's runs, and tells the application of it.
type runEnds struct {
	server *server
	bytes  prometheus.Counter

	hook              *webhook.Hook // nil without --on-end
	ownersAreUsers    bool          // and not credentials
	notices, failures prometheus.Counter
}

func newRunEnds(s *server, c *RelayConfig) *runEnds {
	s.metrics.expectEnds(endComplete, endPartial, "stopped", "abandoned", "shutdown", "store_lost", "owner_limit")
	add := s.metrics.add
	e := &runEnds{server: s, bytes: add.NewCounter(counter("stream_bytes_total", "Bytes stored for the streams that have ended."))}
	if c.OnEnd != nil {
		e.hook = webhook.New(c.OnEnd, upstreamTransport())
		e.ownersAreUsers = c.AuthURL != nil
		e.notices = add.NewCounter(counter("webhook_calls_total", "Ends that --on-end was to be told of."))
		e.failures = add.NewCounter(counter("webhook_failures_total", "Ends that --on-end did not take."))
	}
	return e
}

// ended is the relay's OnEnd. It waits for the application, so that the run keeps
// its name until the answer is saved. No reader waits for it.
func (e *runEnds) ended(ctx context.Context, result relay.Result) {
	e.bytes.Add(float64(result.Bytes))
	e.server.metrics.streamEnded(result.Outcome(), result.Events, result.Duration)
	if e.hook == nil {
		return
	}
	notice := webhook.NoticeOf(ctx, result)
	notice.Path, _ = ctx.Value(pathKey{}).(string)
	if e.ownersAreUsers {
		notice.User = result.Owner
	}
	e.notices.Inc()
	if err := e.hook.Send(ctx, notice); err != nil {
		e.failures.Inc()
		e.server.Log.LogAttrs(ctx, slog.LevelWarn, "--on-end was not told of an end", slog.String("stream", notice.Run), slog.Any("cause", err))
	}
}

type pathKey struct{}

// withPath leaves a request's path in its context, for the notice of its end.
func withPath(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), pathKey{}, request.LogPath(r))))
	})
}
