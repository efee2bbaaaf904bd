package relay

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/request"
)

// A logger writes to Options.Logger, which may be nil.
type logger struct {
	to      *slog.Logger
	runs    bool // Options.LogRuns
	owners  bool // Options.LogOwner
	headers []string
}

func newLogger(o *Options) logger {
	return logger{to: o.Logger, runs: o.LogRuns && o.Logger != nil, owners: o.LogOwner, headers: slices.Clone(o.LogHeaders)}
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

// ended writes a run's last line. The attributes say what else is known of it.
func (l logger) ended(ctx context.Context, result Result, request []slog.Attr, more ...slog.Attr) {
	outcome := result.Outcome()
	if !l.runs {
		switch {
		case !result.Complete:
			l.warn(ctx, "relay: stream left partial", result.Err)
		case outcome == outcomeFailed:
			l.warn(ctx, "relay: stream failed", result.Err)
		}
		return
	}
	attrs := slices.Concat(
		withLogID(ctx), []slog.Attr{slog.String("end", outcome)}, request,
		[]slog.Attr{slog.Int64("events", result.Events), slog.Int64("bytes", result.Bytes)}, more,
	)
	if result.Err != nil {
		attrs = append(attrs, slog.Any("cause", result.Err))
	}
	level := slog.LevelWarn
	if result.Err == nil || outcome == outcomeStopped {
		level = slog.LevelInfo
	}
	l.to.LogAttrs(ctx, level, "stream ended", attrs...)
}

// answeredError writes the only line about a request that the handler has turned down.
func (l logger) answeredError(ctx context.Context, status int, r *http.Request, owner string) {
	if l.to == nil {
		return
	}
	attrs := append(l.describe(r), slog.Int("status", status))
	if l.owners && owner != "" && !isCredential(owner) {
		attrs = append(attrs, slog.String("owner", owner))
	}
	l.to.LogAttrs(ctx, slog.LevelWarn, "relay: the handler answered with an error", withLogID(ctx, attrs...)...)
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

// unowned counts the streams that were not relayed for lack of an owner.
type unowned struct {
	count    atomic.Int64
	loggedAt atomic.Pointer[time.Time]
}

// note warns once a minute at most, even with no Logger: a mistyped cookie would show in no other way.
func (u *unowned) note(ctx context.Context, log logger) {
	count, last, now := u.count.Add(1), u.loggedAt.Load(), time.Now()
	if (last != nil && now.Sub(*last) < time.Minute) || !u.loggedAt.CompareAndSwap(last, &now) {
		return
	}
	cmp.Or(log.to, slog.Default()).LogAttrs(ctx, slog.LevelWarn, "relay: a stream was not relayed, since its request has no owner", withLogID(ctx,
		slog.Int64("count", count),
		slog.String("check", "the name of the owner's cookie or header, and that the login or auth route names a user; "+
			"to relay streams with no owner, set Options.Anonymous or --anonymous"),
	)...)
}
