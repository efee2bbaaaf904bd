package transport

import "github.com/stitch/stitch/internal/sse"

// An endMark is the strongest thing that a stream's events have said about its end.
type endMark uint8

const (
	noMark       endMark = iota
	doneMark             // the latest event is one that servers commonly end with
	mayEndMark           // Rules.MayEnd has been met
	terminalMark         // Rules.Terminal has been met
)

// after returns the mark once the stream has had b, whose data is joined.
func (m endMark) after(b *sse.Block, rules *Rules) endMark {
	switch {
	case m == terminalMark || !isForRules(b):
		return m
	case rules.Terminal != nil && rules.Terminal(eventOf(b)):
		return terminalMark
	case m == mayEndMark && rules.Reopens != nil && rules.Reopens(eventOf(b)):
		return noMark
	case m == mayEndMark || (rules.MayEnd != nil && rules.MayEnd(eventOf(b))):
		return mayEndMark
	case b.Data == nil && b.Type == nil:
		return m // an id alone
	case saysDone(b) && rules.Reopens == nil: // such rules follow the end by themselves
		return doneMark
	}
	return noMark
}

// isLastEvent reports whether tail, were it whole, would be the stream's last event.
func isLastEvent(tail *sse.Block, rules *Rules) bool {
	if !tail.IsEvent() {
		return false
	}
	e := eventOf(joined(tail))
	return (rules.Terminal != nil && rules.Terminal(e)) ||
		(rules.MayEnd != nil && rules.MayEnd(e)) ||
		(endsByConvention(rules) && !tail.Multiline && saysDone(tail))
}

func saysDone(b *sse.Block) bool {
	switch string(b.Type) {
	case "done", "end", "complete":
		return true
	}
	return string(b.Data) == sse.Done
}
