package resume

import (
	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// A cursor is the place that a stream has reached.
type cursor struct {
	start   string // the caller's own Last-Event-ID
	value   []byte
	cleared bool                        // the server emptied it, which is not the same as never giving one
	find    func(protocol.Event) []byte // Rules.Cursor; nil means the id field
	// lastID follows the id field beside find, when the response named a
	// Content-Location, which goes by id. It is nil otherwise.
	lastID []byte
}

// follow makes find the way to the cursor. Ids that have come so far were not its kind.
func (c *cursor) follow(find func(protocol.Event) []byte, hasLocation bool) {
	id := c.id()
	c.find = find
	c.lastID = nil
	if find == nil {
		c.value = id
		return
	}
	if hasLocation {
		c.lastID = append([]byte{}, id...)
	}
	c.value = []byte(c.start)
	c.cleared = false
}

// isID reports whether a block's id is all that moves the cursor.
func (c *cursor) isID() bool { return c.find == nil }

// read returns the cursor that a block sets, or nil. Each block must be read once.
func (c *cursor) read(b *sse.Block) []byte {
	if c.find != nil && completion.HasFields(b) {
		return c.find(completion.EventOf(b))
	}
	return b.ID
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
		c.value = reconnect.CopyInto(c.value, next)
		c.cleared = len(next) == 0
	}
	if c.lastID != nil && b.ID != nil {
		c.lastID = reconnect.CopyInto(c.lastID, b.ID)
	}
}

// id returns the cursor for a Content-Location.
func (c *cursor) id() []byte {
	if c.lastID != nil {
		return c.lastID
	}
	return c.value
}
