package main

import (
	"log/slog"

	"github.com/spf13/pflag"
)

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn}

// newLogger returns a server's log. As text, its entries are messages like any
// other, which have no time. With flags, an error's remedy is put in their terms.
func newLogger(c *console, level slog.Level, flags *pflag.FlagSet) *slog.Logger {
	options := &slog.HandlerOptions{Level: level, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if err, ok := a.Value.Any().(error); ok && flags != nil {
			return slog.String(a.Key, explain(err, flags))
		}
		if a.Key == slog.TimeKey && !c.asJSON {
			return slog.Attr{}
		}
		return a
	}}
	if c.asJSON {
		return slog.New(slog.NewJSONHandler(c.err, options))
	}
	return slog.New(slog.NewTextHandler(c, options))
}
