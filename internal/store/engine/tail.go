package engine

import (
	"slices"

	"github.com/stitch/stitch/internal/store"
)

// A tail that is trimmed keeps this many events, if they fit in this many bytes.
const (
	tailEvents = 64
	tailBytes  = 16 << 10
)

// A tail is a stream's progress and its last stored events. It saves a reader that
// keeps up a trip to the database for each event. It is not safe for concurrent use.
type tail struct {
	format   format
	progress store.Progress
	events   [][]byte // they end at progress.Count
	size     int
	trailer  []byte
}

// add takes the events that follow the first after. It skips those that it has counted already.
func (t *tail) add(after int64, events [][]byte) {
	t.trim()
	t.skipTo(after)
	unknown := max(after+t.format.width(events...)-t.progress.Count, 0)
	events, _ = t.format.last(events, unknown)
	t.events = append(t.events, events...)
	t.size += sizeOf(events)
	t.progress.Count += unknown
}

// trim acts once the tail is twice its size. It copies what it keeps, since readers may hold pages of the old slice.
func (t *tail) trim() {
	if len(t.events) <= 2*tailEvents && t.size <= 2*tailBytes {
		return
	}
	dropped := 0
	for len(t.events)-dropped > tailEvents || t.size > tailBytes {
		t.size -= len(t.events[dropped])
		dropped++
	}
	t.events = slices.Clone(t.events[dropped:])
}

// skipTo notes that the stream has at least count events.
func (t *tail) skipTo(count int64) {
	if count > t.progress.Count {
		t.setCount(count)
	}
}

func (t *tail) setCount(count int64) {
	if count != t.progress.Count {
		t.progress.Count = count
		t.events = nil
		t.size = 0
	}
}

// page reports false if the events that follow the first after are not all here.
func (t *tail) page(after int64) (store.Page, bool) {
	rest, ok := t.format.last(t.events, t.progress.Count-after)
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
