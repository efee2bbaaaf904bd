package transport

import (
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// A cursor is the place that a stream has reached.
type cursor struct {
	start   string // the caller's own Last-Event-ID
	value   []byte
	cleared bool               // the server emptied it, which is not the same as never giving one
	find    func(Event) []byte // Rules.Cursor; nil means the id field
	// lastID follows the id field beside find, when the response named a
	// Content-Location, which goes by id. It is nil otherwise.
	lastID []byte
	// relay is set for a marked stream, whose cursor is the relay's whatever find says.
	relay *relayCursor
}

// follow makes find the way to the cursor. Ids that have come so far were not its kind.
func (c *cursor) follow(find func(Event) []byte, hasLocation bool) {
	id := c.id()
	c.find = find
	c.lastID = nil
	switch {
	case find == nil:
		c.value = id
	case c.relay == nil:
		if hasLocation {
			c.lastID = append([]byte{}, id...)
		}
		c.value = []byte(c.start)
		c.cleared = false
	}
}

// isID reports whether a block's id is all that moves the cursor.
func (c *cursor) isID() bool { return c.find == nil && !c.relay.counting() }

// read returns the cursor that a block sets, or nil. Each block must be read once.
func (c *cursor) read(b *sse.Block) []byte {
	next := b.ID
	if c.find != nil && isForRules(b) {
		next = c.find(eventOf(b)) // under a relay too, as other rules may share its state
	}
	if c.relay != nil {
		return c.relay.read(b)
	}
	return next
}

// key returns what the replay filter knows a block by, and whether that is a step forward.
func (c *cursor) key(b *sse.Block, next []byte) (key []byte, moves bool) {
	if c.lastID != nil && b.ID != nil {
		return b.ID, replay.Differs(b.ID, c.lastID)
	}
	return next, next != nil && replay.Differs(next, c.value)
}

// advance takes in an accepted block, and the cursor that it sets.
func (c *cursor) advance(b *sse.Block, next []byte) {
	if next != nil {
		c.value = copyInto(c.value, next)
		c.cleared = len(next) == 0
	}
	if c.lastID != nil && b.ID != nil {
		c.lastID = copyInto(c.lastID, b.ID)
	}
}

// id returns the cursor for a Content-Location.
func (c *cursor) id() []byte {
	if c.lastID != nil {
		return c.lastID
	}
	return c.value
}

// copyInto reuses buf for value, unless a huge cursor has left it far too large.
func copyInto(buf, value []byte) []byte {
	if cap(buf) > 256 && cap(buf) > 4*len(value) {
		buf = []byte{}
	}
	return append(buf[:0], value...)
}

// A relayCursor is the place in a relay's stream: the last id, or in a stream that
// has none, the number of events counted on from the mark.
type relayCursor struct {
	place wire.Place
	text  []byte
	sawID bool
}

func (r *relayCursor) counting() bool { return r != nil && !r.sawID }

func (r *relayCursor) read(b *sse.Block) []byte {
	r.sawID = r.sawID || b.ID != nil
	if r.sawID || !isForRules(b) {
		return b.ID
	}
	r.place.After++
	r.text = r.place.Append(r.text[:0])
	return r.text
}
