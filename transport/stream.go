package transport

import (
	"bytes"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// A snapshot is a stream's progress at one moment.
type snapshot struct {
	rules          *Rules
	cursor, lastID string
	cursorCleared  bool
	delivered      int64
}

// stream is what the accepted blocks have told us.
type stream struct {
	rules    *Rules
	cursorOf func(Event) []byte // nil: the id field
	cursor   []byte
	// id follows the id field beside a cursor of the rules' own, when the
	// response named a Content-Location, which goes by id.
	id      []byte
	keepsID bool
	history replay.Filter

	events, replayed int64
	news             int64 // events and other text that the caller has had

	begun    bool // the caller has had a byte
	dropped  bool // the last block was not delivered
	cleared  bool // the server emptied the cursor
	terminal bool
	mayEnd   bool
	saidDone bool // the last event was one that servers commonly end with
}

func (s *stream) begin(rules *Rules, cursor string, hasLocation bool) {
	s.rules, s.cursorOf, s.cursor = rules, rules.Cursor, []byte(cursor)
	if s.keepsID = hasLocation && rules.Cursor != nil; s.keepsID {
		s.id = []byte(cursor)
	}
}

// goByID makes the id field the cursor from now on.
func (s *stream) goByID() {
	if s.keepsID {
		s.cursor, s.id, s.cursorOf, s.keepsID = s.id, nil, nil, false
	}
}

// complete reports whether a caller that stops here has had the whole stream.
func (s *stream) complete() bool {
	return s.terminal || s.mayEnd || (s.saidDone && s.endsByConvention())
}

func (s *stream) endsByConvention() bool {
	return s.rules.Terminal == nil && s.rules.Close == CloseProbe
}

// take decides whether the caller gets a block, and if so learns from it.
func (s *stream) take(b *sse.Block) (result replay.Verdict) {
	switch {
	case b.Kind != sse.Fields:
		result = s.takeLoose(b.Kind)
	case b.Multiline:
		result = s.takeJoined(b)
	default:
		result = s.takeFields(b)
	}
	s.dropped = result != replay.New
	s.begun = s.begun || !s.dropped
	return result
}

// takeLoose judges what comes between events.
func (s *stream) takeLoose(kind sse.Kind) replay.Verdict {
	switch {
	case kind == sse.BOM && s.begun, kind == sse.LineFeed && s.dropped:
		return replay.Duplicate
	case (kind == sse.Comment || kind == sse.Text) && s.history.InReplay():
		return replay.Duplicate
	case kind == sse.Text:
		s.news++
	}
	return replay.New
}

func (s *stream) takeJoined(b *sse.Block) replay.Verdict {
	buf := buffer.Get(len(b.Raw))
	defer buffer.Put(buf)
	joined := *b
	joined.Data = b.AppendData(*buf)
	return s.takeFields(&joined)
}

// takeFields runs for every event. It passes b on by pointer, and fills in the
// record field by field: copying a struct that has just been written stalls the processor.
func (s *stream) takeFields(b *sse.Block) replay.Verdict {
	forRules := b.Data != nil || b.ID != nil || b.Type != nil // not a retry alone
	cursor := b.ID
	if s.cursorOf != nil && forRules {
		cursor = s.cursorOf(eventOf(b))
	}
	key, current := cursor, s.cursor
	if s.keepsID && b.ID != nil {
		key, current = b.ID, s.id
	}

	if result := s.history.Admit(b, key, key != nil && differs(key, current), s.rules.AllowGaps); result != replay.New {
		if result == replay.Duplicate && b.IsEvent() {
			s.replayed++
		}
		return result
	}

	if cursor != nil {
		s.moveTo(cursor)
	}
	if s.keepsID && b.ID != nil {
		s.id = keep(s.id, b.ID)
	}
	if b.IsEvent() {
		s.events++
		s.news++
	}
	if b.IsEvent() || b.Type != nil {
		s.saidDone = saysDone(b)
	}
	if rule := s.rules.Terminal; rule != nil && forRules && !s.terminal {
		s.terminal = rule(eventOf(b))
	}
	if rule := s.rules.MayEnd; rule != nil && forRules && !s.mayEnd {
		s.mayEnd = rule(eventOf(b))
	}
	return replay.New
}

func (s *stream) moveTo(cursor []byte) {
	s.cursor, s.cleared = keep(s.cursor, cursor), len(cursor) == 0
}

func eventOf(b *sse.Block) Event { return Event{ID: b.ID, Type: b.Type, Data: b.Data} }

// differs looks at the last byte first, which is where one id differs from the next.
func differs(a, b []byte) bool {
	n := len(a)
	return n != len(b) || (n > 0 && a[n-1] != b[n-1]) || !bytes.Equal(a, b)
}

func saysDone(b *sse.Block) bool {
	switch string(b.Type) {
	case "done", "end", "complete":
		return true
	}
	return string(b.Data) == sse.Done
}

// keep copies value into buf, unless a huge cursor has left buf far too large.
func keep(buf, value []byte) []byte {
	if cap(buf) > 256 && cap(buf) > 4*len(value) {
		buf = nil
	}
	return append(buf[:0], value...)
}
