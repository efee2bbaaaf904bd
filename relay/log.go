package relay

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"

	"github.com/stitch/stitch/internal/request"
)

// A logger writes to Options.Logger, which may be nil.
type logger struct {
	to      *slog.Logger
	runs    bool // Options.LogRuns
	headers []string
}

func newLogger(o *Options) logger {
	return logger{to: o.Logger, runs: o.LogRuns && o.Logger != nil, headers: slices.Clone(o.LogHeaders)}
}

// describe returns what the log may say of a request.
func (l logger) describe(r *http.Request) []slog.Attr {
	if !l.runs || r == nil {
		return nil
	}
	return request.LogAttrs(r, l.headers)
}

func (l logger) warn(ctx context.Context, msg string, cause error, attrs ...slog.Attr) {
	if l.to != nil {
		l.to.LogAttrs(ctx, slog.LevelWarn, msg, withLogID(ctx, append(attrs, slog.Any("cause", cause))...)...)
	}
}

// debug writes a line of a run's story. It is about the request r, unless that is nil.
func (l logger) debug(ctx context.Context, msg string, r *http.Request, attrs ...slog.Attr) {
	if l.runs && l.to.Enabled(ctx, slog.LevelDebug) {
		l.to.LogAttrs(ctx, slog.LevelDebug, msg, withLogID(ctx, append(l.describe(r), attrs...)...)...)
	}
}

// ended writes a run's last line.
func (l logger) ended(r *run, result Result, protocol string) {
	if !l.runs {
		if !result.Complete && r.producer != nil {
			l.warn(r.ctx, "relay: stream left partial", result.Err)
		}
		return
	}
	outcome := result.Outcome()
	attrs := slices.Concat(withLogID(r.ctx), []slog.Attr{slog.String("end", outcome)}, r.job.described, []slog.Attr{
		slog.Int64("events", result.Events),
		slog.Int64("bytes", result.Bytes),
		slog.String("protocol", protocol),
		slog.Int("reconnects", r.upstreamSummary().Reconnects),
		slog.Int64("resumes", r.resumes()),
		slog.Int64("duration_ms", result.Duration.Milliseconds()),
	})
	if result.Err != nil {
		attrs = append(attrs, slog.Any("cause", result.Err))
	}
	level := slog.LevelWarn
	if outcome == outcomeComplete || outcome == outcomeStopped {
		level = slog.LevelInfo
	}
	l.to.LogAttrs(r.ctx, level, "stream ended", attrs...)
}

// panicked must be called from the deferred function that recovered, to get the panic's stack.
func (l logger) panicked(ctx context.Context, msg string, value any) {
	attrs := withLogID(ctx, slog.String("panic", fmt.Sprint(value)), slog.String("stack", string(debug.Stack())))
	cmp.Or(l.to, slog.Default()).LogAttrs(ctx, slog.LevelError, msg, attrs...)
}

func withLogID(ctx context.Context, attrs ...slog.Attr) []slog.Attr {
	if id := LogID(ctx); id != "" {
		return append(attrs, slog.String("stream", id))
	}
	return attrs
}
