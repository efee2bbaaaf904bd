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

// A reporter keeps a stream's statistics, and tells the hooks and the log. It is the stream's
// reconnect.Observer. It is safe for concurrent use, since Close may end the stream during a Read.
type reporter struct {
	policy *Policy
	req    *http.Request
	stream uint64

	mu sync.Mutex
	// progress follows what Read has handed over, which can be less than has been accepted.
	progress reconnect.Progress
	outages  *outageLog // nil until the first
	// No hook but OnAttempt is called before there is a response, or for one that may be another service's.
	announced, ended bool
}

type outages struct {
	reconnects int
	downtime   time.Duration
}

type outageLog struct {
	outages
	downSince time.Time // zero while connected
	// A probe that finds only the end counts for nothing, so the stream then goes back to these.
	beforeProbe outages
	delivered   int64 // negative if the latest outage is no probe
}

// start must come before the caller has the response.
func (r *reporter) start(from reconnect.Resumer, unclaimed bool) {
	from.Report(&r.progress)
	r.progress.Unclaimed = r.progress.Unclaimed || unclaimed
}

// note takes it that the caller has had all that from has accepted, and reports the first connection
// when that is due. from is nil for the first Read or Close. Only the reader may use the result.
func (r *reporter) note(from reconnect.Resumer) *reconnect.Counts {
	r.mu.Lock()
	if from != nil {
		from.Report(&r.progress)
	}
	due := !r.announced && !r.ended && !r.progress.Unclaimed
	r.announced = r.announced || due
	r.mu.Unlock()
	if due {
		r.connected(Connection{Number: 1})
	}
	return &r.progress.Counts
}

func (r *reporter) handedOver() position {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := &r.progress
	return position{cursor: string(p.Cursor), events: p.Events, bytes: p.Bytes, complete: p.Complete, runIsOver: p.RunIsOver}
}

func (r *reporter) needsNoStop() bool {
	at := r.handedOver()
	return at.complete || at.runIsOver
}

// Attempting implements reconnect.Observer.
func (r *reporter) Attempting(a reconnect.Attempt) {
	probe := a.Reason != reconnect.Drop
	r.mu.Lock()
	if r.outages == nil {
		r.outages = new(outageLog)
	}
	if o := r.outages; o.downSince.IsZero() {
		o.downSince, o.beforeProbe, o.delivered = time.Now(), o.outages, r.progress.Delivered()
		if !probe {
			o.delivered = -1
		} else if a.Reason == reconnect.Confirm {
			o.delivered++ // the last event had come already
		}
	}
	protocol := r.progress.Protocol
	r.mu.Unlock()
	if r.policy.Logger == nil && r.policy.OnAttempt == nil {
		return
	}
	cause := failure.Redact(a.Cause, r.req.Header)
	level, msg := slog.LevelInfo, "stitch: reconnecting"
	if probe {
		level, msg = slog.LevelDebug, "stitch: asking whether the stream is over"
	}
	r.log(level, msg, protocol, slog.Int("attempt", a.Number), slog.Duration("wait", a.Wait), slog.String("cause", cause.Error()))
	if r.policy.OnAttempt != nil {
		r.policy.OnAttempt(r.req.Context(), Attempt{
			Stream: r.stream, Request: r.request(), Protocol: protocol,
			Number: a.Number, Cause: cause, Wait: a.Wait, Cursor: a.Cursor, Probe: probe, Status: a.Status,
		})
	}
}

// Reconnected implements reconnect.Observer.
func (r *reporter) Reconnected() {
	r.mu.Lock()
	o, due := r.outages, r.announced
	made := Connection{Number: o.reconnects + 2, Downtime: time.Since(o.downSince), Probe: o.delivered >= 0}
	o.downSince, o.reconnects, o.downtime = time.Time{}, o.reconnects+1, o.downtime+made.Downtime
	r.mu.Unlock()
	if due {
		r.connected(made)
	}
}

func (r *reporter) connected(c Connection) {
	if r.policy.OnConnect != nil {
		c.Stream, c.Request = r.stream, r.request()
		r.policy.OnConnect(r.req.Context(), c)
	}
}

// end reports a stream that has ended with err. Only the first call counts. confirmed says
// that the server has answered that the stream is over.
func (r *reporter) end(err error, confirmed bool) {
	_, partial := errors.AsType[*Error](err)
	r.mu.Lock()
	due, announced := !r.ended && (r.announced || partial), r.announced
	r.ended = true
	s := r.summary(err, partial, confirmed)
	r.mu.Unlock()
	if due && !announced {
		r.connected(Connection{Number: 1})
	}
	if !due || (r.policy.Logger == nil && r.policy.OnEnd == nil) {
		return
	}
	level := slog.LevelDebug
	attrs := []slog.Attr{
		slog.Int64("events", s.Events), slog.Int64("replayed", s.Replayed),
		slog.Int("reconnects", s.Reconnects), slog.Duration("downtime", s.Downtime),
	}
	if s.Err != nil {
		attrs = append(attrs, slog.String("error", failure.Redact(s.Err, r.req.Header).Error()))
	}
	if s.Failure != "" {
		attrs = append(attrs, slog.String("failure", s.Failure))
	}
	if partial || s.Failure != "" {
		level = slog.LevelWarn
	}
	r.log(level, "stitch: stream ended", s.Protocol, attrs...)
	if r.policy.OnEnd != nil {
		s.Stream, s.Request = r.stream, r.request()
		r.policy.OnEnd(r.req.Context(), s)
	}
}

func (r *reporter) summary(err error, partial, confirmed bool) Summary {
	p := &r.progress
	// SDKs close the body as soon as they have seen the last event.
	if errors.Is(err, io.EOF) || (p.Complete && !partial) {
		err = nil
	}
	o := *cmp.Or(r.outages, new(outageLog))
	switch {
	case err == nil && p.Delivered() <= o.delivered:
		o.outages = o.beforeProbe
	case !o.downSince.IsZero():
		o.downtime += time.Since(o.downSince)
	}
	return Summary{
		Protocol: p.Protocol, Events: p.Events, Replayed: p.Replayed,
		Reconnects: o.reconnects, Downtime: o.downtime, Cursor: string(p.Cursor),
		Err: err, Failure: p.Failure, Presumed: err == nil && !p.Complete && !confirmed,
	}
}

// stopped takes the result of a stop.
func (r *reporter) stopped(err error) {
	if err != nil {
		err = failure.Redact(err, r.req.Header)
		r.log(slog.LevelWarn, "stitch: the run could not be stopped", "", slog.String("error", err.Error()))
	}
	if r.policy.OnStop != nil {
		r.policy.OnStop(r.req.Context(), err)
	}
}

// log never names a cursor, which can be a credential.
func (r *reporter) log(level slog.Level, msg, protocol string, attrs ...slog.Attr) {
	if r.policy.Logger == nil {
		return
	}
	attrs = append(attrs, slog.Uint64("stream", r.stream), slog.String("request", r.request()), slog.String("host", r.req.URL.Host))
	if protocol != "" {
		attrs = append(attrs, slog.String("protocol", protocol))
	}
	r.policy.Logger.LogAttrs(r.req.Context(), level, msg, attrs...)
}

// request leaves out the parts of a URL that hold credentials.
func (r *reporter) request() string {
	u, method := r.req.URL, cmp.Or(r.req.Method, http.MethodGet)
	return method + " " + (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String()
}
