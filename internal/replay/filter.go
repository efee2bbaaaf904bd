// Package replay recognises the blocks that a resumed connection sends again.
//
// A block's key is its id, or the cursor that an API's rules find in it. The
// greeting is the id-less blocks that open a stream, before its first key.
package replay

import (
	"bytes"
	"slices"

	"github.com/stitch/stitch/internal/sse"
)

// A Verdict is what a Filter makes of a block.
type Verdict uint8

// The verdicts.
const (
	New       Verdict = iota
	Duplicate         // the caller has it already
	Conflict          // it contradicts what the caller has
)

// A Filter follows one stream. The zero value is ready to use, and must not be
// copied after that.
type Filter struct {
	history history
	match   *match // set from a reconnect until a new event moves the cursor
}

// A Connection is what is known of a resumed connection as it opens.
type Connection struct {
	HasCursor bool // it was asked for with one
	FromStart bool // it repeats the whole stream, so its greeting is no news even if it looks like state
	// AllowGaps lets a block in conflict start the stream afresh, and drops
	// id-less events only in a replay of blocks that have keys.
	AllowGaps bool
	Events    int64 // delivered so far
}

// Resume starts looking for duplicates, on a new connection.
func (f *Filter) Resume(conn Connection) { f.match = newMatch(&f.history, conn) }

// OpenedWithState reports whether an event of the greeting has been overtaken by
// a later one of its type. Should it come again, only FromStart makes it a duplicate.
func (f *Filter) OpenedWithState() bool { return f.history.types.anyState() }

// FitsGreeting reports whether b could be part of the greeting, sent again.
func (f *Filter) FitsGreeting(b *sse.Block) bool {
	if len(b.ID) > 0 || !b.IsEvent() {
		return len(b.ID) == 0
	}
	greeting := f.history.greeting
	return greeting != nil && (greeting.count > runWindow || slices.Contains(greeting.known, eventDigest(nil, b.Type, b.Data).sum))
}

// IsFirstKey reports whether key is that of the stream's first block with one.
func (f *Filter) IsFirstKey(key []byte) bool {
	return f.history.count > 0 && Hash(key) == f.history.firstKey
}

// Stop takes all further blocks to be new.
func (f *Filter) Stop() { f.match = nil }

// Active reports whether the next block could be anything but new.
func (f *Filter) Active() bool { return f.match != nil }

// InReplay reports whether the connection is in the middle of a replay.
func (f *Filter) InReplay() bool { return f.match != nil && f.match.inReplay() }

// Admit judges a block, whose data is joined, and remembers it if it is new.
func (f *Filter) Admit(b *sse.Block, key []byte, movesCursor bool) Verdict {
	d := digestOf(key, b)
	if f.match != nil {
		if verdict := f.advanceMatch(d.sum, d.typeName, key, movesCursor); verdict != New {
			return verdict
		}
	}
	f.history.remember(d, key, movesCursor)
	return New
}

// AdmitBurst is a shortcut for many calls of Admit, while the filter is not Active and
// ids are the keys. It returns the last id among the events, or nil.
func (f *Filter) AdmitBurst(buf []byte, events []sse.SimpleEvent, cursor []byte) (lastID []byte) {
	for i := range events {
		id, typ, data := events[i].Fields(buf)
		d := eventDigest(id, typ, data)
		if h := &f.history; id == nil && h.count == 0 {
			// This is all that remember would do, and a stream with no ids is faster without the call.
			h.types.open(d.typeName, d.sum)
			h.addIDLess(d.sum)
			continue
		}
		f.history.remember(d, id, id != nil && Differs(id, cursor))
		if id != nil {
			lastID = id
			cursor = id
		}
	}
	return lastID
}

func (f *Filter) advanceMatch(sum, typeName Checksum, key []byte, movesCursor bool) Verdict {
	switch verdict := f.match.advance(sum, typeName, key, movesCursor); {
	case verdict == Conflict && f.match.conn.AllowGaps:
		*f = Filter{}
	case verdict != New:
		return verdict
	case movesCursor && sum.isEvent():
		f.match = nil
	case len(key) > 0 && (movesCursor || f.history.count == 0):
		f.match.after = runMatch{} // the history is about to end that run
	}
	return New
}

// Differs compares two keys. It looks at the last byte first, which is where one id differs from the next.
func Differs(a, b []byte) bool {
	n := len(a)
	return n != len(b) || (n > 0 && a[n-1] != b[n-1]) || !bytes.Equal(a, b)
}
