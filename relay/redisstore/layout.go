package redisstore

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/stitch/stitch/internal/store"
)

// formatVersion is stored with every stream.
const formatVersion = "1"

// A layout names the keys and channels.
type layout struct {
	prefix string
	// tagged makes a stream's id its hash tag, which puts all its keys in one slot of a Cluster.
	tagged bool
}

// streamNames are the keys and channels of one stream.
type streamNames struct {
	meta, events, lease string
	changed, stop       string
}

func (l layout) stream(id string) streamNames {
	if l.tagged {
		id = "{" + id + "}"
	}
	base := l.prefix + "stream:" + id
	return streamNames{base, base + ":events", base + ":lease", base + ":changed", base + ":stop"}
}

func (n streamNames) keys() []string { return []string{n.meta, n.events, n.lease} }

func (l layout) owner(digest string) string { return l.prefix + "owner:" + digest }
func (l layout) key(digest string) string   { return l.prefix + "key:" + digest }
func (l layout) name(digest string) string  { return l.prefix + "name:" + digest }

// entryID is the id of a stream's event in Redis. The first event is number 1.
func entryID(number int64) string { return "0-" + strconv.FormatInt(number, 10) }

// separator stands between the entry ids and events of a message to readers. SSE
// takes it for a line end, so the relay's events hold none.
const separator = '\r'

// parseMessage returns the events of a message to readers, and how many came before
// them. A message with none says only that the stream has changed.
func parseMessage(message string) (after int64, events [][]byte) {
	parts := strings.Split(message, string(separator))
	first, err := strconv.ParseInt(strings.TrimPrefix(parts[0], "0-"), 10, 64)
	if err != nil {
		return 0, nil
	}
	for i := 1; i < len(parts); i += 2 {
		events = append(events, []byte(parts[i]))
	}
	return first - 1, events
}

// parseStatus takes what a script's status() gave off the front of its reply.
func parseStatus(reply []string) (p store.Progress, rest []string, err error) {
	if reply[0] != formatVersion {
		return p, nil, fmt.Errorf("the stream is stored in format %q, and this release reads %q", reply[0], formatVersion)
	}
	switch reply[1] {
	case "running":
		p.State = store.Running
	case "complete":
		p.State = store.Complete
	default:
		p.State = store.Partial
	}
	p.Count, err = strconv.ParseInt(reply[2], 10, 64)
	p.Stopped = reply[3] != ""
	return p, reply[4:], err
}
