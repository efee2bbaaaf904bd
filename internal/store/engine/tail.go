package engine

import (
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

// page reports false if events follow the first after, and are not all here.
func (t *tail) page(after int64) (store.Page, bool) {
	rest, ok := t.format.last(t.events, max(t.progress.Count-after, 0))
	if !ok {
		return store.Page{}, false
	}
	page := store.Page{Progress: t.progress}
	if len(rest) > 0 {
		page.Events = slices.Clip(store.FirstPage(rest))
	}
	if len(page.Events) == len(rest) {
		page.Trailer = t.trailer
	}
	return page, true
}
