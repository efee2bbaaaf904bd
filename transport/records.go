package transport

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/ends"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
)

// A recordJudge shows a judge the lines or frames of one answer, each as an event.
// The watcher and the relay both use it.
type recordJudge struct {
	judge
	splitter record.Splitter
	isLines  bool
	limit    int // Policy.MaxEventSize
	counts   counts
	// foreign says that the answer is another service's. It is looked at no further.
	foreign bool

	record record.Record
	block  sse.Block
}

func newRecordJudge(m matcher, header http.Header, p *Policy) recordJudge {
	mediaType := header.Get("Content-Type")
	return recordJudge{judge: judge{matcher: m}, splitter: record.NewSplitter(mediaType), isLines: !record.IsFrames(mediaType), limit: p.MaxEventSize}
}

// isKnown reports whether some API's rules are in force.
func (j *recordJudge) isKnown() bool { return j.matcher.rules != &noRules }

func (j *recordJudge) rules() *Rules {
	if j.foreign {
		return &noRules
	}
	return cmp.Or(j.matcher.expected(), j.matcher.rules)
}

// scan judges the whole records at the start of buf, and returns the size of what the
// caller may have. The next call's buf must start with the rest. A problem ends the answer.
func (j *recordJudge) scan(buf []byte) (int, *problem) {
	for at := 0; !j.foreign; {
		rest := buf[at:]
		size, err := j.splitter.Next(rest, &j.record)
		tooLong := cmp.Or(size, len(rest)) > j.limit
		switch {
		case !j.isKnown() && (err != nil || tooLong || (size == 0 && j.isText(rest))):
			j.foreign = true
		case err != nil:
			return at, &problem{sentinel: ErrNotResumable, cause: err}
		case tooLong:
			return at, tooLarge(j.limit)
		case size == 0:
			return at, nil
		case j.record.Data != nil && !j.take():
			return at, &problem{sentinel: ErrNotResumable, cause: errFalseEnd}
		}
		at += size
	}
	return len(buf), nil
}

// isText reports whether an unfinished line is anything but the start of an object.
func (j *recordJudge) isText(tail []byte) bool { return j.isLines && len(tail) > 0 && tail[0] != '{' }

// take judges j.record, and reports false if that must not be passed on.
func (j *recordJudge) take() bool {
	j.block.Type, j.block.Data = j.record.Type, j.record.Data
	if j.matcher.undecided() {
		j.identify(&j.block)
		j.matcher.giveUp() // or another service's lines would be held back to their end
		j.foreign = !j.isKnown()
	}
	if !j.admit(&j.block) {
		return false
	}
	j.counts.events++
	if rule := j.matcher.rules.Heartbeat; rule != nil && rule(eventOf(&j.block)) {
		j.counts.heartbeats++
	}
	return true
}

// endIn takes what scan left over of an answer that has ended cleanly. It returns
// nil if the answer is whole, that tail included, and otherwise what is wrong.
func (j *recordJudge) endIn(tail []byte) error {
	if !j.isKnown() && j.matcher.expected() == nil {
		j.foreign = true
	}
	if j.foreign || j.end == terminalMark {
		return nil
	}
	if j.isText(tail) && (!j.needsEndMark() || isLastEvent(&sse.Block{Data: tail}, j.matcher.rules)) {
		if j.record.Data = tail; !j.take() {
			return errFalseEnd
		}
		tail = nil
	}
	switch {
	case j.needsEndMark() && j.end < mayEndMark:
		return errNoEndMark
	case len(tail) > 0:
		return errCut
	}
	return nil
}

// A relayRecordJudge keeps a copy of the unfinished record, since a relay passes bytes on as they come.
type relayRecordJudge struct {
	judge recordJudge
	tail  buffer.Queue
}

// newRelayRecordJudge returns the judge of an answer by byte that a relay's handler writes, or nil.
func (p *Policy) newRelayRecordJudge(req *http.Request, header http.Header) ends.AnswerJudge {
	_, candidates := askProtocols(p, req, nil)
	m, ok := newRecordMatcher(candidates, header)
	if !ok {
		return nil
	}
	return &relayRecordJudge{judge: newRecordJudge(m, header, p)}
}

func (r *relayRecordJudge) See(p []byte) (int, error) {
	if r.judge.foreign {
		return len(p), nil
	}
	before := r.Pending()
	r.tail.Add(p)
	whole, bad := r.judge.scan(r.tail.Bytes())
	if bad != nil {
		r.tail.Clear()
		return max(whole-before, 0), fmt.Errorf("%w: %w", bad.sentinel, bad.cause)
	}
	r.tail.Skip(whole)
	return len(p), nil
}

func (r *relayRecordJudge) Pending() int { return len(r.tail.Bytes()) }

func (r *relayRecordJudge) Terminated() bool { return r.judge.end == terminalMark }

func (r *relayRecordJudge) End() error { return r.judge.endIn(r.tail.Bytes()) }

func (r *relayRecordJudge) Protocol() string { return r.judge.rules().Name }
