package send

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stitch/stitch/internal/nowait"
	"github.com/stitch/stitch/internal/store"
)

// minHeartbeatGap leaves time for a read from the store between two heartbeats.
const minHeartbeatGap = 250 * time.Millisecond

// maxTried bounds what is written with no wait, since a slow client's connection keeps a copy of it.
// More is a backlog, which the reader's own goroutine sends in fewer writes.
const maxTried = 4 << 10

var errPartial = errors.New("the stream is partial")

// A copier moves one stream's events from the store to one client.
type copier struct {
	stream  store.Stream
	changed <-chan struct{}
	out     *writer

	// Both are set, or neither.
	shortcut *Shortcut
	conn     *nowait.Conn
}

// run copies in rounds, with a heartbeat after each. A round's deadline also ends
// a read from a store that is down, so that heartbeats go on through an outage.
func (c *copier) run(request context.Context, gap time.Duration) error {
	var outage time.Duration
	for {
		round, cancel := context.WithTimeout(request, gap)
		answered, err := c.copyRound(request, round)
		timeIsUp := round.Err() != nil
		cancel()
		switch {
		case err == nil, c.out.err != nil, !timeIsUp, errors.Is(err, errPartial), request.Err() != nil:
			return err
		case answered:
			outage = 0
		default:
			outage += gap
		}
		if outage >= store.Patience {
			return errors.New("the store does not answer")
		}
		c.out.writeHeartbeat()
		c.out.flush()
	}
}

// copyRound returns no error at the end of a complete stream, and otherwise goes
// on until it fails or the round ends. It reports whether the store answered at all.
func (c *copier) copyRound(request, round context.Context) (answered bool, err error) {
	out := c.out
	for out.err == nil {
		page, err := c.stream.Read(round, out.at.After)
		if err != nil {
			return answered, err
		}
		answered = true
		if page.Large != nil {
			if err := out.writeLargeEvent(request, page.Large); err != nil {
				return true, errors.Join(errPartial, err) // half an event is out, so no round can follow
			}
			continue
		}
		for _, event := range page.Events {
			out.writeEvent(event)
		}
		switch behind := out.at.After < page.Count; {
		case out.sentLength():
			return true, out.finish() // the client has all, and may want its connection for another request
		case behind && len(page.Events) > 0:
			continue
		case behind: // the store has lost events
			return true, errPartial
		case page.State == store.Running: // even a reader that is ahead of the store waits
		case out.at.After > page.Count:
			return true, errPartial
		case page.State == store.Partial:
			out.add(page.Trailer)
			return true, errPartial
		default:
			out.add(page.Trailer)
			out.writeEnd()
			return true, out.finish()
		}
		if out.flush(); out.err != nil {
			break
		}
		if err := c.awaitChange(round); err != nil {
			return true, err
		}
	}
	return answered, out.err
}

func (c *copier) awaitChange(round context.Context) error {
	changed := c.changed
	// The first events wake this goroutine, which can send a short answer and its end in one write.
	if c.shortcut != nil && c.out.at.After > 0 {
		changed = c.shortcut.lend(c)
		defer func() {
			c.shortcut.takeBack()
			c.out.err = cmp.Or(c.out.err, c.conn.Drain())
		}()
	}
	select {
	case <-changed:
		return nil
	case <-round.Done():
		return round.Err()
	}
}

// noTime has ended, so a store gives only what it has at hand.
var noTime = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// tryCopy sends the next events if that takes no wait. It reports whether it has left nothing for copyRound to do.
func (c *copier) tryCopy() bool {
	out := c.out
	page, err := c.stream.Read(noTime, out.at.After)
	size := 0
	for _, event := range page.Events {
		size += len(event)
	}
	if err != nil || page.State != store.Running || size > maxTried {
		return false
	}
	sent := c.conn.Try(func() {
		for _, event := range page.Events {
			out.writeEvent(event)
		}
		out.flush()
	})
	return sent && out.err == nil && out.at.After == page.Count && !out.sentLength()
}
