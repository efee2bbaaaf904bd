package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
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
	anyCut  atomic.Bool // by the drain

	hook              *webhook.Hook // nil without --on-end
	notices, failures prometheus.Counter
}

func newRunEnds(m *metrics, log *slog.Logger, hook *webhook.Hook) *runEnds {
	m.expectEnds(endComplete, endPartial, "stopped", "abandoned", "shutdown", "store_lost", "owner_limit")
	e := &runEnds{metrics: m, log: log, hook: hook}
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
	if errors.Is(result.Err, relay.ErrShutdown) && !result.Complete {
		e.anyCut.Store(true)
	}
	v := visitOf(ctx)
	settled := e.notify(webhook.Notice{
		Run: relay.LogID(ctx), Path: v.path, Name: result.Name, User: v.user,
		Outcome: noticeOutcome(result), Events: result.Events, Bytes: result.Bytes,
	})
	if result.Name != "" {
		select {
		case <-settled:
		case <-time.After(saveTime):
		}
	}
}

func noticeOutcome(result relay.Result) string {
	switch outcome := result.Outcome(); outcome {
	case endComplete, "stopped", "abandoned":
		return outcome
	}
	return "failed"
}

// notify returns a channel that is closed once the notice has been taken, or given up.
func (e *runEnds) notify(notice webhook.Notice) <-chan struct{} {
	settled := make(chan struct{})
	if e.hook == nil {
		close(settled)
		return settled
	}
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
	var lost error
	// Shutdown's own error would also count a run whose stream is whole.
	if rl.Shutdown(deadline) != nil && (slices.ContainsFunc(rl.Runs(), isStreaming) || e.anyCut.Load()) {
		lost = errStreamsCut
	}
	if e.hook != nil {
		deadline, cancel := orLittleMore(deadline, lastNoticeTime)
		defer cancel()
		if unsent := awaitZero(deadline, e.hook.Waiting); unsent > 0 {
			lost = joinLosses(lost, fmt.Errorf("notices that --on-end had not taken when --drain ran out: %d", unsent))
		}
	}
	return lost
}

func isStreaming(run relay.RunInfo) bool { return !run.Ended }
