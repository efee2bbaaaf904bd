package redisstore

import (
	"strings"

	"github.com/stitch/stitch/internal/store/driver"
)

// A layout names the keys and channels.
type layout struct {
	prefix string
	// tagged makes a stream's id its hash tag, which puts all its keys in one slot of a Cluster.
	tagged bool
}

// These follow the name of a stream's hash.
const (
	eventsSuffix  = ":events"
	leaseSuffix   = ":lease"
	changedSuffix = ":changed"
	stopSuffix    = ":stop"
)

func (l layout) stream(id string) string {
	if l.tagged {
		return l.prefix + "stream:{" + id + "}"
	}
	return l.prefix + "stream:" + id
}

func (l layout) channel(t driver.Topic) string {
	if t.Stops {
		return l.stream(t.ID) + stopSuffix
	}
	return l.stream(t.ID) + changedSuffix
}

func (l layout) topic(channel string) driver.Topic {
	id, stops := strings.CutSuffix(channel[len(l.prefix)+len("stream:"):], stopSuffix)
	if !stops {
		id = strings.TrimSuffix(id, changedSuffix)
	}
	if l.tagged {
		id = id[1 : len(id)-1]
	}
	return driver.Topic{ID: id, Stops: stops}
}

// A part is a group of a run's keys that share a slot. Its value names it to a script.
type part byte

const (
	streamPart part = 's'
	keyPart    part = 'k'
	namePart   part = 'n'
	ownerPart  part = 'o'
)

// partsOf leaves out the key or the name of a run that has none.
func partsOf(run *driver.Run, wanted ...part) (parts []part) {
	for _, p := range wanted {
		if (p != keyPart || run.Key != "") && (p != namePart || run.Name != "") {
			parts = append(parts, p)
		}
	}
	return parts
}

// keys returns the keys of parts, in the order in which runLua takes them.
func (l layout) keys(run *driver.Run, parts []part) (keys []string) {
	for _, p := range parts {
		switch p {
		case streamPart:
			meta := l.stream(run.ID)
			keys = append(keys, meta, meta+eventsSuffix, meta+leaseSuffix)
		case keyPart:
			keys = append(keys, l.prefix+"key:"+run.Key)
		case ownerPart:
			keys = append(keys, l.prefix+"owner:"+run.Owner)
		case namePart:
			// The first key has no hash tag, so the others have all of it as theirs.
			name := l.prefix + "name:" + run.Name
			runs := l.prefix + "runs:{" + name + "}"
			keys = append(keys, name, runs, runs+":leases", runs+":opened")
		}
	}
	return keys
}
