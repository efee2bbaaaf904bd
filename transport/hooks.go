package transport

import (
	"cmp"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/reconnect"
)

// Attempt describes a reconnect that is about to be tried.
type Attempt struct {
	// Stream and Request say which stream this is; see [Summary].
	Stream  uint64
	Request string
	// Number counts from 1 in each outage.
	Number int
	// Cause is what ended the connection, or the attempt, before.
	Cause error
	// Wait is the time until the attempt, not counting the limiter.
	Wait time.Duration
	// Cursor is the place that it resumes from.
	Cursor string
	// Probe says that nothing is known to be missing: the server closed the stream
	// cleanly, and the attempt asks whether that was the end.
	Probe bool
	// Status is that of the answer to the attempt before; 0 if there was none.
	Status int
	// Protocol is the Name of the rules that the stream goes by.
	Protocol string
}

// Connection describes a connection that has been made.
type Connection struct {
	// Stream and Request say which stream this is; see [Summary].
	Stream  uint64
	Request string
	// Number counts a stream's connections from 1.
	Number int
	// Downtime is the time since the connection before it ended.
	Downtime time.Duration
	// Probe says that a probe made it; see [Attempt].
	Probe bool
}

// Summary describes a stream that has ended.
type Summary struct {
	// Stream is a number that no other stream of the process has. Its hooks and its log lines all have it.
	Stream uint64
	// Request is the method and the URL, with no query or user info: "GET https://example.com/orders".
	Request string
	// Protocol is the Name of the rules that the stream went by.
	Protocol string
	// Events were delivered; Replayed were dropped as repeats.
	Events, Replayed int64
	// Reconnects counts the connections after the first. A probe that only found
	// the end counts neither here nor in Downtime.
	Reconnects int
	// Downtime is the time spent between connections.
	Downtime time.Duration
	// Cursor is the place reached by the last event delivered.
	Cursor string
	// Err is nil if the stream was complete, also if you closed it right after its last event.
	// Otherwise it is what Read returned, or http.ErrBodyReadAfterClose if you closed the body first.
	Err error
	// Failure is set if the stream ended in its API's own error event, which you got like any
	// other. It is a word that is safe to log, such as "overloaded_error".
	Failure string
	// Presumed says that Err is nil only because the server closed the stream and
	// nothing more came. It is false if the server confirmed the end, by its last
	// event or by a 204.
	Presumed bool
}

// streams is the number that was last given to one.
var streams atomic.Uint64

// A voice tells the hooks and the log about one stream. By itself, it is the
// reconnect.Observer of the attempts that come before there is a response.
type voice struct {
	policy   *Policy
	req      *http.Request
	stream   uint64
	protocol string
}

