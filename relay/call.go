package relay

import (
	"context"
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/wire"
)

// A call runs the handler in a goroutine of its own, and cleans up after it.
type call struct {
	run      *run
	response *response
	body     *requestBody
	runs     *runSet

	returned chan struct{} // closed when the handler has returned, and panicked is set
	panicked any
}

// request returns the handler's.
func (c *call) request() *http.Request {
	r := c.body.forHandler(c.run.ctx)
	r.Header.Del(wire.StreamHeader) // it opens the stream, and an upstream may log it
	r.Header.Set(wire.RunHeader, c.run.job.logID)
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
		_ = c.run.unfinished.set(0) // only growing can fail
		c.body.cleanUp()
		close(c.returned)
		c.conclude()
	}()
	if err := replaceEarlierRuns(c.run); err != nil {
		c.run.fail(err)
		c.response.refuse()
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
	c.run.log.ended(c.run, result, c.response.protocol())
	if c.run.options.OnEnd == nil {
		return
	}
	defer func() {
		if p := recover(); p != nil {
			c.run.log.panicked(c.run.ctx, "relay: OnEnd panicked", p)
		}
	}()
	c.run.options.OnEnd(context.WithoutCancel(c.run.ctx), result)
}
