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

// A match is how far a resumed connection has come through a history.
type match struct {
	history   *history
	conn      Connection
	sawKey    bool
	fromStart bool
	next      int64 // the number of the block expected next, once one has been recognised
	older     Checksum
	between   eventSum
	greeting  runMatch
	after     runMatch
	// allowance ends a replay that goes round in circles.
	allowance int64
}

func newMatch(h *history, conn Connection) *match {
	return &match{
		history:   h,
		conn:      conn,
		greeting:  newRunMatch(h.greeting),
		after:     newRunMatch(h.after),
		allowance: 2*(h.count+conn.Events) + 1000,
	}
}

func (m *match) inReplay() bool { return m.beforeCursor() || m.unverified() }

func (m *match) beforeCursor() bool {
	return m.next > 0 && (m.next < m.history.atCursor || m.next < m.history.oldest())
}

func (m *match) unverified() bool { return m.greeting.unverified() || m.after.unverified() }

// advance takes the connection's next block.
func (m *match) advance(sum, typeName Checksum, key []byte, movesCursor bool) Verdict {
	var verdict Verdict
	switch {
	case !m.conn.HasCursor && (sum.isEvent() || len(key) > 0):
		return New
	case len(key) == 0:
		verdict = m.advanceIDLess(sum, typeName)
	case m.unverified():
		return Conflict
	default:
		verdict = m.advanceKeyed(sum, key, movesCursor)
		m.sawKey = m.sawKey || sum.isEvent() || verdict == Duplicate
	}
	if verdict == Duplicate && sum.isEvent() {
		m.allowance--
		if m.allowance < 0 {
			return Conflict
		}
	}
	return verdict
}

func (m *match) advanceIDLess(sum, typeName Checksum) Verdict {
	if m.beforeCursor() {
		if sum.isEvent() {
			m.between.add(eventSum{1, sum})
		}
		return Duplicate
	}
	if m.conn.AllowGaps && m.next == 0 && sum.isEvent() {
		return New // a live feed may well say the same again, and nothing shows a replay
	}
	if m.greeting.unverified() {
		return m.greeting.advance(sum)
	}
	verdict := m.after.advance(sum)
	isState := sum.isEvent() && !m.conn.FromStart && m.history.types.isState(typeName)
	if verdict == New && !m.sawKey && !isState {
		return m.greeting.advance(sum)
	}
	return verdict
}

func (m *match) advanceKeyed(sum Checksum, key []byte, movesCursor bool) Verdict {
	h := m.history
	switch at := h.find(sum, m.next); {
	case m.next > 0 && m.next < h.oldest():
		return m.passOlder(sum)
	case m.next == 0 && h.count > 0 && sum == h.first && at <= 0:
		if h.isMonotonous() {
			return Conflict
		}
		m.fromStart = true
		if h.oldest() > 0 {
			return m.passOlder(sum)
		}
		return m.reach(1)
	case at >= 0:
		return m.reach(at + 1)
	case !sum.isEvent() && (!movesCursor || m.beforeCursor()):
		return Duplicate // it only says where the connection is
	case m.beforeCursor():
		return Conflict
	case sum.isEvent() && !m.sawKey && h.count > 0 && Hash(key) == h.firstKey && (movesCursor || sum.sameType(h.first)):
		return Conflict // the first id with other content, and not another kind of event under the cursor's
	}
	return New
}

// passOlder drops a block from before the window, which can be checked only together with all of those.
func (m *match) passOlder(sum Checksum) Verdict {
	m.older = m.older.then(sum)
	if m.next+1 == m.history.oldest() && m.older != m.history.older {
		return Conflict
	}
	return m.reach(m.next + 1)
}

// reach notes that the replay has come as far as block next.
func (m *match) reach(next int64) Verdict {
	h := m.history
	m.next = next
	if next <= h.atCursor {
		m.after.rewind() // what follows the cursor's event is yet to come
	}
	// Fewer id-less events are no conflict: servers do not replay their pings.
	if m.fromStart && next == h.atCursor && m.between.count >= h.between.count && m.between != h.between {
		return Conflict
	}
	return Duplicate
}
