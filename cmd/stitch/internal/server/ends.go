package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/stitch/stitch/cmd/stitch/internal/webhook"
	"github.com/stitch/stitch/relay"
)

const (
	// saveTime is how long a run keeps its name for an application that has yet to take its notice.
	saveTime = 10 * time.Second
	// lastNoticeTime is for the notices of the streams that a drain has cut.
	lastNoticeTime = time.Second
)

var errStreamsCut = errors.New("some streams outlasted --drain, and were left partial")

// runEnds counts the end of each of a relay's runs, and tells the application of it.
type runEnds struct {
	metrics *metrics
	log     *slog.Logger
	bytes   prometheus.Counter

	hook              *webhook.Hook // nil without --on-end
	ownersAreUsers    bool          // and not credentials
	notices, failures prometheus.Counter
}

func newRunEnds(m *metrics, log *slog.Logger, hook *webhook.Hook, ownersAreUsers bool) *runEnds {
	m.expectEnds(endComplete, endPartial, endFailed, "stopped", "abandoned", "shutdown", "store_lost", "owner_limit")
	e := &runEnds{metrics: m, log: log, hook: hook, ownersAreUsers: ownersAreUsers}
	e.bytes = m.add.NewCounter(counter("stream_bytes_total", "Bytes stored for the streams that have ended."))
	if hook != nil {
		e.notices = m.add.NewCounter(counter("webhook_calls_total", "Ends that --on-end was to be told of."))
		e.failures = m.add.NewCounter(counter("webhook_failures_total", "Ends that --on-end did not take."))
		m.add.NewGaugeFunc(gauge("webhook_waiting", "Ends that --on-end has yet to take."), func() float64 { return float64(hook.Waiting()) })
	}
	return e
}

// ended is the relay's OnEnd. A run with a name waits here for the application, so that
// whoever finds the name idle also finds the saved answer. No reader waits for that.
func (e *runEnds) ended(ctx context.Context, result relay.Result) {
	e.bytes.Add(float64(result.Bytes))
	e.metrics.streamEnded(result.Outcome(), result.Events, result.Duration)
	if e.hook == nil {
		return
	}
	if settled := e.notify(ctx, result); result.Name != "" {
		select {
		case <-settled:
		case <-time.After(saveTime):
		}
	}
}

// lost is the relay's OnLost. Nobody knows how long such a run took.
func (e *runEnds) lost(ctx context.Context, result relay.Result) {
	e.metrics.streams.WithLabelValues(result.Outcome()).Inc()
	if e.hook != nil {
		e.notify(ctx, result)
	}
}

func noticeOutcome(result relay.Result) string {
	switch outcome := result.Outcome(); outcome {
	case endComplete, "stopped", "abandoned":
		return outcome
	}
	return endFailed
}

// notify returns a channel that is closed once the notice has been taken, or given up.
func (e *runEnds) notify(ctx context.Context, result relay.Result) <-chan struct{} {
	notice := webhook.Notice{
		Run: relay.LogID(ctx), Path: result.Path, Name: result.Name,
		Outcome: noticeOutcome(result), Cause: result.Cause(), Events: result.Events, Bytes: result.Bytes,
	}
	if e.ownersAreUsers {
		notice.User = result.Owner
	}
	settled := make(chan struct{})
	e.notices.Inc()
	e.hook.Send(notice, func(err error) {
		if err != nil {
			e.failures.Inc()
			e.log.Warn("--on-end was not told of an end", "stream", notice.Run, "outcome", notice.Outcome, "cause", err)
		}
		close(settled)
	})
	return settled
}

// drain waits for the relay's runs and then for their notices. Its error says what was lost.
func (e *runEnds) drain(deadline context.Context, rl *relay.Relay) error {
	lost := shutDown(deadline, rl)
	if e.hook != nil {
		deadline, cancel := orLittleMore(deadline, lastNoticeTime)
		defer cancel()
		if unsent := awaitZero(deadline, e.hook.Waiting); unsent > 0 {
			lost = joinLosses(lost, fmt.Errorf("notices that --on-end had not taken when --drain ran out: %d", unsent))
		}
	}
	return lost
}

// shutDown looks at the runs just before the relay cuts them. Shutdown's own error would
// also count a run whose stream is whole, and that only waits for its notice.
func shutDown(deadline context.Context, rl *relay.Relay) error {
	ctx, cut := context.WithCancelCause(context.WithoutCancel(deadline))
	defer cut(nil)
	defer context.AfterFunc(deadline, func() {
		if slices.ContainsFunc(rl.Runs(), func(run relay.RunInfo) bool { return !run.Ended }) {
			cut(errStreamsCut)
		}
		cut(nil)
	})()
	if rl.Shutdown(ctx) != nil && errors.Is(context.Cause(ctx), errStreamsCut) {
		return errStreamsCut
	}
	return nil
}
