package consume

import (
	"net/http"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A Cursor finds the cursors in one stream's blocks, by the rules that a transport would use.
type Cursor struct{ rules *transport.Rules }

// NewCursor returns a Cursor for the stream that answered req with header.
func NewCursor(policy *transport.Policy, req *http.Request, _ http.Header) *Cursor {
	return &Cursor{rules: policy.RulesFor(req)}
}

// Rules returns the rules in force.
func (c *Cursor) Rules() *transport.Rules { return c.rules }

// Take is given the stream's blocks in order. It returns the cursor that b sets, or nil.
func (c *Cursor) Take(b *sse.Block) []byte {
	if c.rules.Cursor == nil || b.Kind != sse.Fields {
		return b.ID
	}
	return c.rules.Cursor(transport.Event{ID: b.ID, Type: b.Type, Data: b.JoinedData()})
}
