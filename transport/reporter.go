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
	protocol string
	cursor   []byte
	counts   counts
	complete bool

	outages   outages
	downSince time.Time   // zero while connected
	probe     *probeStart // set while the latest outage is a probe
	confirmed bool        // the server answered that the stream is over
	ended     bool        // set once OnEnd has been called
}

type outages struct {
	reconnects int
	downtime   time.Duration
}

// A probeStart is what to go back to if a probe finds only the end.
type probeStart struct {
	outages   outages
	delivered int64
}

// delivered notes that the caller has had all that p has accepted.
func (r *reporter) delivered(p *progress) {
	r.note(p.rules().Name, p.cursor.value, p.counts, p.complete())
}

// note takes where the caller stands.
func (r *reporter) note(protocol string, cursor []byte, had counts, complete bool) {
	r.mu.Lock()
	r.protocol = protocol
	r.cursor = copyInto(r.cursor, cursor)
	r.counts = had
	r.complete = complete
	r.mu.Unlock()
}

// watched is delivered for a watcher.
func (r *reporter) watched(protocol string, events int64, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.protocol, r.counts.events, r.complete = protocol, events, complete
}

// noteBytes takes n more bytes of an answer by byte, which may be its last.
func (r *reporter) noteBytes(n int, last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts.bytes += int64(n)
	r.complete = r.complete || last
}

func (r *reporter) handedOver() (cursor string, had counts) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return string(r.cursor), r.counts
}

// isComplete reports whether a caller that stops here has had the whole stream.
func (r *reporter) isComplete() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.complete
}

func (r *reporter) protocolName() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.protocol
}

// disconnected starts an outage, for a step that makes attempts.
func (r *reporter) disconnected(why step) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.downSince = time.Now()
	switch why {
	case probe:
		r.probe = &probeStart{r.outages, r.counts.delivered()}
	case confirm:
		r.probe = &probeStart{r.outages, r.counts.delivered() + 1} // the last event had come already
	default:
		r.probe = nil
	}
}

func (r *reporter) reconnected() {
	r.mu.Lock()
	downtime := time.Since(r.downSince)
	r.downSince = time.Time{}
	r.outages.reconnects++
	r.outages.downtime += downtime
	made := Connection{Number: r.outages.reconnects + 1, Downtime: downtime, Probe: r.probe != nil}
	r.mu.Unlock()
	r.connected(made)
}

func (r *reporter) connected(made Connection) {
	if c := r.call; c.policy.OnConnect != nil {
		c.policy.OnConnect(c.req.Context(), made)
	}
}

// confirm notes that the server has answered that the stream is over.
func (r *reporter) confirm() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.confirmed = true
}

func (r *reporter) attempt(a Attempt) {
	c := r.call
	a.Cause = redact(a.Cause, c.req)
	a.Protocol = r.protocolName()
	level := slog.LevelInfo
	msg := "stitch: reconnecting"
	if a.Probe {
		level = slog.LevelDebug
		msg = "stitch: asking whether the stream is over"
	}
	r.log(level, msg,
		slog.Int("attempt", a.Number), slog.Duration("wait", a.Wait), slog.String("cause", a.Cause.Error()))
	if c.policy.OnAttempt != nil {
		c.policy.OnAttempt(c.req.Context(), a)
	}
}

// end reports a stream that has ended with err. Only the first call counts.
func (r *reporter) end(err error) {
	s, first := r.summarize(err)
	if !first {
		return
	}
	r.logEnd(s)
	if c := r.call; c.policy.OnEnd != nil {
		c.policy.OnEnd(c.req.Context(), s)
	}
}

func (r *reporter) summarize(err error) (s Summary, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return s, false
	}
	r.ended = true
	// SDKs close the body as soon as they have seen the last event.
	if errors.Is(err, io.EOF) || (r.complete && !isPartial(err)) {
		err = nil
	}
	outages := r.outages
	switch {
	case err == nil && r.probe != nil && r.counts.delivered() <= r.probe.delivered:
		outages = r.probe.outages
	case !r.downSince.IsZero():
		outages.downtime += time.Since(r.downSince)
	}
	return Summary{
		Protocol: r.protocol, Events: r.counts.events, Replayed: r.counts.duplicates,
		Reconnects: outages.reconnects, Downtime: outages.downtime, Cursor: string(r.cursor),
		Err: err, Presumed: err == nil && !r.complete && !r.confirmed,
	}, true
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

func warnOfCompression(c call, rules *Rules) {
	r := reporter{call: &c, protocol: rules.Name}
	r.log(slog.LevelWarn, "stitch: this stream is compressed and will not resume; leave Accept-Encoding to net/http")
}

// log names the stream by its host alone: a path or a cursor can be a credential.
func (r *reporter) log(level slog.Level, msg string, attrs ...slog.Attr) {
	c := r.call
	if c.policy.Logger == nil {
		return
	}
	attrs = append(attrs, slog.String("host", c.req.URL.Host))
	if protocol := r.protocolName(); protocol != "" {
		attrs = append(attrs, slog.String("protocol", protocol))
	}
	c.policy.Logger.LogAttrs(c.req.Context(), level, msg, attrs...)
}

func isPartial(err error) bool { return errors.As(err, new(*Error)) }
