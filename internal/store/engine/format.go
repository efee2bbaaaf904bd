package engine

import (
	"fmt"
	"slices"

	"github.com/stitch/stitch/internal/store/driver"
)

// A format says what a stream's positions count. The engine calls the entries of any format events.
type format driver.Format

func (f format) check() error {
	if driver.Format(f) != driver.Events && !f.byByte() {
		return fmt.Errorf("the stream is stored in format %d, which is for a later release", f)
	}
	return nil
}

func (f format) byByte() bool { return driver.Format(f) == driver.Bytes }

// width is how far events move a stream's position.
func (f format) width(events ...[]byte) int64 {
	if f.byByte() {
		return int64(sizeOf(events))
	}
	return int64(len(events))
}

// last returns as much of the end of events as is this wide, or false if they are not.
func (f format) last(events [][]byte, width int64) ([][]byte, bool) {
	if width < 0 {
		return nil, false
	}
	if !f.byByte() {
		return events[max(int64(len(events))-width, 0):], width <= int64(len(events))
	}
	first := len(events)
	for ; width > 0 && first > 0; first-- {
		width -= int64(len(events[first-1]))
	}
	events = events[first:]
	if width < 0 {
		events = slices.Clone(events)
		events[0] = events[0][-width:]
	}
	return events, width <= 0
}

// entries gives events their positions.
func (f format) entries(after int64, events [][]byte) []driver.Entry {
	entries := make([]driver.Entry, len(events))
	for i, event := range events {
		after += f.width(event)
		entries[i] = driver.Entry{End: after, Data: event}
	}
	return entries
}

// events returns what entries have beyond the position after, and the position at which
// that ends. It returns none if they would leave a gap.
func (f format) events(after int64, entries []driver.Entry) (events [][]byte, end int64) {
	if len(entries) == 0 {
		return nil, after
	}
	events = make([][]byte, len(entries))
	for i, entry := range entries {
		events[i] = entry.Data
	}
	end = entries[len(entries)-1].End
	events, ok := f.last(events, end-after)
	if !ok {
		return nil, after
	}
	return events, end
}

func sizeOf(events [][]byte) (size int) {
	for _, e := range events {
		size += len(e)
	}
	return size
}
