package transport

import (
	"log/slog"
	"time"
)

// Attempt describes a reconnect that is about to be tried.
type Attempt struct {
	// Number counts from 1 in each outage.
	Number int
	// Cause is what ended the connection, or the attempt, before.
	Cause error
	// Wait is the time until the attempt, not counting the limiter.
	Wait time.Duration
	// Cursor is the place that it resumes from.
	Cursor string
}

// Summary describes a stream that has ended.
type Summary struct {
	// Events were delivered; Replayed were dropped as repeats.
	Events, Replayed int64
	// Reconnects counts the connections after the first.
	Reconnects int
	// Downtime is the time spent between connections.
	Downtime time.Duration
	// Cursor is the place reached by the last event delivered.
	Cursor string
	// Err is nil if the stream was complete. Otherwise it is what Read returned,
	// or http.ErrBodyReadAfterClose if the caller closed the body first.
	Err error
}

func (c *call) reportAttempt(a Attempt) {
	a.Cause = redact(a.Cause, c.req)
	c.log(slog.LevelInfo, "stitch: reconnecting",
		slog.Int("attempt", a.Number), slog.Duration("wait", a.Wait), slog.String("cause", a.Cause.Error()))
	if c.policy.OnAttempt != nil {
		c.policy.OnAttempt(c.req.Context(), a)
	}
}

func (c *call) reportEnd(s Summary, partial bool) {
	if c.policy.Logger != nil {
		level := slog.LevelDebug
		if partial {
			level = slog.LevelWarn
		}
		attrs := []slog.Attr{
			slog.Int64("events", s.Events), slog.Int64("replayed", s.Replayed),
			slog.Int("reconnects", s.Reconnects), slog.Duration("downtime", s.Downtime),
		}
		if s.Err != nil {
			attrs = append(attrs, slog.String("error", redact(s.Err, c.req).Error()))
		}
		c.log(level, "stitch: stream ended", attrs...)
	}
	if c.policy.OnEnd != nil {
		c.policy.OnEnd(c.req.Context(), s)
	}
}

func (c *call) logCompressed() {
	c.log(slog.LevelWarn,
		"stitch: this stream is compressed and will not resume; leave Accept-Encoding to net/http")
}

// log names the stream by its host alone: a path or a cursor can be a credential.
func (c *call) log(level slog.Level, msg string, attrs ...slog.Attr) {
	if c.policy.Logger == nil {
		return
	}
	attrs = append(attrs, slog.String("host", c.req.URL.Host))
	if c.rules.Name != "" {
		attrs = append(attrs, slog.String("protocol", c.rules.Name))
	}
	c.policy.Logger.LogAttrs(c.req.Context(), level, msg, attrs...)
}
