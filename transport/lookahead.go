package transport

import (
	"errors"
	"io"
	"time"

	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// A lookahead waits this long, and reads no further than this.
const (
	lookaheadTime = time.Second
	lookaheadSize = 1 << 20
)

var errPastGreeting = errors.New("a block that is not the greeting's has come")

// A lookahead reads a resumed connection past the stream's greeting, and then plays
// it from the start. A server that repeats its whole stream, and one that reports
// its current state, can open with the very same event. Only what follows tells them apart.
type lookahead struct {
	body io.Reader
	chunk
	// pending gives the result of a read that is under way. Closing the body ends that read.
	pending chan chunk
}

type chunk struct {
	data []byte
	err  error
}

// An opening is what a lookahead has found.
type opening uint8

const (
	opensWithState opening = iota // something else follows the greeting, or nothing for now
	opensFromStart                // the stream's first id follows
	closesAfterGreeting
	breaksInGreeting
)

// look reads until the opening is known. idle is Policy.IdleTimeout.
func (l *lookahead) look(filter *replay.Filter, idle time.Duration) opening {
	found := opensWithState
	judge := func(b *sse.Block) error {
		if filter.FitsGreeting(b) {
			return nil
		}
		if filter.IsFirstKey(b.ID) {
			found = opensFromStart
		}
		return errPastGreeting
	}

	var splitter sse.Splitter
	for deadline := time.Now().Add(lookaheadTime); len(l.data) < lookaheadSize && time.Now().Before(deadline); {
		wait := time.Until(deadline)
		if idle > 0 {
			wait = idle // the server's next heartbeat shows whether the silence was a drop
		}
		data, came := l.readWithin(wait)
		if !came && idle > 0 {
			l.pending = nil
			l.err = errIdle
		}
		switch {
		case splitter.Feed(data, judge) != nil:
			return found
		case l.err == io.EOF: //nolint:errorlint // only a bare EOF is a clean end
			return closesAfterGreeting
		case l.err != nil:
			return breaksInGreeting
		}
	}
	return opensWithState
}

func (l *lookahead) readWithin(wait time.Duration) (data []byte, came bool) {
	pending := make(chan chunk, 1)
	go func() {
		buf := make([]byte, 4<<10)
		n, err := l.body.Read(buf)
		pending <- chunk{buf[:n], err}
	}()
	select {
	case next := <-pending:
		l.chunk = chunk{append(l.data, next.data...), next.err}
		return next.data, true
	case <-time.After(wait):
		l.pending = pending
		return nil, false
	}
}

func (l *lookahead) Read(p []byte) (int, error) {
	if len(l.data) == 0 && l.pending != nil {
		l.chunk = <-l.pending
		l.pending = nil
	}
	switch {
	case len(l.data) > 0:
		n := copy(p, l.data)
		l.data = l.data[n:]
		return n, nil
	case l.err != nil:
		return 0, l.err
	}
	l.data = nil // lets go of the buffer
	return l.body.Read(p)
}