// request leaves out the parts of a URL that hold credentials.
func (v voice) request() string {
	u, method := v.req.URL, cmp.Or(v.req.Method, http.MethodGet)
	return method + " " + (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}

// Attempting implements reconnect.Observer.
func (v voice) Attempting(a reconnect.Attempt) {
	if v.policy.Logger == nil && v.policy.OnAttempt == nil {
		return
	}
	cause, probe := failure.Redact(a.Cause, v.req.Header), a.Reason != reconnect.Drop
	level, msg := slog.LevelInfo, "stitch: reconnecting"
	if probe {
		level, msg = slog.LevelDebug, "stitch: asking whether the stream is over"
	}
	v.log(level, msg, slog.Int("attempt", a.Number), slog.Duration("wait", a.Wait), slog.String("cause", cause.Error()))
	if v.policy.OnAttempt != nil {
		v.policy.OnAttempt(v.req.Context(), Attempt{
			Stream: v.stream, Request: v.request(), Protocol: v.protocol,
			Number: a.Number, Cause: cause, Wait: a.Wait, Cursor: a.Cursor, Probe: probe, Status: a.Status,
		})
	}
}

// Reconnected implements reconnect.Observer. That connection is yet to become a stream's first.
func (voice) Reconnected() {}

func (v voice) connected(c Connection) {
	if v.policy.OnConnect != nil {
		c.Stream, c.Request = v.stream, v.request()
		v.policy.OnConnect(v.req.Context(), c)
	}
}

func (v voice) ended(s Summary) {
	if v.policy.Logger == nil && v.policy.OnEnd == nil {
		return
	}
	level := slog.LevelDebug
	attrs := []slog.Attr{
		slog.Int64("events", s.Events), slog.Int64("replayed", s.Replayed),
		slog.Int("reconnects", s.Reconnects), slog.Duration("downtime", s.Downtime),
	}
	if s.Err != nil {
		attrs = append(attrs, slog.String("error", failure.Redact(s.Err, v.req.Header).Error()))
	}
	if s.Failure != "" {
		attrs = append(attrs, slog.String("failure", s.Failure))
	}
	if isPartial(s.Err) || s.Failure != "" {
		level = slog.LevelWarn
	}
	v.log(level, "stitch: stream ended", attrs...)
	if v.policy.OnEnd != nil {
		s.Stream, s.Request = v.stream, v.request()
		v.policy.OnEnd(v.req.Context(), s)
	}
}

// stopped takes the result of a stop.
func (v voice) stopped(err error) {
	if err != nil {
		err = failure.Redact(err, v.req.Header)
		v.log(slog.LevelWarn, "stitch: the run could not be stopped", slog.String("error", err.Error()))
	}
	if v.policy.OnStop != nil {
		v.policy.OnStop(v.req.Context(), err)
	}
}

// log never names a cursor, which can be a credential.
func (v voice) log(level slog.Level, msg string, attrs ...slog.Attr) {
	if v.policy.Logger == nil {
		return
	}
	attrs = append(attrs, slog.Uint64("stream", v.stream), slog.String("request", v.request()), slog.String("host", v.req.URL.Host))
	if v.protocol != "" {
		attrs = append(attrs, slog.String("protocol", v.protocol))
	}
	v.policy.Logger.LogAttrs(v.req.Context(), level, msg, attrs...)
}

// A reporter keeps the statistics of a stream that has a body. It is safe for
// concurrent use, since Close may end the stream during a Read.
type reporter struct {
	voice voice

	mu sync.Mutex
	// progress follows what Read has handed over, which can be less than has been accepted.
	progress reconnect.Progress
	outages  *outageLog // nil until the first
	// No hook is called for a response that may be another service's.
	announced, ended bool
}

type outageLog struct {
	outages
	downSince time.Time   // zero while connected
	probe     *probeStart // set while the latest outage is a probe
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

// start must come before the caller has the response.
func (r *reporter) start(from reconnect.Resumer, unclaimed bool) {
	from.Report(&r.progress)
	r.progress.Unclaimed = r.progress.Unclaimed || unclaimed
}

// begin takes the first Read or Close.
func (r *reporter) begin() {
	r.mu.Lock()
	r.announceAndUnlock(!r.progress.Unclaimed)
}

// note takes it that the caller has had all that from has accepted. Only its caller may use the result.
func (r *reporter) note(from reconnect.Resumer) *reconnect.Counts {
	r.mu.Lock()
	from.Report(&r.progress)
	r.announceAndUnlock(!r.progress.Unclaimed)
	return &r.progress.Counts
}

// announceAndUnlock reports the first connection, if that is due. Hooks run without the lock.
func (r *reporter) announceAndUnlock(due bool) {
	due = due && !r.announced && !r.ended
	r.announced = r.announced || due
	r.mu.Unlock()
	if due {
		r.voice.connected(Connection{Number: 1})
	}
}

func (r *reporter) handedOver() position {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &r.progress
	return position{cursor: string(p.Cursor), events: p.Events, bytes: p.Bytes, complete: p.Complete}
}

func (r *reporter) needsNoStop() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.progress.Complete || r.progress.RunIsOver
}

// Attempting implements reconnect.Observer.
func (r *reporter) Attempting(a reconnect.Attempt) {
	r.mu.Lock()
	if r.outages == nil {
		r.outages = new(outageLog)
	}
	if o := r.outages; o.downSince.IsZero() {
		o.downSince, o.probe = time.Now(), nil
		if a.Reason != reconnect.Drop {
			o.probe = &probeStart{o.outages, r.progress.Delivered()}
		}
		if a.Reason == reconnect.Confirm {
			o.probe.delivered++ // the last event had come already
		}
	}
	v := r.voice
	v.protocol = r.progress.Protocol
	r.mu.Unlock()
	v.Attempting(a)
}

// Reconnected implements reconnect.Observer.
func (r *reporter) Reconnected() {
	r.mu.Lock()
	o := r.outages
	downtime := time.Since(o.downSince)
	o.downSince = time.Time{}
	o.reconnects++
	o.downtime += downtime
	made := Connection{Number: o.reconnects + 1, Downtime: downtime, Probe: o.probe != nil}
	r.mu.Unlock()
	r.voice.connected(made)
}

// end reports a stream that has ended with err. Only the first call counts. confirmed says
// that the server has answered that the stream is over.
func (r *reporter) end(err error, confirmed bool) {
	r.mu.Lock()
	r.announceAndUnlock(isPartial(err))
	r.mu.Lock()
	due := r.announced && !r.ended
	r.ended = true
	s, v := r.summary(err, confirmed), r.voice
	r.mu.Unlock()
	if v.protocol = s.Protocol; due {
		v.ended(s)
	}
}

func (r *reporter) summary(err error, confirmed bool) Summary {
	p := &r.progress
	// SDKs close the body as soon as they have seen the last event.
	if errors.Is(err, io.EOF) || (p.Complete && !isPartial(err)) {
		err = nil
	}
	o := *cmp.Or(r.outages, new(outageLog))
	switch {
	case err == nil && o.probe != nil && p.Delivered() <= o.probe.delivered:
		o.outages = o.probe.outages
	case !o.downSince.IsZero():
		o.downtime += time.Since(o.downSince)
	}
	return Summary{
		Protocol: p.Protocol, Events: p.Events, Replayed: p.Replayed,
		Reconnects: o.reconnects, Downtime: o.downtime, Cursor: string(p.Cursor),
		Err: err, Failure: p.Failure, Presumed: err == nil && !p.Complete && !confirmed,
	}
}
