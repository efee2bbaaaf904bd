package engine

import (
	"fmt"
	"slices"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// tailWeight is how much of what is stored stays in memory, for a reader that is a little behind.
	tailWeight = 16 << 10
	// eventOverhead is roughly what an event costs in memory beyond its bytes.
	eventOverhead = 48
)

// weightOf is the memory that events take.
func weightOf(events ...[]byte) int { return sizeOf(events) + len(events)*eventOverhead }

// A tail is a stream's progress and its last events. It is not safe for concurrent use.
type tail struct {
	format   format
	progress store.Progress
	trailer  []byte
	events   [][]byte // they end at progress.Count
	weight   int
	trimmed  int // the weight of the events that their slice's array may still hold
}

func (t *tail) append(events [][]byte) {
	t.events = append(t.events, events...)
	t.weight += weightOf(events...)
	t.progress.Count += t.format.width(events...)
}

// merge takes the entries that follow the first after, but for those that it has counted
// already. It trims first, so that readers who keep up get all of them from here.
func (t *tail) merge(after int64, entries []driver.Entry) {
	if len(entries) > 0 {
		t.trim(tailWeight)
		t.skipTo(after)
		events, _ := t.format.events(t.progress.Count, entries)
		t.append(events)
	}
}

// skipTo notes that the stream has at least count events.
func (t *tail) skipTo(count int64) {
	if count > t.progress.Count {
		t.progress.Count = count
		t.trim(0)
	}
}

// trim drops the oldest events until the rest have at most this weight. Readers may
// hold pages of the slice, so it is never cleared, but copied once most of it is dropped.
func (t *tail) trim(weight int) {
	for t.weight > weight {
		dropped := weightOf(t.events[0])
		t.weight -= dropped
		t.trimmed += dropped
		t.events = t.events[1:]
	}
	if t.trimmed > t.weight {
		t.events = append([][]byte(nil), t.events...)
		t.trimmed = 0
	}
}

// page reports false, with the progress alone, if events follow the first after and are not all here.
func (t *tail) page(after int64) (store.Page, bool) {
	page := store.Page{Progress: t.progress}
	rest, ok := t.format.last(t.events, max(t.progress.Count-after, 0))
	if !ok {
		return page, false
	}
	if len(rest) > 0 {
		page.Events = slices.Clip(store.FirstPage(rest))
	}
	if len(page.Events) == len(rest) {
		page.Trailer = t.trailer
	}
	return page, true
}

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
