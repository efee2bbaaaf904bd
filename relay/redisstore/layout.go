package redisstore

import (
	"slices"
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
	// unfinishedPart is the one set of all runs that have yet to finish.
	unfinishedPart part = 'u'
	// undonePart exists if the run was undone. In a Cluster it shares the slot of the first part of its step.
	undonePart part = 'x'
)

// partsOf leaves out the key or the name of a run that has none.
func partsOf(run *driver.Run, wanted ...part) []part {
	return slices.DeleteFunc(wanted, func(p part) bool { return (p == keyPart && run.Key == "") || (p == namePart && run.Name == "") })
}

// keys returns the keys of parts, in the order in which runLua takes them.
func (l layout) keys(run *driver.Run, parts []part) []string {
	keys := make([]string, 0, 3*len(parts))
	for _, p := range parts {
		switch p {
		case streamPart:
			meta := l.stream(run.ID)
			keys = append(keys, meta, meta+eventsSuffix, meta+leaseSuffix)
		case keyPart:
			key := l.prefix + "key:" + run.Key
			keys = append(keys, key, l.beside(key, "token"))
		case ownerPart:
			keys = append(keys, l.prefix+"owner:"+run.Owner)
		case namePart:
			name := l.prefix + "name:" + run.Name
			runs := l.beside(name, "runs")
			keys = append(keys, name, runs, runs+":leases", runs+":opened")
		case unfinishedPart:
			keys = append(keys, l.prefix+"unfinished")
		case undonePart:
			slot := keys[0]
			if !l.tagged || parts[0] == streamPart {
				slot = run.ID
			}
			keys = append(keys, l.beside(slot, "undone")+":"+run.Token)
		}
	}
	return keys
}

// beside returns a key in the slot of another. That one has no hash tag, so this has all of it as its own.
func (l layout) beside(key, kind string) string { return l.prefix + kind + ":{" + key + "}" }
