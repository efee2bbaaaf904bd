package transport

import (
	"bytes"

	"github.com/stitch/stitch/internal/sse"
)

// stream is what the accepted blocks have told us.
type stream struct {
	rules    *Rules
	cursorOf func(Event) []byte // nil: the id field
	cursor   []byte
	// id follows the id field beside a cursor of the rules' own, when the
	// response named a Content-Location, which goes by id.
	id      []byte
	keepsID bool
	history history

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
func (s *stream) take(b *sse.Block) novelty {
	result := fresh
	switch b.Kind {
	case sse.Fields:
		result = s.takeFields(b)
	case sse.Comment, sse.Text:
		if s.history.behind() {
			result = repeat
		} else if b.Kind == sse.Text {
			s.news++
		}
	case sse.BOM:
		if s.begun {
			result = repeat
		}
	case sse.LineFeed:
		if s.dropped {
			result = repeat
		}
	}
	s.dropped = result != fresh
	s.begun = s.begun || !s.dropped
	return result
}

func (s *stream) takeFields(b *sse.Block) novelty {
	e := Event{ID: b.ID, Type: b.Type, Data: b.Data}
	if !b.Multiline {
		return s.takeEvent(&e, b.Raw)
	}
	joined := getBuffer(len(b.Raw))
	defer putBuffer(joined)
	e.Data = b.AppendData(*joined)
	return s.takeEvent(&e, b.Raw)
}

func (s *stream) takeEvent(e *Event, raw []byte) novelty {
	onlyRetry := e.Data == nil && e.ID == nil && e.Type == nil
	cursor := e.ID
	if s.cursorOf != nil && !onlyRetry {
		cursor = s.cursorOf(*e)
	}
	key, current := cursor, s.cursor
	if s.keepsID && e.ID != nil {
		key, current = e.ID, s.id
	}

	r := record{digest: digestOf(key, e, raw), key: key, isEvent: e.Data != nil}
	r.moves = key != nil && !bytes.Equal(key, current)
	if result := s.history.admit(&r, s.rules.AllowGaps); result != fresh {
		if result == repeat && r.isEvent {
			s.replayed++
		}
		return result
	}

	if cursor != nil {
		s.cursor, s.cleared = keep(s.cursor, cursor), len(cursor) == 0
	}
	if s.keepsID && e.ID != nil {
		s.id = keep(s.id, e.ID)
	}
	if r.isEvent {
		s.events++
		s.news++
	}
	if r.isEvent || e.Type != nil {
		s.saidDone = saysDone(e)
	}
	if rule := s.rules.Terminal; rule != nil && !onlyRetry && !s.terminal {
		s.terminal = rule(*e)
	}
	if rule := s.rules.MayEnd; rule != nil && !onlyRetry && !s.mayEnd {
		s.mayEnd = rule(*e)
	}
	return fresh
}

const doneData = "[DONE]"

func saysDone(e *Event) bool {
	switch string(e.Type) {
	case "done", "end", "complete":
		return true
	}
	return string(e.Data) == doneData
}

// keep copies value into buf, unless a huge cursor has left buf far too large.
func keep(buf, value []byte) []byte {
	if cap(buf) > 256 && cap(buf) > 4*len(value) {
		buf = nil
	}
	return append(buf[:0], value...)
}
