package reconnect

import (
	"cmp"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// A Resumer is one way to keep a stream going. It is shown each unit, and told of each connection's end.
type Resumer interface {
	frame.Inspector
	// Report writes down where the stream stands, and reuses p.Cursor's memory.
	Report(p *Progress)
	// HasHadAll reports whether a connection that is still open has nothing more to give.
	HasHadAll() bool
	// Resume takes the end of a connection, whose whole units have all been handed over. It
	// gives the session a new one, or says how the stream ends.
	Resume(*Disconnect) Outcome
	// KeepTrail is that of Counts.
	KeepTrail() *Trail
}

// A Disconnect is how a connection ended. Its Err may be the Resumer's own, or the framer's.
type Disconnect struct {
	completion.Disconnect
	Pace Pace // with the stream's retry field
}

// Outage begins one for a stream that goes by these rules. header is its first response's.
func (d *Disconnect) Outage(cause error, rules *protocol.Rules, header http.Header) *Outage {
	o := &Outage{Cause: cause, Pace: d.Pace, Verify: rules.Verify, Header: header}
	o.Pace.Delay = rules.Delay
	return o
}

// An Outcome is what follows a Disconnect. The zero value is a complete stream.
type Outcome struct {
	// Resumed says that the session has a new connection, and Foreign that the response is
	// another service's, to be passed on as it is. Otherwise the stream ends.
	Resumed, Foreign bool
	// Problem is set if it ends partial.
	Problem *failure.Problem
	// Confirmed says that the server has answered that the stream is over.
	Confirmed bool
	// Reread, if set, replaces the bytes that the framer holds.
	Reread []byte
	// KeepTail says that those are the last unit, or that the new connection goes on from
	// their last byte. KeepDeferred keeps only the deferred units among them.
	KeepTail, KeepDeferred bool
}

// Progress is where a stream stands.
type Progress struct {
	Counts
	Protocol string
	Cursor   []byte
	// Failure is completion.Tracker's.
	Failure string
	// Complete says that a caller that stops here has had the whole stream.
	Complete bool
	// RunIsOver says that a relay's run needs no stop, whether or not its answer is complete.
	RunIsOver bool
	// Unclaimed says that the response may yet turn out to be another service's.
	Unclaimed bool
}

// SetFrom copies what t knows.
func (p *Progress) SetFrom(t *completion.Tracker) {
	p.Protocol, p.Failure, p.Complete, p.Unclaimed = t.Protocol(), t.Failure(), t.Complete(), t.Unclaimed()
}

// CopyInto reuses buf for a cursor, unless a huge one has left it far too large.
func CopyInto(buf, cursor []byte) []byte {
	if cap(buf) > 256 && cap(buf) > 4*len(cursor) {
		buf = []byte{}
	}
	return append(buf[:0], cursor...)
}

// Counts are what a stream has brought.
type Counts struct {
	Events   int64
	Replayed int64 // events that were dropped
	Text     int64 // lines that are not SSE
	Bytes    int64 // of an answer by byte
	Comments int64 // and other blocks that only keep the connection alive

	// Of Events and Replayed together, these are the heartbeats by Rules.Heartbeat, and by that or their type.
	ruleBeats, pings int64

	Trail *Trail // nil unless it is wanted
}

// KeepTrail starts a Trail, and returns it.
func (c *Counts) KeepTrail() *Trail {
	c.Trail = cmp.Or(c.Trail, new(Trail))
	return c.Trail
}

// NoteHeartbeat counts b, a block of fields, if it only keeps the connection alive.
func (c *Counts) NoteHeartbeat(b *sse.Block, rules *protocol.Rules) (isHeartbeat bool) {
	byRule := rules.Heartbeat != nil && rules.Heartbeat(completion.EventOf(b))
	switch string(b.Type) {
	case "ping", "keepalive", "keep-alive", "heartbeat":
	default:
		if !byRule {
			return false
		}
	}
	if !b.IsEvent() {
		c.Comments++
		return true
	}
	if c.pings++; byRule {
		c.ruleBeats++
	}
	return true
}

// Delivered counts what the caller has had that it must not have twice.
func (c *Counts) Delivered() int64 { return c.Events + c.Text + c.Bytes }

// A Trail holds the cursors of events that have been handed over, until their reader comes
// to them. It has only those that are not simply the last id. The rules cannot be asked
// again for them, since they keep state.
type Trail struct {
	cursors []byte
	marks   []trailMark
	next    int
}

type trailMark struct {
	event    int64 // from 1
	from, to int   // in cursors
}

// Add notes an event's cursor.
func (t *Trail) Add(event int64, cursor []byte) {
	if t.next == len(t.marks) {
		t.cursors, t.marks, t.next = t.cursors[:0], t.marks[:0], 0
	}
	t.marks = append(t.marks, trailMark{event, len(t.cursors), len(t.cursors) + len(cursor)})
	t.cursors = append(t.cursors, cursor...)
}

// Take returns an event's cursor, valid until the next Add, if the trail has one for it.
func (t *Trail) Take(event int64) ([]byte, bool) {
	if t == nil || t.next == len(t.marks) || t.marks[t.next].event != event {
		return nil, false
	}
	m := t.marks[t.next]
	t.next++
	return t.cursors[m.from:m.to], true
}
