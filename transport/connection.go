package transport

import (
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// A connection is one response that feeds a stream.
type connection struct {
	resp   *http.Response
	body   io.ReadCloser      // resp.Body as it came
	cancel context.CancelFunc // ends a reconnect's request; nil for the first
	opened time.Time
	// framed says that a clean end is the server's word. A body with neither
	// length nor chunks ends the same way when it is cut.
	framed bool

	watchdog *time.Timer
	closing  sync.Once
}

func newConnection(resp *http.Response, cancel context.CancelFunc) *connection {
	framed := resp.ProtoMajor != 1 || resp.ContentLength >= 0 || resp.Uncompressed ||
		slices.Contains(resp.TransferEncoding, "chunked")
	return &connection{resp: resp, body: resp.Body, cancel: cancel, opened: time.Now(), framed: framed}
}

// read gives up with errIdle after idle, if that is positive. The clock runs
// during the call only, so a slow caller is never taken for a dead server.
func (c *connection) read(p []byte, idle time.Duration) (int, error) {
	if idle <= 0 {
		return c.body.Read(p)
	}
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(idle, func() { _ = c.close() })
	} else {
		c.watchdog.Reset(idle)
	}
	n, err := c.body.Read(p)
	if !c.watchdog.Stop() {
		err = errIdle
	}
	return n, err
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
