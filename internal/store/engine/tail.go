package engine

import (
	"sort"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/store/driver"
)

const (
	// tailWeight is how much of what is stored stays in memory, for a reader that is a little behind.
	tailWeight = 16 << 10
	// eventOverhead is roughly what an event costs in memory beyond its bytes.
	eventOverhead = 48
)

// A tail is a stream's progress and its last entries. It is not safe for concurrent use.
type tail struct {
	format   driver.Format
	progress store.Progress
	trailer  []byte
	entries  []driver.Entry
	weight   int // the memory that they take
}

// width is how far an event, or a chunk, moves the stream's position.
func (t *tail) width(event []byte) int64 {
	if t.format == driver.Bytes {
		return int64(len(event))
	}
	return 1
}

func (t *tail) append(e driver.Entry) {
	t.entries = append(t.entries, e)
	t.weight += len(e.Data) + eventOverhead
	t.progress.Count = e.End
}

// merge takes the entries that it has not counted yet. It trims first, so that readers who keep up get all of them from here.
func (t *tail) merge(entries []driver.Entry) {
	if entries = endingPast(t.progress.Count, entries); len(entries) > 0 {
		t.trim(tailWeight)
	}
	for _, e := range entries {
		t.append(e)
	}
}

// trim drops the oldest entries until the rest have at most this weight.
func (t *tail) trim(weight int) {
	for t.weight > weight {
		t.weight -= len(t.entries[0].Data) + eventOverhead
		t.entries[0], t.entries = driver.Entry{}, t.entries[1:]
	}
}

// page stops short of a gap. It reports false, with the progress alone, if the event that follows the first after is not here.
func (t *tail) page(after int64) (store.Page, bool) {
	entries := endingPast(after, t.entries)
	events := make([][]byte, 0, min(len(entries), store.PageEvents))
	for _, e := range entries[:cap(events)] {
		start := e.End - t.width(e.Data)
		if start > after {
			break
		}
		events, after = append(events, e.Data[after-start:]), e.End
	}
	page := store.Page{Progress: t.progress}
	if len(events) > 0 {
		page.Events = store.FirstPage(events)
	}
	atEnd := after >= page.Count && len(page.Events) == len(events)
	if atEnd && page.State != store.Running {
		page.Trailer = t.trailer
	}
	return page, atEnd || len(events) > 0
}

func endingPast(position int64, entries []driver.Entry) []driver.Entry {
	return entries[sort.Search(len(entries), func(i int) bool { return entries[i].End > position }):]
}

func sizeOf(events [][]byte) (size int) {
	for _, e := range events {
		size += len(e)
	}
	return size
}
