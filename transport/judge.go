package transport

import (
	"cmp"
	"net/http"

	"github.com/stitch/stitch/internal/ends"
	"github.com/stitch/stitch/internal/sse"
)

// A judge applies an API's rules to the blocks of one stream: whose stream it is,
// and what it has said about its end. The transport and the relay both use it.
type judge struct {
	matcher  matcher
	end      endMark
	json     jsonBody
	sawEvent bool
	falseEnd bool // Rules.FalseEnd has been met
}

// awaitsEndMark reports whether the stream has a Terminal rule, or is a known API's
// as far as anyone can tell and has yet to send an event.
func (j *judge) awaitsEndMark() bool {
	m := &j.matcher
	return m.rules.Terminal != nil || m.expected() != nil || (needsEvidence(m.rules) && !j.sawEvent)
}

// needsEndMark reports whether a close is a drop, unless j.end says otherwise.
func (j *judge) needsEndMark() bool { return j.awaitsEndMark() && j.json != wholeJSON }

// complete reports whether a caller that stops here has had the whole stream.
func (j *judge) complete() bool {
	return j.end >= mayEndMark || (j.end == doneMark && endsByConvention(j.matcher.rules))
}

// seeText takes a line that is not SSE.
func (j *judge) seeText(b *sse.Block) {
	j.json = j.json.after(b)
	j.matcher.seeOther()
}

// identify lets a block of fields, whose data is joined, show whose stream this is.
// It reports whether that has changed the rules.
func (j *judge) identify(b *sse.Block) bool {
	j.json = notJSON
	if !j.matcher.undecided() || !b.IsEvent() || !j.matcher.seeEvent(eventOf(b)) {
		return false
	}
	j.end = noMark
	return true
}

// admit takes a block after identify, unless it is a duplicate. It reports false
// for one that must not be passed on, which ends the stream.
func (j *judge) admit(b *sse.Block) bool {
	rules := j.matcher.rules
	if b.IsEvent() {
		if rules.FalseEnd != nil && j.end != terminalMark && rules.FalseEnd(eventOf(b)) {
			j.falseEnd = true
			return false
		}
		j.sawEvent = true
	}
	j.end = j.end.after(b, rules)
	return true
}

// seeTail learns what it can from the unfinished block in which a connection ended
// cleanly. It reports whether that has changed the rules.
func (j *judge) seeTail(tail *sse.Block, shape sse.Shape) bool {
	switch {
	case tail.Kind == sse.Text && !sse.StartsField(tail.Raw):
		j.seeText(tail)
	case tail.IsEvent() && shape == sse.WholeTail && j.matcher.undecided():
		return j.identify(joined(tail))
	}
	return false
}

// joined returns b with all of its data lines in Data.
func joined(b *sse.Block) *sse.Block {
	if !b.Multiline {
		return b
	}
	whole := *b
	whole.Data = b.JoinedData()
	return &whole
}

// judges is embedded in RoundTripper, where package ends finds it.
type judges = ends.Source

func (p *Policy) judges() ends.Judges {
	return ends.Judges{ForEvents: p.newJudge, ForAnswer: p.newRelayRecordJudge}
}

// newJudge returns the judge of a stream that a relay's handler writes.
func (p *Policy) newJudge(req *http.Request, header http.Header) ends.Judge {
	rules, candidates := askProtocols(p, req, nil)
	return &relayJudge{judge{matcher: newMatcher(rules, candidates, header)}}
}

// A relayJudge judges a stream as the transport does when it has no way to resume.
type relayJudge struct{ judge judge }

func (r *relayJudge) See(b *sse.Block) error {
	switch b.Kind {
	case sse.Text:
		r.judge.seeText(b)
	case sse.Fields:
		b = joined(b)
		r.judge.identify(b)
		if !r.judge.admit(b) {
			return errFalseEnd
		}
	default:
	}
	return nil
}

func (r *relayJudge) Terminated() bool { return r.judge.end == terminalMark }

func (r *relayJudge) EndsIn(tail *sse.Block, shape sse.Shape) bool {
	j := &r.judge
	j.seeTail(tail, shape)
	e := ending{clean: true, tail: shape, end: j.end, needsEndMark: j.needsEndMark(), knowsEnd: r.rules().MayEnd != nil, way: noWay}
	e.lastTail = shape >= sse.PlausibleTail && isLastEvent(tail, r.rules())
	return e.decide() == finishWithTail
}

func (r *relayJudge) Protocol() string { return r.rules().Name }

func (r *relayJudge) rules() *Rules {
	return cmp.Or(r.judge.matcher.expected(), r.judge.matcher.rules)
}
