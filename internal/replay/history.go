package replay

import "slices"

// window is how many blocks with a key are remembered one by one, before the latest.
const window = 256

// history remembers a stream of any length in bounded memory, well enough to
// recognise what a resumed connection sends again.
type history struct {
	// Blocks with a key are numbered from 0. Block i is latest, then recent[i%window],
	// and after that it survives only within older.
	count    int64
	latest   Checksum
	recent   []Checksum
	older    Checksum
	first    Checksum
	firstKey Checksum
	atCursor int64 // count, when the cursor last moved

	// alike counts the events with a key that have moved the cursor, and is -1 once they have varied.
	content Checksum
	alike   int64

	types    greetingTypes
	greeting *run     // the id-less blocks before the first key
	between  eventSum // the id-less events from there to the cursor
	after    *run     // the id-less blocks since the cursor last moved. Each run is nil until it has had one.
}

// remember adds a block that is no duplicate. Its key may be empty.
func (h *history) remember(d digest, key []byte, movesCursor bool) {
	sum, typeName := d.sum, d.typeName
	switch {
	case !sum.isEvent():
	case h.count == 0 && len(key) == 0:
		h.types.open(typeName, sum)
	case len(h.types) > 0:
		h.types.follow(typeName, sum, len(key) > 0)
	}
	if len(key) == 0 {
		h.addIDLess(sum)
		return
	}

	switch {
	case h.alike < 0 || !sum.isEvent():
	case h.alike > 0 && d.content != h.content:
		h.alike = -1
	case movesCursor:
		h.content, h.alike = d.content, h.alike+1
	}
	switch {
	case h.count == 0:
		h.first, h.firstKey = sum, Hash(key)
		h.greeting, h.after = h.after, nil
	case len(h.recent) < window:
		h.recent = append(h.recent, h.latest)
	default:
		slot := &h.recent[(h.count-1)%window]
		h.older, *slot = h.older.then(*slot), h.latest
	}
	h.latest = sum
	h.count++
	if !movesCursor {
		return
	}
	h.atCursor = h.count
	if h.after != nil && h.after.count > 0 {
		// A resume from here on will not repeat these.
		h.between.add(h.after.events)
		*h.after = run{known: h.after.known[:0]}
	}
}

func (h *history) addIDLess(sum Checksum) {
	if h.after == nil {
		h.after = new(run)
	}
	h.after.add(sum)
}

// isMonotonous reports whether the stream is notices that all read the same, such as
// "changed". One whose ids have begun again would then look just like a replay.
func (h *history) isMonotonous() bool { return h.alike > 1 }

// oldest is the number of the oldest block that is still known by itself.
func (h *history) oldest() int64 { return max(h.count-1-window, 0) }

// find returns the number of a recent block, or -1. Of equal blocks it prefers
// the first whose number is at least from.
func (h *history) find(sum Checksum, from int64) int64 {
	found := int64(-1)
	for i := h.oldest(); i < h.count && found < from; i++ {
		if (i < h.count-1 && h.recent[i%window] == sum) || (i == h.count-1 && h.latest == sum) {
			found = i
		}
	}
	return found
}

// mostGreetingTypes bounds the memory for a greeting. Further types are never taken for state.
const mostGreetingTypes = 8

// greetingTypes tells a greeting, which a server says again on each connection, from
// state, which it reports on each connection and whenever it changes. Once a type
// has come again with other data, the opening event of that type is news each time.
type greetingTypes []greetingType

type greetingType struct {
	name    Checksum // zero for the default type
	opening Checksum // the greeting's last event of this type
	changed bool     // the latest event of this type is another
}

func (g greetingTypes) find(name Checksum) *greetingType {
	for i := range g {
		if g[i].name == name {
			return &g[i]
		}
	}
	return nil
}

// open notes an event of the greeting.
func (g *greetingTypes) open(name, sum Checksum) {
	if known := g.find(name); known != nil {
		known.opening = sum
	} else if len(*g) < mostGreetingTypes {
		*g = append(*g, greetingType{name: name, opening: sum})
	}
}

// follow notes a later event. One with a key and no type of its own is the
// stream's ordinary content, and says nothing about a greeting that has none either.
func (g greetingTypes) follow(name, sum Checksum, hasKey bool) {
	if known := g.find(name); known != nil && (name != 0 || !hasKey) {
		known.changed = sum != known.opening
	}
}

func (g greetingTypes) isState(name Checksum) bool {
	known := g.find(name)
	return known != nil && known.changed
}

func (g greetingTypes) anyState() bool {
	return slices.ContainsFunc(g, func(t greetingType) bool { return t.changed })
}
