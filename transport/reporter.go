package transport

import (
	"errors"
	"io"
	"log/slog"
	"sync"
	"time"
)

// A reporter keeps a stream's statistics, and tells the hooks and the log. It is
// safe for concurrent use, since Close may end the stream during a Read.
type reporter struct {
	call *call

	mu sync.Mutex
	// These follow what Read has handed over, which can be less than has been accepted.
	cursor   []byte
	counts   counts
	complete bool

	reconnects int
	downtime   time.Duration
	downSince  time.Time // zero while connected
	ended      bool      // set once OnEnd has been called
}

// delivered notes that the caller has had all that p has accepted.
func (r *reporter) delivered(p *progress) {
	r.mu.Lock()
	r.cursor = copyInto(r.cursor, p.cursor.value)
	r.counts = p.counts
	r.complete = p.complete()
	r.mu.Unlock()
}

func (r *reporter) disconnected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.downSince = time.Now()
}

func (r *reporter) reconnected() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reconnects++
	r.downtime += time.Since(r.downSince)
	r.downSince = time.Time{}
}

func (r *reporter) attempt(a Attempt) {
	c := r.call
	a.Cause = redact(a.Cause, c.req)
	r.log(slog.LevelInfo, "stitch: reconnecting",
		slog.Int("attempt", a.Number), slog.Duration("wait", a.Wait), slog.String("cause", a.Cause.Error()))
	if c.policy.OnAttempt != nil {
		c.policy.OnAttempt(c.req.Context(), a)
	}
}

// end reports a stream that has ended with err. Only the first call counts.
func (r *reporter) end(err error) {
	s, first := r.closeBooks(err)
	if !first {
		return
	}
	r.logEnd(s)
	if c := r.call; c.policy.OnEnd != nil {
		c.policy.OnEnd(c.req.Context(), s)
	}
}

func (r *reporter) closeBooks(err error) (s Summary, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return s, false
	}
	r.ended = true
	s = Summary{
		Events: r.counts.events, Replayed: r.counts.duplicates,
		Reconnects: r.reconnects, Downtime: r.downtime, Cursor: string(r.cursor), Err: err,
	}
	if !r.downSince.IsZero() {
		s.Downtime += time.Since(r.downSince)
	}
	// SDKs close the body as soon as they have seen the last event.
	if errors.Is(err, io.EOF) || (r.complete && !isPartial(err)) {
		s.Err = nil
	}
	return s, true
}

func (r *reporter) logEnd(s Summary) {
	if r.call.policy.Logger == nil {
		return
	}
	level := slog.LevelDebug
	if isPartial(s.Err) {
		level = slog.LevelWarn
	}
	attrs := []slog.Attr{
		slog.Int64("events", s.Events), slog.Int64("replayed", s.Replayed),
		slog.Int("reconnects", s.Reconnects), slog.Duration("downtime", s.Downtime),
	}
	if s.Err != nil {
		attrs = append(attrs, slog.String("error", redact(s.Err, r.call.req).Error()))
	}
	r.log(level, "stitch: stream ended", attrs...)
}

func warnOfCompression(c call) {
	r := reporter{call: &c}
	r.log(slog.LevelWarn, "stitch: this stream is compressed and will not resume; leave Accept-Encoding to net/http")
}

// log names the stream by its host alone: a path or a cursor can be a credential.
func (r *reporter) log(level slog.Level, msg string, attrs ...slog.Attr) {
	c := r.call
	if c.policy.Logger == nil {
		return
	}
	attrs = append(attrs, slog.String("host", c.req.URL.Host))
	if c.rules.Name != "" {
		attrs = append(attrs, slog.String("protocol", c.rules.Name))
	}
	c.policy.Logger.LogAttrs(c.req.Context(), level, msg, attrs...)
}

func isPartial(err error) bool { return errors.As(err, new(*Error)) }
