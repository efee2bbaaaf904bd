// Package replay recognises the blocks that a resumed connection sends again.
// The rules are under "Replays" in docs/behaviour.md.
//
// A block's key is its id, or the cursor that an API's rules find in it. The
// greeting is the id-less blocks that open a stream, before its first key.
package replay

import "github.com/stitch/stitch/internal/sse"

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

// Resume starts looking for duplicates, on a new connection. events counts those delivered so far.
func (f *Filter) Resume(hasCursor bool, events int64) {
	f.match = newMatch(&f.history, hasCursor, events)
}

// Stop takes all further blocks to be new.
func (f *Filter) Stop() { f.match = nil }

// Active reports whether the next block could be anything but new.
func (f *Filter) Active() bool { return f.match != nil }

// InReplay reports whether the connection is in the middle of a replay.
func (f *Filter) InReplay() bool { return f.match != nil && f.match.inReplay() }

// Admit judges a block, whose data is joined, and remembers it if it is new.
// With allowGaps, a block in conflict starts the stream afresh.
func (f *Filter) Admit(b *sse.Block, key []byte, movesCursor, allowGaps bool) Verdict {
	sum := checksumOf(key, b)
	if f.match != nil {
		if verdict := f.advanceMatch(sum, key, movesCursor, allowGaps); verdict != New {
			return verdict
		}
	}
	if len(key) == 0 {
		f.history.after.add(sum)
	} else {
		f.history.add(sum, key, movesCursor)
	}
	return New
}

func (f *Filter) advanceMatch(sum Checksum, key []byte, movesCursor, allowGaps bool) Verdict {
	switch verdict := f.match.advance(sum, key, movesCursor); {
	case verdict == Conflict && allowGaps:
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
