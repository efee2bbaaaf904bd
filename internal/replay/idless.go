package replay

// runWindow is how many blocks of a run are remembered one by one. It is the
// width of runMatch.seen.
const runWindow = 64

// An eventSum stands for events that are not remembered one by one, in any order.
type eventSum struct {
	count int64
	sum   Checksum
}

func (s *eventSum) add(other eventSum) {
	s.count += other.count
	s.sum += other.sum
}

// A run is a series of blocks that have no id. Equal ones are common, as tokens
// and pings are, so a duplicate is known by its place in the series, not by content alone.
type run struct {
	known  []Checksum // the first runWindow blocks
	rest   Checksum   // the others, folded together
	count  int64
	varied bool // some of the others differ from the last known one
	events eventSum
}

func (r *run) add(sum Checksum) {
	r.count++
	if sum.isEvent() {
		r.events.add(eventSum{1, sum})
	}
	if len(r.known) < runWindow {
		r.known = append(r.known, sum)
		return
	}
	r.rest = r.rest.then(sum)
	r.varied = r.varied || sum != r.known[runWindow-1]
}

// A runMatch follows a resumed connection through a run, as it stood at the reconnect.
type runMatch struct {
	known  []Checksum
	extra  int64 // the number of blocks past runWindow
	rest   Checksum
	varied bool

	seen      uint64 // a bit for each known block that has come again
	extraSeen int64
	restSeen  Checksum
}

func newRunMatch(r *run) runMatch {
	if r == nil {
		return runMatch{}
	}
	return runMatch{known: r.known, extra: r.count - int64(len(r.known)), rest: r.rest, varied: r.varied}
}

func (m *runMatch) rewind() {
	m.seen = 0
	m.extraSeen = 0
	m.restSeen = 0
}

func (m *runMatch) inExtra() bool { return m.seen>>(runWindow-1) == 1 && m.extraSeen < m.extra }

// unverified reports whether blocks have been dropped that are not yet known to be duplicates.
func (m *runMatch) unverified() bool { return m.varied && m.extraSeen > 0 && m.inExtra() }

// advance takes the connection's next id-less block.
func (m *runMatch) advance(sum Checksum) Verdict {
	if m.inExtra() {
		return m.advanceInExtra(sum)
	}
	// Each type keeps its own order, because a server replays its events but not
	// the pings and greetings that came between them.
	for i, known := range m.known {
		if m.seen&(1<<i) != 0 || !known.sameType(sum) {
			continue
		}
		if known != sum {
			break
		}
		m.seen |= 1 << i
		return Duplicate
	}
	return New
}

func (m *runMatch) advanceInExtra(sum Checksum) Verdict {
	if !m.varied && sum != m.known[runWindow-1] {
		return New
	}
	m.extraSeen++
	m.restSeen = m.restSeen.then(sum)
	if m.extraSeen == m.extra && m.restSeen != m.rest {
		return Conflict
	}
	return Duplicate
}
