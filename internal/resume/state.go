// Package resume keeps a stream going by its cursor, as standard SSE does: it follows
// that cursor, drops what a new connection sends again, and works out what a close means.
// A stream with no way back is the simplest case of it.
package resume

import (
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// errConflict ends a connection that contradicts what the caller has had.
var errConflict = errors.New("the server did not go on from the cursor")

// A state is what a stream's units have said so far. It is the frame.Inspector of a Resumer.
type state struct {
	reconnect.Counts
	tracker *completion.Tracker
	route   route

	cursor   cursor
	filter   replay.Filter
	greeting *greeting // nil for a stream that can have none

	// resumable says that the rules in force have a way back, so that repeats are possible.
	resumable   bool
	watchesEnd  bool // these are lines or frames, and after the first only the end matters
	timesEvents bool // see reconnect.Silence.TimesEvents
	begun       bool // some unit has come
	sawFields   bool
	resumed     bool // the connection is not the first
	// awaitsSaved says that the event of the caller's own cursor could still come, since a server
	// may open with it. Only its cursor is known, so nothing older can be told from news.
	awaitsSaved bool
	showsText   bool // the caller has the start of a line of raw text
}

func (s *state) start(req *http.Request) {
	s.cursor.start = request.Cursor(req)
	s.cursor.value = []byte(s.cursor.start)
	s.followRules()
	// Programs send 0 to ask for everything, event 0 included.
	s.awaitsSaved = s.route.exists(s.rules()) && SavedCursor(req, s.rules()) != "" && s.cursor.start != "0"
}

// followRules takes the cursor, and the way back, from the rules that have just come into force.
func (s *state) followRules() {
	rules := s.tracker.InForce()
	s.cursor.follow(rules.Cursor, s.route.location != nil)
	s.resumable = s.route.exists(rules)
	s.watchesEnd = s.route.onlyWatched && rules.Cursor == nil && rules.Expired == nil && rules.Heartbeat == nil
}

// rules returns the rules to end or resume the stream by. Until it has said
// anything, they are those of the API that its request points to.
func (s *state) rules() *protocol.Rules {
	if string(s.cursor.value) == s.cursor.start {
		return s.tracker.Rules()
	}
	return s.tracker.InForce()
}

// place returns where the stream stands.
func (s *state) place() place {
	return place{
		rules: s.rules(), cursor: string(s.cursor.value), lastID: string(s.cursor.id()), cleared: s.cursor.cleared,
		delivered: s.Delivered(), onlyGreeted: s.greeting.isAll(),
	}
}

// Report implements reconnect.Resumer.
func (s *state) Report(p *reconnect.Progress) {
	p.SetFrom(s.tracker)
	p.Counts = s.Counts
	p.Cursor = reconnect.CopyInto(p.Cursor, s.cursor.value)
}

// expectRepeats starts looking for them, on a new connection.
func (s *state) expectRepeats(fromStart bool) {
	s.filter.Resume(replay.Connection{
		HasCursor: len(s.cursor.value) > 0, FromStart: fromStart, AllowGaps: s.tracker.InForce().AllowGaps, Events: s.Events,
	})
}

// SeeStart holds half a unit back only where something is gained: the stream could be
// resumed, or the cut be noticed. Raw text may have no line end for a long time.
func (s *state) SeeStart(unit []byte) (hold bool) {
	switch {
	case s.tracker.Format() != frame.Events:
		return s.resumable || s.tracker.Holds(unit)
	case s.sawFields || (s.resumable && !s.route.needsCursor(s.rules())) || len(s.cursor.value) > 0:
	case s.showsText || sse.OpeningOf(unit) == sse.AsText:
		s.showsText = true
		return false
	}
	return s.resumable || s.tracker.Holds(unit)
}

// takeOther is Take for a comment, or a line that is no SSE.
func (s *state) takeOther(b *sse.Block) (frame.Verdict, error) {
	if b.Kind == sse.Comment {
		s.Comments++
	}
	if s.filter.InReplay() {
		return frame.Drop, nil
	}
	if b.Kind == sse.Text {
		if s.greeting.isAwaited() {
			return frame.Drop, errOtherGreeting
		}
		s.Text++
		s.greeting = nil
	}
	return frame.Keep, s.tracker.See(b)
}

// Take implements frame.Inspector.
func (s *state) Take(b *sse.Block) (frame.Verdict, error) {
	if s.begun, s.showsText = true, false; b.Kind != sse.Fields {
		return s.takeOther(b)
	}
	if s.watchesEnd && s.sawFields {
		err := s.tracker.Admit(b)
		if err == nil {
			s.Events++
		}
		return frame.Keep, err
	}
	return s.takeFields(b, true)
}

// takeFields judges whether the caller is to have a block, and if so learns from it.
func (s *state) takeFields(b *sse.Block, mayBeHeartbeat bool) (frame.Verdict, error) {
	s.sawFields = true
	changed, err := s.tracker.Identify(b)
	if err != nil {
		return frame.Drop, err
	}
	if changed {
		s.followRules()
	}
	next := s.cursor.read(b)
	verdict, err := s.judge(b, next, mayBeHeartbeat && s.NoteHeartbeat(b, s.tracker.InForce()))
	if err == nil && verdict == frame.Keep {
		err = s.tracker.Admit(b)
	}
	if err != nil {
		return frame.Drop, err
	}
	if verdict == frame.Keep {
		s.cursor.advance(b, next)
	}
	switch {
	case !s.awaitsSaved || next == nil:
	case string(next) != s.cursor.start:
		s.awaitsSaved = false
	case b.IsEvent():
		s.awaitsSaved, verdict = false, frame.Drop // the tracker and the filter have learnt from it all the same
	}
	switch {
	case !b.IsEvent():
	case verdict == frame.Drop:
		s.Replayed++
	default:
		if s.Events++; s.Trail != nil && !s.cursor.isID() {
			s.Trail.Add(s.Events, s.cursor.value)
		}
	}
	return verdict, nil
}

// judge tells a new block from a repeat. next is the cursor that it sets.
func (s *state) judge(b *sse.Block, next []byte, isHeartbeat bool) (frame.Verdict, error) {
	if !s.resumable {
		return frame.Keep, nil
	}
	if s.greeting.isAll() && !isHeartbeat {
		if verdict, err := s.greeting.take(b, len(next) > 0); err != nil || verdict == frame.Drop {
			return verdict, err
		}
	}
	key, moves := s.cursor.key(b, next)
	if isHeartbeat && len(key) > 0 && !moves && s.filter.Active() && !s.filter.InReplay() {
		return frame.Keep, nil // it only repeats the cursor, as it may any number of times
	}
	switch s.filter.Admit(b, key, moves) {
	case replay.Duplicate:
		return frame.Drop, nil
	case replay.Conflict:
		return frame.Drop, errConflict
	default:
		return frame.Keep, nil
	}
}

// Skip implements frame.Skipper, for events that cannot be repeats.
// A heartbeat comes alone, so it need not be looked for among many, unless only events count.
func (s *state) Skip(buf []byte, events []sse.SimpleEvent) (n int, err error) {
	if s.filter.Active() || s.awaitsSaved || s.timesEvents || s.greeting.isAll() {
		return 0, nil
	}
	if !s.cursor.isID() || !s.tracker.TakesBursts() {
		for b := new(sse.Block); n < len(events); n++ {
			b.ID, b.Type, b.Data = events[n].Fields(buf)
			if _, err = s.takeFields(b, false); err != nil {
				break
			}
		}
		return n, err
	}
	n, err = s.tracker.SeeBurst(buf, events)
	events = events[:n]
	var lastID []byte
	if s.resumable {
		lastID = s.filter.AdmitBurst(buf, events, s.cursor.value)
	}
	for i := len(events) - 1; i >= 0 && lastID == nil && !s.resumable; i-- {
		lastID, _, _ = events[i].Fields(buf)
	}
	s.cursor.advance(new(sse.Block), lastID)
	s.Events += int64(n)
	return n, err
}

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
