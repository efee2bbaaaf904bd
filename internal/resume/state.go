// Package resume keeps a stream going by its cursor, as standard SSE does: it follows
// that cursor, drops what a new connection sends again, and works out what a close means.
// A stream with no way back is the simplest case of it.
package resume

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// errConflict ends a connection that contradicts what the caller has had.
var errConflict = errors.New("the server did not go on from the cursor")

// A state is what a stream's units have said so far. It is the frame.Inspector of a Resumer.
type state struct {
	tracker *completion.Tracker
	route   route

	cursor   cursor
	filter   replay.Filter
	saved    savedEvent
	greeting *greeting // nil for a stream that can have none
	counts   reconnect.Counts
	trail    *reconnect.Trail // nil unless it is wanted

	// resumable says that the rules in force have a way back, so that repeats are possible.
	resumable   bool
	timesEvents bool // see reconnect.Silence.TimesEvents
	begun       bool // some unit has come
	sawFields   bool
	showsText   bool // the caller has the start of a line of raw text
}

func (s *state) start(req *http.Request) {
	s.cursor.start = request.Cursor(req)
	s.cursor.value = []byte(s.cursor.start)
	s.followRules()
	if rules := s.rules(); s.route.exists(rules) {
		s.saved = newSavedEvent(SavedCursor(req, rules))
	}
}

// followRules takes the cursor, and the way back, from the rules that have just come into force.
func (s *state) followRules() {
	rules := s.tracker.InForce()
	s.cursor.follow(rules.Cursor, s.route.location != nil)
	s.resumable = s.route.exists(rules)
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
		delivered: s.counts.Delivered(), onlyGreeted: s.greeting.isAll(),
	}
}

// Report implements reconnect.Resumer.
func (s *state) Report(p *reconnect.Progress) {
	p.SetFrom(s.tracker)
	p.Counts = s.counts
	p.Cursor = reconnect.CopyInto(p.Cursor, s.cursor.value)
}

// Trail implements reconnect.Resumer.
func (s *state) Trail() *reconnect.Trail {
	s.trail = cmp.Or(s.trail, new(reconnect.Trail))
	return s.trail
}

// expectRepeats starts looking for them, on a new connection.
func (s *state) expectRepeats(fromStart bool) {
	s.filter.Resume(replay.Connection{
		HasCursor: len(s.cursor.value) > 0, FromStart: fromStart, AllowGaps: s.tracker.InForce().AllowGaps, Events: s.counts.Events,
	})
}

// SeeStart holds half a unit back only where something is gained: the stream could be
// resumed, or the cut be noticed. Raw text may have no line end for a long time.
func (s *state) SeeStart(unit []byte) (hold bool) {
	switch {
	case s.route.lines:
		return s.resumable || s.tracker.Holds(unit)
	case s.sawFields || (s.resumable && !s.route.needsCursor(s.rules())) || len(s.cursor.value) > 0:
	case s.showsText || sse.OpeningOf(unit) == sse.AsText:
		s.showsText = true
		return false
	}
	return s.resumable || s.tracker.Holds(unit)
}

// Take implements frame.Inspector.
func (s *state) Take(b *sse.Block) (frame.Verdict, error) {
	s.begun, s.showsText = true, false
	if b.Kind == sse.Fields {
		return s.takeFields(b, true)
	}
	if b.Kind == sse.Comment {
		s.counts.Comments++
	}
	if s.filter.InReplay() {
		return frame.Drop, nil
	}
	if b.Kind == sse.Text {
		if s.greeting.isAwaited() {
			return frame.Drop, errOtherGreeting
		}
		s.counts.Text++
		s.greeting = nil
	}
	return frame.Keep, s.tracker.See(b)
}

// takeFields judges whether the caller is to have a block, and if so learns from it.
// A heartbeat comes alone, so it need not be looked for among many.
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
	isHeartbeat := mayBeHeartbeat && s.counts.NoteHeartbeat(b, s.tracker.InForce())
	verdict, err := s.judge(b, next, isHeartbeat)
	if err == nil && verdict == frame.Keep {
		err = s.tracker.Admit(b)
	}
	if err != nil {
		return frame.Drop, err
	}
	if verdict == frame.Keep {
		s.cursor.advance(b, next)
	}
	if s.saved.expected() && s.saved.take(next, b.IsEvent()) {
		verdict = frame.Drop // the tracker and the filter have learnt from it all the same
	}
	switch {
	case !b.IsEvent():
	case verdict == frame.Drop:
		s.counts.Replayed++
	default:
		if s.counts.Events++; s.trail != nil && !s.cursor.isID() {
			s.trail.Add(s.counts.Events, s.cursor.value)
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

// TakeBurst cannot leave an event out, so it stands aside while one could be a repeat.
func (s *state) TakeBurst(scanner *sse.Scanner, buf []byte) (size int, err error) {
	if s.filter.Active() || s.saved.expected() {
		return 0, nil
	}
	var room [sse.BurstEvents]sse.SimpleEvent
	var b sse.Block
	for size < len(buf) {
		rest, from := buf[size:], size
		events := scanner.Burst(rest, room[:])
		if len(events) == 0 {
			break
		}
		s.begun = true
		mayBeHeartbeat := s.timesEvents || s.greeting.isAll() || (from == 0 && len(events) == 1)
		if last := len(events) - 1; !mayBeHeartbeat && s.cursor.isID() && s.tracker.MaySkip() {
			s.skip(rest, events[:last])
			events = events[last:]
		}
		for i := range events {
			b.ID, b.Type, b.Data = events[i].Fields(rest)
			if _, err := s.takeFields(&b, mayBeHeartbeat); err != nil {
				return size, err
			}
			size = from + events[i].End
		}
	}
	return size, nil
}

// TakeRecords implements frame.RecordInspector, for the records of a known API, which are only watched.
func (s *state) TakeRecords(splitter record.Splitter, buf []byte, r *record.Record) (size int, err error) {
	if s.tracker.Unclaimed() || s.tracker.InForce().Heartbeat != nil {
		return 0, nil
	}
	for b := new(sse.Block); ; s.counts.Events++ {
		n, _ := splitter.Next(buf[size:], r) // the framer meets the error too
		b.Type, b.Data, *r = r.Type, r.Data, record.Record{}
		if n == 0 || b.Data == nil {
			return size + n, nil
		}
		if err := s.tracker.Admit(b); err != nil {
			return size, err
		}
		size += n
	}
}

// skip takes events that no rule needs to see, so that the cursor moves once for all of them.
func (s *state) skip(buf []byte, events []sse.SimpleEvent) {
	var b sse.Block
	var lastID []byte
	for i := range events {
		if events[i].HasType() {
			b.ID, b.Type, b.Data = events[i].Fields(buf)
			_ = s.tracker.Admit(&b) // with no rules it refuses nothing
		}
	}
	if s.resumable {
		lastID = s.filter.AdmitBurst(buf, events, s.cursor.value)
	}
	for i := len(events) - 1; i >= 0 && lastID == nil && !s.resumable; i-- {
		lastID, _, _ = events[i].Fields(buf)
	}
	s.cursor.advance(new(sse.Block), lastID)
	s.counts.Events += int64(len(events))
}
