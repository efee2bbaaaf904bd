package transport

import "github.com/stitch/stitch/internal/sse"

// burstEvents spreads the cost of a burst thinly, and keeps its array small on the stack.
const burstEvents = 16

// takeBurst is a shortcut for Scanner.Next and take over the usual events at the
// start of buf. It returns their size. All of them are fresh: it does nothing
// while a replay may be going on.
func (s *stream) takeBurst(scanner *sse.Scanner, buf []byte) (size int) {
	if s.history.replay != nil {
		return 0
	}
	var room [burstEvents]sse.Usual
	for {
		rest := buf[size:]
		events := scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size
		}
		size += events[len(events)-1].End

		// Only rules need to see every event. Without them, the last says all there is to know.
		if s.cursorOf == nil && s.rules.Terminal == nil && s.rules.MayEnd == nil {
			s.skim(rest, events[:len(events)-1])
			events = events[len(events)-1:]
		}
		var b sse.Block
		for i := range events {
			b.ID, b.Type, b.Data = events[i].ID(rest), events[i].Type(rest), events[i].Data(rest)
			s.take(&b)
		}
	}
}

// skim counts and remembers fresh events, and moves the cursor once for them all.
func (s *stream) skim(buf []byte, events []sse.Usual) {
	cursor, set := s.cursor, false
	for i := range events {
		e := &events[i]
		id := e.ID(buf)
		d := eventDigest(id, e.Type(buf), e.Data(buf))
		if len(id) > 0 {
			s.history.remember(d, id, differs(id, cursor))
		} else {
			s.history.after.add(d, true)
		}
		if id != nil {
			cursor, set = id, true
		}
	}
	if set {
		s.moveTo(cursor)
	}
	s.events += int64(len(events))
	s.news += int64(len(events))
}
