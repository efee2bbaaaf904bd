package transport

// runWindow is how many blocks of a run are remembered one by one. It is the
// width of runMatch.seen.
const runWindow = 64

// A run is a series of blocks that have no id. Equal ones are common, as tokens
// and pings are, so a repeat is known by its place in the series, not by content alone.
type run struct {
	known  []digest // the first runWindow
	rest   digest   // the others, folded together
	count  int64
	varied bool // some of the others differ from the last known one
	events tale
}

func (r *run) add(d digest, isEvent bool) {
	r.count++
	if isEvent {
		r.events.count++
		r.events.sum += d
	}
	if len(r.known) < runWindow {
		r.known = append(r.known, d)
		return
	}
	r.rest = r.rest.then(d)
	r.varied = r.varied || d != r.known[runWindow-1]
}

// A runMatch follows a resumed connection through a run, as it stood at the reconnect.
type runMatch struct {
	known  int
	extra  int64 // the blocks past runWindow
	rest   digest
	varied bool

	seen      uint64 // a bit for each known block that has been repeated
	extraSeen int64
	restSeen  digest
}

func (r *run) match() runMatch {
	return runMatch{known: len(r.known), extra: r.count - int64(len(r.known)), rest: r.rest, varied: r.varied}
}

func (m *runMatch) rewind() { m.seen, m.extraSeen, m.restSeen = 0, 0, 0 }

func (m *runMatch) inExtra() bool { return m.seen>>(runWindow-1) == 1 && m.extraSeen < m.extra }

// unchecked reports whether blocks have been dropped that are not yet known to be repeats.
func (m *runMatch) unchecked() bool { return m.varied && m.extraSeen > 0 && m.inExtra() }

func (m *runMatch) judge(r *run, rec *record) novelty {
	if m.inExtra() {
		if !m.varied && rec.digest != r.known[runWindow-1] {
			return fresh
		}
		m.extraSeen++
		m.restSeen = m.restSeen.then(rec.digest)
		if m.extraSeen == m.extra && m.restSeen != m.rest {
			return restarted
		}
		return repeat
	}
	// Each type keeps its own order, because a server replays its events but not
	// the pings and greetings that came between them.
	for i, d := range r.known[:m.known] {
		if m.seen&(1<<i) != 0 || !d.sameType(rec.digest) {
			continue
		}
		if d != rec.digest {
			break
		}
		m.seen |= 1 << i
		return repeat
	}
	return fresh
}
