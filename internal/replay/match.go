package replay

// A match is how far a resumed connection has come through a history.
type match struct {
	history   *history
	conn      Connection
	sawKey    bool
	fromStart bool
	next      int64 // the number of the block expected next, once one has been recognised
	older     Checksum
	between   eventSum
	greeting  runMatch
	after     runMatch
	// allowance ends a replay that goes round in circles.
	allowance int64
}

func newMatch(h *history, conn Connection) *match {
	return &match{
		history:   h,
		conn:      conn,
		greeting:  newRunMatch(h.greeting),
		after:     newRunMatch(h.after),
		allowance: 2*(h.count+conn.Events) + 1000,
	}
}

func (m *match) inReplay() bool { return m.beforeCursor() || m.unverified() }

func (m *match) beforeCursor() bool {
	return m.next > 0 && (m.next < m.history.atCursor || m.next < m.history.oldest())
}

func (m *match) unverified() bool { return m.greeting.unverified() || m.after.unverified() }

// advance takes the connection's next block.
func (m *match) advance(sum, typeName Checksum, key []byte, movesCursor bool) Verdict {
	var verdict Verdict
	switch {
	case !m.conn.HasCursor && (sum.isEvent() || len(key) > 0):
		return New
	case len(key) == 0:
		verdict = m.advanceIDLess(sum, typeName)
	case m.unverified():
		return Conflict
	default:
		verdict = m.advanceKeyed(sum, key, movesCursor)
		m.sawKey = m.sawKey || sum.isEvent() || verdict == Duplicate
	}
	if verdict == Duplicate && sum.isEvent() {
		m.allowance--
		if m.allowance < 0 {
			return Conflict
		}
	}
	return verdict
}

func (m *match) advanceIDLess(sum, typeName Checksum) Verdict {
	if m.beforeCursor() {
		if sum.isEvent() {
			m.between.add(eventSum{1, sum})
		}
		return Duplicate
	}
	if m.conn.AllowGaps && m.next == 0 && sum.isEvent() {
		return New // a live feed may well say the same again, and nothing shows a replay
	}
	if m.greeting.unverified() {
		return m.greeting.advance(sum)
	}
	verdict := m.after.advance(sum)
	isState := sum.isEvent() && !m.conn.FromStart && m.history.types.isState(typeName)
	if verdict == New && !m.sawKey && !isState {
		return m.greeting.advance(sum)
	}
	return verdict
}

func (m *match) advanceKeyed(sum Checksum, key []byte, movesCursor bool) Verdict {
	h := m.history
	switch at := h.find(sum, m.next); {
	case m.next > 0 && m.next < h.oldest():
		return m.passOlder(sum)
	case m.next == 0 && h.count > 0 && sum == h.first && at <= 0:
		if h.isMonotonous() {
			return Conflict
		}
		m.fromStart = true
		if h.oldest() > 0 {
			return m.passOlder(sum)
		}
		return m.reach(1)
	case at >= 0:
		return m.reach(at + 1)
	case !sum.isEvent() && (!movesCursor || m.beforeCursor()):
		return Duplicate // it only says where the connection is
	case m.beforeCursor():
		return Conflict
	case sum.isEvent() && !m.sawKey && h.count > 0 && Hash(key) == h.firstKey && (movesCursor || sum.sameType(h.first)):
		return Conflict // the first id with other content, and not another kind of event under the cursor's
	}
	return New
}

// passOlder drops a block from before the window, which can be checked only together with all of those.
func (m *match) passOlder(sum Checksum) Verdict {
	m.older = m.older.then(sum)
	if m.next+1 == m.history.oldest() && m.older != m.history.older {
		return Conflict
	}
	return m.reach(m.next + 1)
}

// reach notes that the replay has come as far as block next.
func (m *match) reach(next int64) Verdict {
	h := m.history
	m.next = next
	if next <= h.atCursor {
		m.after.rewind() // what follows the cursor's event is yet to come
	}
	// Fewer id-less events are no conflict: servers do not replay their pings.
	if m.fromStart && next == h.atCursor && m.between.count >= h.between.count && m.between != h.between {
		return Conflict
	}
	return Duplicate
}
