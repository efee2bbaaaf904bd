package transport

// window is how many blocks with an id are remembered one by one: the cursor's,
// and the 256 before it.
const window = 257

// novelty is what the replay filter makes of a block.
type novelty uint8

const (
	fresh     novelty = iota
	repeat            // the caller has it already
	restarted         // it contradicts what the caller has
)

// A record is a block as the replay filter sees it.
type record struct {
	digest  digest
	key     []byte // its id, or the rules' cursor
	isEvent bool
	moves   bool // its key is not the cursor
}

// history remembers a stream of any length in bounded memory, well enough to
// recognise what a resumed connection sends again.
type history struct {
	// Blocks with an id are numbered from 0. Block i, while it is among the last
	// window, is recent[i%window]; after that it survives only within older.
	count    int64
	recent   []digest
	older    digest
	first    digest
	firstKey digest
	atCursor int64 // count, when the cursor last moved

	greeting run  // the id-less blocks before the first id
	between  tale // the id-less events from there to the cursor
	after    run  // the id-less blocks since the cursor last moved

	replay *replay // set from a reconnect until a new event moves the cursor
}

// A tale sums up events that are not remembered one by one.
type tale struct {
	count int64
	sum   digest
}

// replay is how far a resumed connection has come through the history.
type replay struct {
	hasCursor bool
	sawID     bool
	fromStart bool
	next      int64 // number of the block expected next, once one has been recognised
	older     digest
	between   tale
	greeting  runMatch
	after     runMatch
	// allowance ends a replay that goes round in circles.
	allowance int64
}

// resume starts the filter for a new connection. delivered counts the events so far.
func (h *history) resume(hasCursor bool, delivered int64) {
	h.replay = &replay{
		hasCursor: hasCursor,
		greeting:  h.greeting.match(),
		after:     h.after.match(),
		allowance: 2*(h.count+delivered) + 1000,
	}
}

// behind reports whether the connection is in the middle of a replay.
func (h *history) behind() bool {
	r := h.replay
	return r != nil && (h.beforeCursor() || r.greeting.unchecked() || r.after.unchecked())
}

func (h *history) beforeCursor() bool {
	next := h.replay.next
	return next > 0 && (next < h.atCursor || next < h.forgotten())
}

// forgotten is the number of the oldest block still in recent.
func (h *history) forgotten() int64 { return h.count - int64(len(h.recent)) }

// admit judges a block, and remembers it if it is fresh.
func (h *history) admit(rec *record, allowGaps bool) novelty {
	if h.replay != nil {
		switch result := h.judge(rec); {
		case result == restarted && allowGaps:
			*h = history{}
		case result != fresh:
			return result
		case rec.moves && rec.isEvent:
			h.replay = nil
		}
	}
	if len(rec.key) == 0 {
		h.after.add(rec.digest, rec.isEvent)
	} else {
		h.remember(rec.digest, rec.key, rec.moves)
	}
	return fresh
}

func (h *history) remember(d digest, key []byte, moves bool) {
	if h.count == 0 {
		h.first, h.firstKey = d, hash(key)
		h.greeting = h.after
		h.startRun(nil)
	}
	if n := len(h.recent); n < window {
		if n == cap(h.recent) {
			h.recent = append(make([]digest, 0, min(max(8*n, 4), window)), h.recent...)
		}
		h.recent = append(h.recent, d)
	} else {
		slot := &h.recent[h.count%window]
		h.older, *slot = h.older.then(*slot), d
	}
	h.count++
	if moves {
		h.atCursor = h.count
		if h.after.count > 0 {
			h.between.count += h.after.events.count
			h.between.sum += h.after.events.sum
			h.startRun(h.after.known[:0])
		}
	}
}

// startRun forgets the id-less blocks so far, which a resume from here on will not repeat.
func (h *history) startRun(room []digest) {
	h.after = run{known: room}
	if h.replay != nil {
		h.replay.after = runMatch{}
	}
}

func (h *history) judge(rec *record) novelty {
	r := h.replay
	var result novelty
	switch {
	case !r.hasCursor && (rec.isEvent || len(rec.key) > 0):
		return fresh
	case len(rec.key) == 0:
		result = h.judgeIDLess(rec)
	case r.greeting.unchecked() || r.after.unchecked():
		return restarted
	default:
		result = h.judgeWithID(rec)
		r.sawID = r.sawID || rec.isEvent || result == repeat
	}
	if result == repeat && rec.isEvent {
		if r.allowance--; r.allowance < 0 {
			return restarted
		}
	}
	return result
}

func (h *history) judgeIDLess(rec *record) novelty {
	r := h.replay
	if h.beforeCursor() {
		if rec.isEvent {
			r.between.count++
			r.between.sum += rec.digest
		}
		return repeat
	}
	if r.greeting.unchecked() {
		return r.greeting.judge(&h.greeting, rec)
	}
	result := r.after.judge(&h.after, rec)
	if result == fresh && !r.sawID {
		return r.greeting.judge(&h.greeting, rec)
	}
	return result
}

func (h *history) judgeWithID(rec *record) novelty {
	r := h.replay
	switch at := h.find(rec.digest); {
	case r.next > 0 && r.next < h.forgotten():
		return h.passForgotten(rec)
	case r.next == 0 && h.count > 0 && rec.digest == h.first && at <= 0:
		r.fromStart = true
		if h.forgotten() > 0 {
			return h.passForgotten(rec)
		}
		return h.reach(1)
	case at >= 0:
		return h.reach(at + 1)
	case !rec.isEvent && (!rec.moves || h.beforeCursor()):
		return repeat // only says where the connection is
	case h.beforeCursor():
		return restarted
	case rec.isEvent && !r.sawID && h.count > 0 && hash(rec.key) == h.firstKey:
		return restarted
	}
	return fresh
}

// find returns the number of a recent block, preferring the next one that the
// replay has yet to pass, or -1.
func (h *history) find(d digest) int64 {
	found := int64(-1)
	for i := h.forgotten(); i < h.count; i++ {
		if h.recent[i%window] == d {
			if found = i; i >= h.replay.next {
				break
			}
		}
	}
	return found
}

// passForgotten drops a block that can be checked only with all the others like it.
func (h *history) passForgotten(rec *record) novelty {
	r := h.replay
	r.older = r.older.then(rec.digest)
	if r.next+1 == h.forgotten() && r.older != h.older {
		return restarted
	}
	return h.reach(r.next + 1)
}

// reach notes that the replay has come as far as block next.
func (h *history) reach(next int64) novelty {
	r := h.replay
	r.next = next
	if next <= h.atCursor {
		r.after.rewind() // what follows the cursor's event is yet to come
	}
	// Fewer id-less events are no contradiction: servers do not replay their pings.
	if r.fromStart && next == h.atCursor && r.between.count >= h.between.count && r.between != h.between {
		return restarted
	}
	return repeat
}
