package relay

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/upload"
)

// A call runs the handler in a goroutine of its own, and cleans up after it.
type call struct {
	run      *run
	response *response
	body     *upload.Body
	runs     *runSet

	returned chan struct{} // closed when the handler has returned, and panicked is set
	panicked any
}

// request returns the handler's.
func (c *call) request() *http.Request {
	r := c.body.ForHandler(c.run.ctx)
	r.Header.Del(wire.StreamHeader) // it opens the stream, and an upstream may log it
	r.Header.Set(wire.RunHeader, c.run.job.spec.Mark)
	if c.run.job.anyAnswer {
		r.Header.Set("Accept-Encoding", "identity")
	}
	return r
}

func (c *call) serve(handler http.Handler, r *http.Request) {
	aborted := true // stays so after a panic or runtime.Goexit
	defer func() {
		if aborted {
			c.panicked = http.ErrAbortHandler
		}
		if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			c.run.log.panicked(c.run.ctx, "relay: the handler panicked", p)
			c.panicked = p
		}
		c.response.end(aborted)
		c.run.cancel(nil)
		c.run.unfinished.Release()
		c.body.CleanUp()
		close(c.returned)
		c.conclude()
	}()
	if err := replaceEarlierRuns(c.run); err != nil {
		c.run.fail(err)
		c.response.cutShort()
	} else {
		handler.ServeHTTP(c.response, r)
	}
	aborted = false
}

// conclude releases the name after OnEnd, so that whoever finds it idle also finds the saved answer.
func (c *call) conclude() {
	defer c.runs.remove(c.run)
	defer c.run.release()

	result := c.run.awaitResult()
	passedThrough := c.response.mode == passing && (c.run.producer == nil || errors.Is(result.Err, errNoStream))
	if passedThrough {
		return
	}
	result.Events, result.Bytes = c.run.events.Load(), c.run.bytes.Load()
	if log := c.run.log; log.runs {
		log.ended(c.run.ctx, result, log.describe(c.run.job.request),
			slog.String("protocol", c.response.protocol()),
			slog.Int("reconnects", c.run.upstreamSummary().Reconnects),
			slog.Int64("resumes", c.run.resumes()),
			slog.Int64("duration_ms", result.Duration.Milliseconds()),
		)
	} else if c.run.producer != nil { // or else its refusal has been logged
		log.ended(c.run.ctx, result, nil)
	}
	tell(c.run.values, c.run.options.OnEnd, result, c.run.log)
}

// tell calls Options.OnEnd or Options.OnLost, if it is set.
func tell(ctx context.Context, hook func(context.Context, Result), result Result, log logger) {
	if hook == nil {
		return
	}
	defer func() {
		if p := recover(); p != nil {
			log.panicked(ctx, "relay: OnEnd or OnLost panicked", p)
		}
	}()
	hook(ctx, result)
}
