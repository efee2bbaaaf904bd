package transport

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// The roles of a body. It leaves unread once, for one of the others.
const (
	unread   int32 = iota
	reading        // it does its work
	bypassed       // a Stitch transport further out does it instead
)

// body is a stream as the caller sees it: whole events, from any number of
// connections. All its work happens inside Read; only Close may run beside that.
type body struct {
	call
	first *http.Response
	role  atomic.Int32

	// The fields down to mu belong to Read.
	route   route
	dialer  dialer
	stream  stream
	scanner sse.Scanner
	held    buffer.Queue
	outage  outage
	tally   *sse.Tally // set instead of framing, for a stream that passes through
	// unscanned says that the holdback may have whole blocks behind its ready bytes.
	unscanned bool
	connErr   error // how the connection ended; acted on once its events are out
	err       error // how the stream ends; returned once the ready bytes are out

	mu        sync.Mutex
	conn      *connection        // Read alone writes it, so Read needs no lock to use it
	interrupt context.CancelFunc // ends the wait or the request of an attempt
	shown     shown
	ended     atomic.Bool // OnEnd is spoken for
	closed    atomic.Bool
}

// shown is the stream as far as Read has handed it over.
type shown struct {
	cursor           []byte
	events, replayed int64
	complete         bool
	reconnects       int
	downtime         time.Duration
	downSince        time.Time // zero while connected
}

func newBody(c call, resp *http.Response) *body {
	b := &body{call: c, first: resp, conn: newConnection(resp, nil)}
	b.route = newRoute(&b.call, resp)
	b.dialer = dialer{call: &b.call}
	cursor := request.Cursor(c.req)
	b.stream.begin(c.rules, cursor, b.route.location != nil)
	b.outage.cursor = cursor
	if c.rules.Terminal == nil && !b.route.exists(c.rules) {
		b.tally = &sse.Tally{ID: []byte(cursor)}
	}
	b.publish()
	return b
}

// Read hands out whole events, and reconnects when it must.
func (b *body) Read(p []byte) (int, error) {
	if b.isBypassed() {
		return b.conn.body.Read(p)
	}
	for {
		if b.err == nil || b.held.HasReady() {
			if err := b.stopped(); err != nil {
				b.held.Clear()
				b.err = err
			}
		}
		var n int
		switch {
		case b.err != nil && !b.held.HasReady():
			b.finish()
			return 0, b.err
		case len(p) == 0:
			return 0, nil
		case b.held.HasReady():
			n = b.held.HandOver(p)
		case b.unscanned:
			n = b.siftHeld(p)
		case b.connErr != nil:
			b.goOn()
		case b.tally != nil:
			n = b.passThrough(p)
		default:
			n = b.fill(p)
		}
		if !b.held.HasReady() {
			b.publish()
		}
		if n > 0 {
			return n, nil
		}
	}
}

// Close ends the stream, and interrupts a Read in another goroutine.
func (b *body) Close() error {
	if b.isBypassed() {
		return b.conn.close()
	}
	b.mu.Lock()
	b.closed.Store(true)
	conn, interrupt := b.conn, b.interrupt
	b.mu.Unlock()

	if interrupt != nil {
		interrupt()
	}
	err := conn.close()
	cause := canceled(b.req)
	if cause == nil {
		cause = http.ErrBodyReadAfterClose
	}
	b.end(cause)
	return err
}

func (b *body) isBypassed() bool {
	if b.role.Load() == unread {
		b.role.CompareAndSwap(unread, reading)
	}
	return b.role.Load() == bypassed
}

// stopped returns the error for a stream that the caller has ended, or nil. It
// goes by our own state, since a cancel or a Close can look just like a drop.
func (b *body) stopped() error {
	switch {
	case b.closed.Load():
		return http.ErrBodyReadAfterClose
	case b.connErr == nil && b.req.Context().Err() == nil:
		return nil // the common case, without a look at the clock
	}
	return canceled(b.req)
}

// passThrough serves a stream that Stitch can do nothing for but count.
func (b *body) passThrough(p []byte) int {
	var n int
	n, b.connErr = b.conn.read(p, b.policy.IdleTimeout)
	b.tally.Add(p[:n])
	b.stream.events, b.stream.cursor = b.tally.Events, b.tally.ID
	return n
}

// publish makes what has been accepted so far visible to Close and to hooks.
func (b *body) publish() {
	s := &b.stream
	b.mu.Lock()
	b.shown.cursor = keep(b.shown.cursor, s.cursor)
	b.shown.events, b.shown.replayed, b.shown.complete = s.events, s.replayed, s.complete()
	b.mu.Unlock()
}

// fail ends the stream as partial.
func (b *body) fail(f *problem) {
	b.err = &Error{
		Cursor:   string(b.stream.cursor),
		Events:   b.stream.events,
		Attempts: b.outage.attempts,
		Response: b.outage.refusal.response(),
		Err:      f.explain(b.req),
	}
}

// finish frees what an ended stream holds, and reports it.
func (b *body) finish() {
	if b.ended.Load() {
		return
	}
	_ = b.conn.close() // b.err says more than an error from here could
	b.held.Clear()
	if last := b.conn.resp; last != b.first && errors.Is(b.err, io.EOF) && len(last.Trailer) > 0 {
		if b.first.Trailer == nil {
			b.first.Trailer = http.Header{}
		}
		maps.Copy(b.first.Trailer, last.Trailer)
	}
	b.end(b.err)
}

// end reports the stream, once.
func (b *body) end(err error) {
	if b.ended.Swap(true) {
		return
	}
	b.mu.Lock()
	s := b.shown
	cursor := string(s.cursor)
	b.mu.Unlock()

	if !s.downSince.IsZero() {
		s.downtime += time.Since(s.downSince)
	}
	// SDKs close the body as soon as they have seen the last event.
	_, partial := errors.AsType[*Error](err)
	if errors.Is(err, io.EOF) || (s.complete && !partial) {
		err = nil
	}
	b.reportEnd(Summary{
		Events: s.events, Replayed: s.replayed, Reconnects: s.reconnects,
		Downtime: s.downtime, Cursor: cursor, Err: err,
	}, partial)
}
