package transport

import "github.com/stitch/stitch/internal/sse"

// burstEvents spreads the cost of a burst thinly, and keeps its array small on the stack.
const burstEvents = 16

// takeBurst is a shortcut for Scanner.Next and take over the usual events at the
// start of buf. It returns their size. All of them are fresh: it does nothing
// while a replay may be going on.
func (s *stream) takeBurst(scanner *sse.Scanner, buf []byte) (size int) {
	if s.history.Active() {
		return 0
	}
	var room [burstEvents]sse.SimpleEvent
	for {
		rest := buf[size:]
		events := scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size
		}
		size += events[len(events)-1].End

		var b sse.Block
		for i := range events {
			b.ID, b.Type, b.Data = events[i].ID(rest), events[i].Type(rest), events[i].Data(rest)
			s.take(&b)
		}
	}
}
