package transport

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/wire"
)

const (
	// stopTime bounds the request that stops a run.
	stopTime = 10 * time.Second
	// stopWait is how long a caller that leaves is held for it. A program may be about
	// to exit, which would lose the stop, but a dead relay must not hang it.
	stopWait = 500 * time.Millisecond
)

// A stopper stops the run behind a relay's answer when its caller leaves. It is
// "Stopping" in docs/wire.md, and is safe for concurrent use.
type stopper struct {
	session  *session
	location *location
	exempt   bool        // the run has a stop route of its own
	atEnd    atomic.Bool // the caller has had what an SDK takes for the end

	unwatch func() bool // set if the stop is wanted
	once    sync.Once
	sent    <-chan struct{} // closed once the stop is answered; nil if none was sent
}

func newStopper(s *session, at *location, resp *http.Response) *stopper {
	st := &stopper{session: s, location: at, exempt: hasStopRoute(resp)}
	if s.call.stops {
		st.arm()
	}
	return st
}

// arm must come before the caller has the response. A caller that cancels may never Read or Close.
func (s *stopper) arm() {
	if !s.isArmed() && !s.exempt {
		s.unwatch = context.AfterFunc(s.session.call.req.Context(), s.leave)
	}
}

func (s *stopper) isArmed() bool { return s.unwatch != nil }

// over notes that the answer has ended by itself, or is another transport's now.
func (s *stopper) over() {
	if s.isArmed() {
		s.once.Do(func() {})
		s.unwatch()
	}
}

// closed takes a Close of the body.
func (s *stopper) closed() {
	if s.isArmed() {
		s.unwatch()
		s.leave()
		awaitStop(s.sent)
	}
}

func (s *stopper) leave() {
	s.once.Do(func() {
		if !s.atEnd.Load() && !s.session.reporter.isComplete() {
			s.sent = s.location.inBackground(s.location.stop)
		}
	})
}

func hasStopRoute(resp *http.Response) bool { return resp.Header.Get(wire.AISDKHeader) != "" }

// inBackground runs work under a context that has the caller's values, and outlives the caller's.
func (l *location) inBackground(work func(context.Context)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work(context.WithoutCancel(l.call.req.Context()))
	}()
	return done
}

// stop sends the one DELETE. Nobody is left to take an error, so it logs one.
func (l *location) stop(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, stopTime)
	defer cancel()
	resp, err := (&dialer{call: l.call}).dial(ctx, l.request(ctx, http.MethodDelete), false)
	discard(resp)
	if err == nil && resp.StatusCode >= http.StatusBadRequest && resp.StatusCode != http.StatusGone {
		err = statusError(resp.StatusCode)
	}
	if err != nil {
		(&reporter{call: l.call}).log(slog.LevelWarn, "stitch: the run could not be stopped", slog.String("error", redact(err, l.call.req).Error()))
	}
}

func awaitStop(sent <-chan struct{}) {
	if sent == nil {
		return
	}
	select {
	case <-sent:
	case <-time.After(stopWait):
	}
}
