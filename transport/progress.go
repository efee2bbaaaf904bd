package transport

import (
	"cmp"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

type counts struct {
	events     int64
	duplicates int64 // events that were dropped
	heartbeats int64 // events that Rules.Heartbeat knew, among both of those
	textLines  int64 // lines that are not SSE
	bytes      int64 // of an answer by byte
}

// add is the one accounting of events.
func (c *counts) add(n int, verdict replay.Verdict) {
	switch verdict {
	case replay.New:
		c.events += int64(n)
	case replay.Duplicate:
		c.duplicates += int64(n)
	case replay.Conflict:
	}
}

// delivered counts what the caller has had that it must not have twice.
func (c counts) delivered() int64 { return c.events + c.textLines + c.bytes }

// signsOfWork counts what shows that the server is not just keeping the connection open.
func (c counts) signsOfWork() int64 { return c.events + c.duplicates - c.heartbeats }

// progress is what a stream's blocks have told us so far.
type progress struct {
	hasLocation     bool
	countHeartbeats bool

	judge
	cursor cursor
	filter replay.Filter
	saved  savedEvent
	counts counts
	trail  cursorTrail
}

// A snapshot is a stream's progress at one moment.
type snapshot struct {
	counts
	rules *Rules

	cursor        string
	lastID        string // the cursor for a Content-Location
	cursorCleared bool

	end endMark
	// needsEndMark says that a close is a drop, unless end says otherwise.
	needsEndMark bool
	inReplay     bool
}

func (s *snapshot) lacksEndMark() bool { return s.needsEndMark && s.end < mayEndMark }

func newProgress(c *call, m matcher, r *route) progress {
	p := progress{hasLocation: r.location != nil, countHeartbeats: c.policy.EventTimeout > 0, judge: judge{matcher: m}}
	p.cursor.start = request.Cursor(c.req)
	p.cursor.value = []byte(p.cursor.start)
	p.cursor.follow(m.rules.Cursor, p.hasLocation)
	if rules := p.rules(); r.exists(rules) {
		p.saved = newSavedEvent(savedCursor(c.req, rules))
	}
	return p
}

func (p *progress) snapshot() *snapshot {
	return &snapshot{
		counts: p.counts, rules: p.rules(),
		cursor: string(p.cursor.value), lastID: string(p.cursor.id()), cursorCleared: p.cursor.cleared,
		end: p.end, needsEndMark: p.needsEndMark(), inReplay: p.filter.InReplay(),
	}
}

// rules returns the rules to end or resume the stream by. Until it has said
// anything, they are those of the API that its request points to.
func (p *progress) rules() *Rules {
	if p.matcher.undecided() && string(p.cursor.value) == p.cursor.start {
		return cmp.Or(p.matcher.expected(), p.matcher.rules)
	}
	return p.matcher.rules
}

// mayOpenWithState reports whether it takes a lookahead to judge a resumed connection's greeting.
func (p *progress) mayOpenWithState() bool {
	return p.filter.OpenedWithState() && p.cursor.isID() && len(p.cursor.value) > 0 && !p.matcher.rules.AllowGaps
}

// mayRepeat reports whether the next block could be one that the caller has had.
func (p *progress) mayRepeat() bool { return p.filter.Active() || p.saved.expected() }

// needsEachCursor reports whether Events is waiting for cursors that only the rules can find.
func (p *progress) needsEachCursor() bool { return p.trail.wanted && !p.cursor.isID() }

// resumed starts looking for duplicates, on a new connection.
func (p *progress) resumed(fromStart bool) {
	p.filter.Resume(replay.Connection{
		HasCursor: len(p.cursor.value) > 0, FromStart: fromStart, AllowGaps: p.matcher.rules.AllowGaps, Events: p.counts.events,
	})
}

// useIDs makes the id field the cursor from now on.
func (p *progress) useIDs() {
	if p.cursor.lastID != nil {
		p.cursor.follow(nil, true)
	}
}

// endReplay takes all further blocks to be new.
func (p *progress) endReplay() { p.filter.Stop() }

// passed takes the count of a stream whose blocks are not looked at.
func (p *progress) passed(t *sse.Tally) {
	p.counts.events = t.Events
	p.cursor.value = t.ID
}

// accept judges whether the caller is to have a block, and if so learns from it.
func (p *progress) accept(b *sse.Block) replay.Verdict {
	switch {
	case b.Kind != sse.Fields && p.filter.InReplay():
		return replay.Duplicate
	case b.Kind == sse.Text:
		p.counts.textLines++
		p.seeText(b)
		return replay.New
	case b.Kind != sse.Fields:
		return replay.New
	case !b.Multiline:
		return p.acceptFields(b)
	}
	buf := buffer.Get(len(b.Raw))
	defer buffer.Put(buf)
	whole := *b
	whole.Data = b.AppendData(*buf)
	return p.acceptFields(&whole)
}

// acceptFields takes a block whose data is joined.
func (p *progress) acceptFields(b *sse.Block) replay.Verdict {
	if p.identify(b) {
		p.followRules()
	}
	next := p.cursor.read(b)
	key, moves := p.cursor.key(b, next)
	verdict := p.filter.Admit(b, key, moves)
	if verdict == replay.New {
		if !p.admit(b) {
			return replay.Conflict
		}
		p.cursor.advance(b, next)
	}
	if p.saved.expected() && p.saved.take(next, b.IsEvent()) {
		verdict = replay.Duplicate // the judge and the filter have learnt from it all the same
	}
	if b.IsEvent() {
		p.counts.add(1, verdict)
		if verdict == replay.New && p.needsEachCursor() {
			p.trail.add(p.counts.events, p.cursor.value)
		}
	}
	if rule := p.matcher.rules.Heartbeat; p.countHeartbeats && rule != nil && b.IsEvent() && rule(eventOf(b)) {
		p.counts.heartbeats++
	}
	return verdict
}

// acceptBurst takes simple events from buf, while none can be a duplicate. It returns
// the size of those that the caller is to have: all, unless one is a false end.
func (p *progress) acceptBurst(buf []byte, events []sse.SimpleEvent) (size int) {
	var b sse.Block
	if rules := p.matcher.rules; p.cursor.isID() && !p.matcher.undecided() &&
		rules.Terminal == nil && rules.MayEnd == nil && rules.FalseEnd == nil && rules.Heartbeat == nil {
		// No rule needs to see them, so the cursor can move once for all but the last.
		last := len(events) - 1
		p.cursor.advance(&b, p.filter.AdmitBurst(buf, events[:last], p.cursor.value))
		p.counts.add(last, replay.New)
		events = events[last:]
	}
	for i := range events {
		b.ID, b.Type, b.Data = events[i].Fields(buf)
		if p.acceptFields(&b) != replay.New {
			break
		}
		size = events[i].End
	}
	return size
}

// followRules takes the cursor from the rules that have just come into force.
func (p *progress) followRules() { p.cursor.follow(p.matcher.rules.Cursor, p.hasLocation) }

// isForRules is false for a block that holds only a retry.
func isForRules(b *sse.Block) bool { return b.Data != nil || b.ID != nil || b.Type != nil }

func eventOf(b *sse.Block) Event { return Event{ID: b.ID, Type: b.Type, Data: b.Data} }
