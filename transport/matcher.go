package transport

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/request"
)

// A matcher knows which rules a stream goes by. A path is only a hint, so a
// protocol can offer its rules as a candidate, which waits for evidence.
type matcher struct {
	rules      *Rules // in force
	candidates []*Rules
	// sawOther says that something has come that no candidate knew.
	sawOther bool
}

// askProtocols returns the rules that hold for req without evidence. It appends
// to room the candidates that go before them, so that a request need not allocate.
func askProtocols(p *Policy, req *http.Request, room []*Rules) (rules *Rules, candidates []*Rules) {
	for _, protocol := range p.Protocols {
		if protocol == nil {
			continue
		}
		offered := protocol(req)
		if p.Endless && offered != nil && !offered.AnyPath && request.IsGET(req) {
			offered = endless(*offered)
		}
		switch {
		case offered == nil:
		case needsEvidence(offered), isForRecords(offered):
			room = append(room, offered)
		default:
			return offered, slices.DeleteFunc(room, isAnyPath)
		}
	}
	if describesAPI(&p.Rules) {
		room = slices.DeleteFunc(room, isAnyPath)
	}
	return &p.Rules, room
}

func isAnyPath(r *Rules) bool { return r.AnyPath }

// hintedRules returns the rules that a request points to, of those that askProtocols
// gave. Rules for lines or frames come last, since an event stream may share their path.
func hintedRules(p *Policy, rules *Rules, candidates []*Rules) *Rules {
	for _, c := range candidates {
		if !c.AnyPath && !isForRecords(c) {
			return c
		}
	}
	if rules != &p.Rules || describesAPI(rules) {
		return rules
	}
	return cmp.Or(firstHinted(candidates), rules)
}

// firstHinted returns the first candidate that the request itself points to, or nil.
func firstHinted(candidates []*Rules) *Rules {
	for _, c := range candidates {
		if !c.AnyPath {
			return c
		}
	}
	return nil
}

// newMatcher is for an event stream.
func newMatcher(rules *Rules, candidates []*Rules, header http.Header) matcher {
	return matchHeader(rules, slices.DeleteFunc(append([]*Rules(nil), candidates...), isForRecords), header)
}

// newRecordMatcher is for any other answer. It reports false if no candidate has its media type.
func newRecordMatcher(candidates []*Rules, header http.Header) (matcher, bool) {
	var waiting []*Rules
	for _, c := range candidates {
		switch {
		case !isForRecords(c) || !record.HasType(header.Get("Content-Type"), c.MediaType):
		case needsEvidence(c):
			waiting = append(waiting, c)
		default:
			return matchHeader(c, waiting, header), true
		}
	}
	return matchHeader(&noRules, waiting, header), len(waiting) > 0
}

// matchHeader starts with the evidence of the response's header.
func matchHeader(rules *Rules, candidates []*Rules, header http.Header) matcher {
	for _, c := range candidates {
		if c.RecognizeHeader != nil && c.RecognizeHeader(header) {
			return matcher{rules: c}
		}
	}
	return matcher{rules: rules, candidates: candidates}
}

// undecided reports whether an event could still change the rules.
func (m *matcher) undecided() bool { return len(m.candidates) > 0 }

// expected returns the candidate that the request points to, for as long as
// nothing has spoken for it or against it. Otherwise it returns nil.
func (m *matcher) expected() *Rules {
	if m.sawOther {
		return nil
	}
	return firstHinted(m.candidates)
}

// seeEvent reports whether e has put a candidate's rules in force.
func (m *matcher) seeEvent(e Event) bool {
	for _, c := range m.candidates {
		if c.Recognize != nil && c.Recognize(e) {
			*m = matcher{rules: c}
			return true
		}
	}
	m.seeOther()
	return false
}

// seeOther notes content that no candidate knows. It may be a gateway's own, so
// the candidates stay, except those that only an opening event can show.
func (m *matcher) seeOther() {
	if m.sawOther {
		return
	}
	m.sawOther = true
	m.candidates = slices.DeleteFunc(m.candidates, func(c *Rules) bool { return c.AnyPath || c.Recognize == nil })
}

// giveUp keeps the rules in force for good.
func (m *matcher) giveUp() { m.candidates = nil }

// inherit takes over what another transport's matcher knows of the same stream.
func (m *matcher) inherit(other *matcher) {
	if needsEvidence(other.rules) {
		*m = matcher{rules: other.rules}
		return
	}
	m.candidates = append(m.candidates, other.candidates...)
}
