package relayclient

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/wire"
)

const (
	// stopTime is how long a stop is tried.
	stopTime = 30 * time.Second
	// stopWait is how long a caller that leaves is held for it. A program may be about
	// to exit, which would lose the stop, but a dead relay must not hang it.
	stopWait = 500 * time.Millisecond
)

// A Stopper stops the run behind a relay's answer when its caller leaves. Once armed, it
// is safe for concurrent use. Nil stands for an answer that is not to be stopped so.
type Stopper struct {
	run    *link
	isOver func() bool

	onStop  func(error) // set if the stop is wanted
	unwatch func() bool
	once    sync.Once
	wait    func() // nil unless a stop was sent
}

// Stopper returns nil for a run that has a stop route of its own. isOver reports whether the caller has had all that it waits for.
func (l *link) Stopper(isOver func() bool) *Stopper {
	if hasStopRoute(l.session.Conn().Response) {
		return nil
	}
	return &Stopper{run: l, isOver: isOver}
}

// Arm makes the stop wanted, unless onStop is nil. It must come before the caller has the
// response: one that cancels may never Read or Close.
func (s *Stopper) Arm(onStop func(error)) {
	if s != nil && onStop != nil && s.onStop == nil {
		s.onStop = onStop
		s.unwatch = context.AfterFunc(s.run.session.Request().Context(), s.stop)
	}
}

// Disarm notes that the answer has ended by itself, or is another transport's now. It returns what Arm was given.
func (s *Stopper) Disarm() func(error) {
	if s == nil || s.onStop == nil {
		return nil
	}
	s.once.Do(func() {})
	s.unwatch()
	return s.onStop
}

// Closed takes a Close of the body.
func (s *Stopper) Closed() {
	if s != nil && s.onStop != nil {
		s.unwatch()
		if s.stop(); s.wait != nil {
			s.wait()
		}
	}
}

func (s *Stopper) stop() {
	s.once.Do(func() {
		if !s.isOver() {
			s.wait = inBackground(func() { s.onStop(s.run.stop()) })
		}
	})
}

func hasStopRoute(resp *http.Response) bool { return resp.Header.Get(wire.AISDKHeader) != "" }

// stop sends the DELETE, and again as a resume would be, although the caller has left.
func (l *link) stop() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(l.session.Request().Context()), stopTime)
	defer cancel()
	session := l.session.Detached(ctx)
	got := session.Reconnect(&reconnect.Outage{
		Pace: reconnect.Pace{Relay: true}, Request: l.request(ctx, http.MethodDelete), AnswerTime: questionTime,
		Expect: func(resp *http.Response) (got reconnect.Result) {
			if resp.StatusCode < http.StatusMultipleChoices || resp.StatusCode == http.StatusGone {
				got.Kind = reconnect.NoContent
			}
			return got
		},
	})
	if got.Problem == nil {
		return nil
	}
	if timedOut := session.Canceled(); timedOut != nil {
		return timedOut
	}
	return got.Problem.Cause
}

// stopUnanswered stops a run whose caller has left before the headers. proof is the answer
// that showed the server to be a relay, if any has: elsewhere, a DELETE could destroy something.
func (l *link) stopUnanswered(proof *http.Response, onStop func(error)) {
	wait := inBackground(func() {
		var err error
		if proof == nil {
			// A relay remembers a stop that has overtaken its POST.
			proof, err = l.look(l.session.Detached(context.WithoutCancel(l.session.Request().Context())), func(resp *http.Response) bool {
				return l.isMarked(resp) || (resp.StatusCode == http.StatusGone && resp.Header.Get(wire.RunHeader) != "")
			})
		}
		switch {
		case err != nil:
			onStop(err)
		case proof != nil && !hasStopRoute(proof):
			onStop(l.stop())
		}
	})
	wait()
}

// inBackground starts work, and returns a function that waits for it, for stopWait at most.
func inBackground(work func()) (wait func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	return func() {
		select {
		case <-done:
		case <-time.After(stopWait):
		}
	}
}
