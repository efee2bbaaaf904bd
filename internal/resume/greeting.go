package resume

import (
	"slices"
	"time"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

const (
	longestGreeting = 4
	// greetingTime is how soon after its headers a connection greets. An event that comes
	// later is news, as is one that the server closes on within that time: a long poll.
	greetingTime = 2 * time.Second
)

// A greeting is the events with which a feed opens, before it has a cursor. If the next
// connection opens with the same, they were no news, and the feed can go on.
type greeting struct {
	over    bool // there is a cursor, or what has come is content
	events  []greetingEvent
	awaited int // how many of them the connection has yet to repeat
	silence *reconnect.Silence
}

type greetingEvent struct{ typ, data replay.Checksum }

// isAll reports whether the caller has had nothing else, heartbeats aside.
func (g *greeting) isAll() bool { return g != nil && !g.over }

func (g *greeting) isAwaited() bool { return g != nil && g.awaited > 0 }

// await makes ready for a new connection.
func (g *greeting) await() {
	if g.isAll() {
		g.awaited = len(g.events)
	}
}

// closed takes a connection's clean end.
func (g *greeting) closed() {
	if g.isAll() && len(g.events) > 0 && g.awaited == 0 && !g.isLate() {
		g.over = true
	}
}

func (g *greeting) isLate() bool { return g.silence.Waited() > greetingTime }

// take is given each block that is no heartbeat, until the greeting is over.
func (g *greeting) take(b *sse.Block, setsCursor bool) (frame.Verdict, error) {
	if !b.IsEvent() && !setsCursor {
		return frame.Keep, nil
	}
	e := greetingEvent{replay.Hash(b.Type), replay.Hash(b.Data)}
	if g.awaited > 0 {
		if setsCursor || g.isLate() || e != g.events[len(g.events)-g.awaited] {
			return frame.Drop, errOtherGreeting
		}
		g.awaited--
		return frame.Drop, nil
	}
	// A type that comes twice is the feed's content.
	g.over = setsCursor || g.isLate() || len(g.events) == longestGreeting ||
		slices.ContainsFunc(g.events, func(known greetingEvent) bool { return known.typ == e.typ })
	if g.over {
		g.events = nil
	} else {
		g.events = append(g.events, e)
	}
	return frame.Keep, nil
}
