package transport

import (
	"errors"

	"github.com/stitch/stitch/internal/sse"
)

// largestWatched bounds the copy that a passthrough keeps of an unfinished event.
const largestWatched = 4 << 20

var errDecided = errors.New("the stream's rules are settled")

// A passthrough follows a stream that can never be resumed and has no end mark to
// wait for, such as a plain POST's. Nothing would be gained by holding its bytes
// back, so it only looks at them as they go by.
type passthrough struct {
	// watcher finds the events while one could still show the stream to be a known
	// API's. After that it is nil, and tally counts them in constant memory.
	watcher *sse.Splitter
	tally   sse.Tally
}

func newPassthrough(prog *progress) *passthrough {
	t := new(passthrough)
	if prog.matcher.undecided() {
		t.watcher = new(sse.Splitter)
	} else {
		t.startTally(prog)
	}
	return t
}

// see looks at the next bytes, and returns how many of them it has dealt with.
// That is all of them, unless it stopped after the event that settled the rules.
func (t *passthrough) see(p []byte, prog *progress) int {
	if t.watcher == nil {
		t.tally.Add(p)
		prog.passed(&t.tally)
		return len(p)
	}

	seen := -t.watcher.Pending()
	err := t.watcher.Feed(p, func(b *sse.Block) error {
		seen += len(b.Raw)
		prog.accept(b)
		if !prog.matcher.undecided() {
			return errDecided
		}
		return nil
	})
	if err != nil {
		t.startTally(prog)
		return seen
	}
	if t.watcher.Pending() > largestWatched {
		unfinished := t.watcher.Rest().Raw
		prog.matcher.giveUp()
		t.startTally(prog)
		t.tally.Add(unfinished)
	}
	return len(p)
}

func (t *passthrough) startTally(prog *progress) {
	t.watcher = nil
	t.tally = sse.Tally{Events: prog.counts.events, ID: prog.cursor.value}
}
