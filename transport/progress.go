package transport

import (
	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// An endMark is the strongest thing that a stream's events have said about its end.
type endMark uint8

const (
	noMark       endMark = iota
	doneMark             // the latest event is one that servers commonly end with
	mayEndMark           // Rules.MayEnd has been met
	terminalMark         // Rules.Terminal has been met
)

type counts struct {
	events     int64
	duplicates int64 // events that were dropped
	textLines  int64 // lines that are not SSE
}

// delivered counts what the caller has had that it must not have twice.
func (c counts) delivered() int64 { return c.events + c.textLines }

// progress is what a stream's blocks have told us so far.
type progress struct {
	rules  *Rules
	cursor cursor
	filter replay.Filter
	counts counts
	end    endMark
}

// A snapshot is a stream's progress at one moment.
type snapshot struct {
	counts
	rules         *Rules
	cursor        string
	lastID        string // the cursor for a Content-Location
	cursorCleared bool
	end           endMark
	inReplay      bool
}

func (p *progress) snapshot() *snapshot {
	return &snapshot{
		counts: p.counts, rules: p.rules, end: p.end, inReplay: p.filter.InReplay(),
		cursor: string(p.cursor.value), lastID: string(p.cursor.id()), cursorCleared: p.cursor.cleared,
	}
}

// complete reports whether a caller that stops here has had the whole stream.
func (p *progress) complete() bool {
	return p.end >= mayEndMark || (p.end == doneMark && endsByConvention(p.rules))
}

// resumed starts looking for duplicates, on a new connection.
func (p *progress) resumed() { p.filter.Resume(len(p.cursor.value) > 0, p.counts.events) }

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
		return replay.New
	case b.Kind != sse.Fields:
		return replay.New
	case !b.Multiline:
		return p.acceptFields(b)
	}
	buf := buffer.Get(len(b.Raw))
	defer buffer.Put(buf)
	joined := *b
	joined.Data = b.AppendData(*buf)
	return p.acceptFields(&joined)
}

// acceptFields takes a block whose data is joined.
func (p *progress) acceptFields(b *sse.Block) replay.Verdict {
	next := p.cursor.in(b)
	key, moves := p.cursor.key(b, next)
	verdict := p.record(b, key, moves)
	if verdict == replay.New {
		p.cursor.advance(b, next)
		p.end = p.endAfter(b)
	}
	return verdict
}

// acceptBurst takes simple events from buf, while none can be a duplicate.
func (p *progress) acceptBurst(buf []byte, events []sse.SimpleEvent) {
	var b sse.Block
	if p.cursor.find == nil && p.rules.Terminal == nil && p.rules.MayEnd == nil {
		// No rule needs to see them, so the cursor can move once for all but the last.
		var id []byte
		previous := p.cursor.value
		for ; len(events) > 1; events = events[1:] {
			events[0].Describe(buf, &b)
			p.record(&b, b.ID, b.ID != nil && differs(b.ID, previous))
			if b.ID != nil {
				id = b.ID
				previous = id
			}
		}
		p.cursor.advance(&b, id)
	}
	for i := range events {
		events[i].Describe(buf, &b)
		p.acceptFields(&b)
	}
}

// record is the one accounting of an event: it is judged, remembered and counted here.
func (p *progress) record(b *sse.Block, key []byte, movesCursor bool) replay.Verdict {
	verdict := p.filter.Admit(b, key, movesCursor, p.rules.AllowGaps)
	switch {
	case !b.IsEvent():
	case verdict == replay.New:
		p.counts.events++
	case verdict == replay.Duplicate:
		p.counts.duplicates++
	}
	return verdict
}

// endAfter returns the stream's end mark once it has had b, whose data is joined.
func (p *progress) endAfter(b *sse.Block) endMark {
	switch rules := p.rules; {
	case p.end == terminalMark || !isForRules(b):
		return p.end
	case rules.Terminal != nil && rules.Terminal(eventOf(b)):
		return terminalMark
	case p.end == mayEndMark || (rules.MayEnd != nil && rules.MayEnd(eventOf(b))):
		return mayEndMark
	case b.Data == nil && b.Type == nil:
		return p.end // an id alone
	case saysDone(b):
		return doneMark
	}
	return noMark
}

// wouldEnd reports whether tail, were it whole, would be the stream's last event.
func (p *progress) wouldEnd(tail *sse.Block) bool {
	if !tail.IsEvent() {
		return false
	}
	e := Event{ID: tail.ID, Type: tail.Type, Data: tail.JoinedData()}
	return (p.rules.Terminal != nil && p.rules.Terminal(e)) ||
		(p.rules.MayEnd != nil && p.rules.MayEnd(e)) ||
		(endsByConvention(p.rules) && !tail.Multiline && saysDone(tail))
}

func endsByConvention(r *Rules) bool { return r.Terminal == nil && r.Close == CloseProbe }

func saysDone(b *sse.Block) bool {
	switch string(b.Type) {
	case "done", "end", "complete":
		return true
	}
	return string(b.Data) == sse.Done
}

// isForRules is false for a block that holds only a retry.
func isForRules(b *sse.Block) bool { return b.Data != nil || b.ID != nil || b.Type != nil }

func eventOf(b *sse.Block) Event { return Event{ID: b.ID, Type: b.Type, Data: b.Data} }
