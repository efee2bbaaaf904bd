package transport

import "github.com/stitch/stitch/internal/sse"

// endsWith reports whether tail, were it whole, would be the stream's last event.
func (s *stream) endsWith(tail *sse.Block) bool {
	if !tail.IsEvent() {
		return false
	}
	e := Event{ID: tail.ID, Type: tail.Type, Data: tail.JoinedData()}
	return (s.rules.Terminal != nil && s.rules.Terminal(e)) ||
		(s.rules.MayEnd != nil && s.rules.MayEnd(e)) ||
		(s.endsByConvention() && !tail.Multiline && saysDone(tail))
}
