package main

import (
	"context"
	"log/slog"
)

// The ways in which a stream ends, as logs and metrics name them.
const (
	endComplete  = "complete"
	endPartial   = "partial"
	endLeft      = "client_left"
	endStopped   = "stopped"
	endAbandoned = "abandoned"
	endShutdown  = "shutdown"
	endStoreLost = "store_lost"
)

// newLogger returns a server's log. As text, its entries are messages like any
// other, which have no time.
func newLogger(c *console) *slog.Logger {
	if c.asJSON {
		return slog.New(slog.NewJSONHandler(c.err, nil))
	}
	return slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

// logEnd writes the line for a stream's end. As text, only an end that is a fault gets one.
func (s *server) logEnd(ctx context.Context, id, end string, attrs ...slog.Attr) {
	level := slog.LevelWarn
	if end == endComplete || end == endLeft || end == endStopped {
		if !s.console.asJSON {
			return
		}
		level = slog.LevelInfo
	}
	attrs = append([]slog.Attr{slog.String("stream", id), slog.String("end", end)}, attrs...)
	s.log.LogAttrs(ctx, level, "stream ended", attrs...)
}
