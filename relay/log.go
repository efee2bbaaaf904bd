package relay

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// A logger writes to Options.Logger, which may be nil.
type logger struct{ to *slog.Logger }

func (l logger) warn(ctx context.Context, msg string, cause error) {
	if l.to != nil {
		l.to.LogAttrs(ctx, slog.LevelWarn, msg, withLogID(ctx, slog.String("cause", cause.Error()))...)
	}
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
