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
	// delimited says that a clean end is the server's doing. A body with neither
	// length nor chunks ends the same way when it is cut.
	delimited bool
	// err is how the connection ended: io.EOF if cleanly, and nil while it lasts.
	err error

	idle     time.Duration // Policy.IdleTimeout
	watchdog *time.Timer
	closing  sync.Once
}

func newConnection(resp *http.Response, cancel context.CancelFunc, p *Policy) *connection {
	delimited := resp.ProtoMajor != 1 || resp.ContentLength >= 0 || resp.Uncompressed ||
		slices.Contains(resp.TransferEncoding, "chunked")
	return &connection{resp: resp, body: resp.Body, cancel: cancel, opened: time.Now(), delimited: delimited, idle: p.IdleTimeout}
}

// read leaves its error in c.err, to be acted on once the bytes have been used. The
// idle clock runs during the call only, so a slow caller is never taken for a dead server.
func (c *connection) read(p []byte) (n int) {
	if c.idle <= 0 {
		n, c.err = c.body.Read(p)
		return n
	}
	if c.watchdog == nil {
		c.watchdog = time.AfterFunc(c.idle, func() { _ = c.close() })
	} else {
		c.watchdog.Reset(c.idle)
	}
	n, c.err = c.body.Read(p)
	if !c.watchdog.Stop() {
		c.err = errIdle
	}
	return n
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
