package transport

import (
	"bytes"
	"errors"
	"io"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// outage is what a stream carries from one connection to the next.
type outage struct {
	attempts int      // in a row, without progress
	refusal  *refusal // the last one among them

	// Where the stream stood when the current connection opened.
	cursor string
	news   int64

	// These hold only while that connection has brought nothing new.
	reason step            // why it was opened
	owed   bool            // half an event was lost
	tail   replay.Checksum // of the unfinished block in which the one before ended cleanly
	spare  []byte          // that block itself, when the reason is confirm
}

// settle forgets what held only until something new came, and reports whether it has.
func (b *body) settle() bool {
	o := &b.outage
	if b.stream.news == o.news && string(b.stream.cursor) == o.cursor {
		return false
	}
	o.reason, o.owed, o.tail, o.spare = reconnect, false, 0, nil
	return true
}

// goOn acts on the end of a connection whose whole events have all been handed
// over. It leaves the stream ended, or with a new connection.
func (b *body) goOn() {
	o, s := &b.outage, &b.stream
	_ = b.conn.close() // it has ended already
	tail := b.scanner.Rest(b.held.Bytes())
	e := b.review(&tail)
	if o.spare != nil {
		b.settleForSpare()
		return
	}
	var next *resumption
	var obstacle *problem
	if !s.terminal {
		now := &snapshot{rules: b.rules, cursor: string(s.cursor), lastID: string(s.cursor), cursorCleared: s.cleared, delivered: s.news}
		if s.keepsID {
			now.lastID = string(s.id)
		}
		next, obstacle = b.route.plan(now)
		if obstacle == nil && next.byLocation {
			b.route.commit(next)
			s.goByID()
		}
		e.resumable = obstacle == nil
		e.canProbe = e.resumable && request.IsGET(next.req) && len(s.cursor) > 0
	}

	cause := b.connErr
	if e.clean && e.tail <= sse.CommentTail && !e.hasTerminal && !e.midway {
		cause = errClosed
	} else if e.clean {
		cause = errCut
	}
	switch o.reason = decide(e); o.reason {
	case finish:
		b.err = io.EOF
	case finishWithTail:
		b.finishWith(&tail)
	case fail:
		b.fail(obstacle.after(cause))
	case confirm:
		o.spare = bytes.Clone(tail.Raw)
		fallthrough
	case reconnect, probe:
		// A cut in a replay says nothing of what the server has beyond it.
		o.owed = o.owed || (tail.IsEvent() && !e.midway && !bytes.Equal(tail.ID, s.cursor))
		b.held.Clear()
		b.reconnect(next, cause)
	}
}

// review brings the outage up to date with the connection that has ended in
// tail, and returns all of the ending but whether the stream is resumable.
func (b *body) review(tail *sse.Block) ending {
	o, s := &b.outage, &b.stream
	lasted := time.Since(b.conn.opened) >= longUptime && !s.history.InReplay()
	probed := o.reason == probe
	news := b.settle()
	if lasted || string(s.cursor) != o.cursor || (news && b.rules.AllowGaps) {
		o.attempts, o.refusal = 0, nil
	}

	e := ending{
		clean:    b.connErr == io.EOF, //nolint:errorlint // only a bare EOF is a clean end
		tail:     sse.ShapeOf(tail, b.conn.framed),
		terminal: s.terminal, mayEnd: s.mayEnd, saidDone: s.saidDone,
		hasTerminal: b.rules.Terminal != nil, onClose: b.rules.Close,
		owed: o.owed && !lasted && !b.rules.AllowGaps, midway: s.history.InReplay(),
		// A greeting that differs each time is new each time, so that counts only once.
		idleLook: probed && !lasted && (!news || o.attempts > 1),
	}
	before := o.tail
	if o.tail = 0; e.clean && e.tail >= sse.PlausibleTail {
		o.tail = replay.Hash(tail.Raw)
		e.sameTail, e.lastTail = o.tail == before, s.endsWith(tail)
	}
	return e
}

// finishWith ends the stream with the held bytes, which tail describes.
func (b *body) finishWith(tail *sse.Block) {
	b.err = io.EOF
	if len(tail.Raw) == 0 {
		return
	}
	switch b.stream.take(tail) {
	case replay.New:
		b.held.MarkReady(len(tail.Raw))
	case replay.Conflict:
		b.restarted()
	case replay.Duplicate:
	}
}

// settleForSpare ends the stream with the tail that a second request did not improve on.
func (b *body) settleForSpare() {
	b.held.Clear()
	b.held.Add(b.outage.spare)
	b.outage.spare = nil
	b.stream.history.Stop()
	var tail sse.Block
	b.scanner.Restart()
	b.scanner.Next(b.held.Bytes(), &tail)
	tail = b.scanner.Rest(b.held.Bytes())
	b.finishWith(&tail)
}

// restarted ends a stream whose resumed connection contradicts it.
func (b *body) restarted() {
	b.settle()
	switch b.outage.reason {
	case probe:
		b.err = io.EOF
	case confirm:
		b.settleForSpare()
	default:
		b.fail(&problem{ErrRestarted, errors.New("the server did not go on from the cursor"),
			failure.AllowGaps})
	}
}
