package transport

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// drainTime is how long a response that has said all is given to end.
const drainTime = 100 * time.Millisecond

// A connection is one response that feeds a stream.
type connection struct {
	resp   *http.Response
	body   io.ReadCloser      // resp.Body as it came
	source io.Reader          // body, or a lookahead on it
	cancel context.CancelFunc // ends a reconnect's request; nil for the first
	opened time.Time
	// delimited is noted at the start, since wrapping a response changes its length.
	delimited bool
	// err is how the connection ended: io.EOF if cleanly, and nil while it lasts.
	err error

	policy   *Policy
	idle     time.Duration // Policy.IdleTimeout, or less by a relay's heartbeat
	watchdog *time.Timer
	work     int64         // counts.signsOfWork, when last told
	quiet    time.Duration // spent in read since that changed
	closing  sync.Once
}

func newConnection(resp *http.Response, cancel context.CancelFunc, p *Policy) *connection {
	return &connection{resp: resp, body: resp.Body, source: resp.Body, cancel: cancel, opened: time.Now(), delimited: sse.Delimited(resp), policy: p, idle: p.IdleTimeout}
}

func (c *connection) ended() bool { return c.err != nil }

// lasted reports whether an ended connection counts as progress by its age. It does not
// after Policy.EventTimeout, or a server that is stuck would be asked for ever.
func (c *connection) lasted() bool {
	return time.Since(c.opened) >= longUptime && !errors.Is(c.err, errNoEvents)
}

// drain waits for the end of a response that has said all. net/http then has its
// trailers, and can use the connection again.
func (c *connection) drain() {
	if !c.ended() {
		c.idle = drainTime
		c.read(make([]byte, 1))
	}
}

// read leaves its error in c.err, to be acted on once the bytes have been used. The
// timeouts run during the call only, so a slow caller is never taken for a dead server.
func (c *connection) read(p []byte) (n int) {
	limit, timeout := c.timeLimit()
	switch {
	case timeout == nil:
		n, c.err = c.source.Read(p)
		return n
	case limit <= 0:
		c.err = timeout
		return 0
	case c.watchdog == nil:
		c.watchdog = time.AfterFunc(limit, func() { _ = c.close() })
	default:
		c.watchdog.Reset(limit)
	}
	began := time.Now()
	n, c.err = c.source.Read(p)
	c.quiet += time.Since(began)
	if !c.watchdog.Stop() {
		c.err = timeout
	}
	return n
}

// timeLimit returns how long the next read may take, and the error if it takes
// longer. That is nil if there is no limit.
func (c *connection) timeLimit() (time.Duration, error) {
	idle := c.idle
	left := c.policy.EventTimeout - c.quiet
	switch {
	case c.policy.EventTimeout > 0 && (idle <= 0 || left < idle):
		return left, errNoEvents
	case idle > 0:
		return idle, errIdle
	}
	return 0, nil
}

// sawWork restarts Policy.EventTimeout, if the count has changed.
func (c *connection) sawWork(count int64) {
	if count != c.work {
		c.work = count
		c.quiet = 0
	}
}

// lookAhead finds out how the connection opens, and returns what it has read for
// that. read gives those bytes again.
func (c *connection) lookAhead(filter *replay.Filter) (opening, []byte) {
	ahead := &lookahead{body: c.body}
	c.source = ahead
	found := ahead.look(filter, c.policy.IdleTimeout)
	return found, ahead.data
}

// close may be called during a read, which it interrupts.
func (c *connection) close() (err error) {
	c.closing.Do(func() {
		err = c.body.Close()
		if c.cancel != nil {
			c.cancel()
		}
	})
	return err
}
