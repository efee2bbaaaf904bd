package transport

import (
	"bytes"

	"github.com/stitch/stitch/internal/sse"
)

// A cursor is the place that a stream has reached.
type cursor struct {
	value   []byte
	cleared bool               // the server emptied it, which is not the same as never giving one
	find    func(Event) []byte // Rules.Cursor; nil means the id field
	// lastID follows the id field beside find, when the response named a
	// Content-Location, which goes by id. It is nil otherwise.
	lastID []byte
}

func newCursor(start string, find func(Event) []byte, hasLocation bool) cursor {
	c := cursor{value: []byte(start), find: find}
	if hasLocation && find != nil {
		c.lastID = []byte(start)
	}
	return c
}

// in returns the cursor that a block sets, or nil.
func (c *cursor) in(b *sse.Block) []byte {
	if c.find != nil && isForRules(b) {
		return c.find(eventOf(b))
	}
	return b.ID
}

// key returns what the replay filter knows a block by, and whether that is a step forward.
func (c *cursor) key(b *sse.Block, next []byte) (key []byte, moves bool) {
	if c.lastID != nil && b.ID != nil {
		return b.ID, differs(b.ID, c.lastID)
	}
	return next, next != nil && differs(next, c.value)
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

// useIDs makes the id field the cursor from now on.
func (c *cursor) useIDs() { *c = cursor{value: c.id(), cleared: c.cleared} }

// differs looks at the last byte first, which is where one id differs from the next.
func differs(a, b []byte) bool {
	n := len(a)
	return n != len(b) || (n > 0 && a[n-1] != b[n-1]) || !bytes.Equal(a, b)
}

// copyInto reuses buf for value, unless a huge cursor has left it far too large.
func copyInto(buf, value []byte) []byte {
	if cap(buf) > 256 && cap(buf) > 4*len(value) {
		buf = []byte{}
	}
	return append(buf[:0], value...)
}
