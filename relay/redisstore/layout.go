package redisstore

import (
	"bytes"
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

// separator stands before each event of a message to readers. SSE takes it for a
// line end, so the relay's events hold none.
const separator = '\r'

// parseMessage returns the events of a message to readers, and how many came before
// them. A message with none says only that the stream has changed.
func parseMessage(message string) (after int64, events [][]byte) {
	number, rest, found := strings.Cut(message, string(separator))
	after, err := strconv.ParseInt(number, 10, 64)
	if !found || err != nil {
		return 0, nil
	}
	return after, bytes.Split([]byte(rest), []byte{separator})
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
