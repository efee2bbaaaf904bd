package redisstore

import (
	"slices"

	"github.com/stitch/stitch/internal/store"
)

// A tail holds at least this many events, if they fit in this many bytes, and at most twice as much.
const (
	tailEvents = 64
	tailBytes  = 16 << 10
)

// A tail is a stream's progress and its last stored events. It saves a reader that
// keeps up a trip to Redis for each event. It is not safe for concurrent use.
type tail struct {
	progress store.Progress
	events   [][]byte // the last is number progress.Count
	size     int
}

// add takes the events that follow the first after. It skips those that it has counted already.
func (t *tail) add(after int64, events [][]byte) {
	t.skipTo(after)
	known := min(t.progress.Count-after, int64(len(events)))
	events = events[known:]
	t.events = append(t.events, events...)
	t.size += sizeOf(events)
	t.progress.Count += int64(len(events))
	if len(t.events) > 2*tailEvents || t.size > 2*tailBytes {
		t.trim()
	}
}

// trim copies what it keeps, since readers may hold pages of the old slice.
func (t *tail) trim() {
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
	wanted := t.progress.Count - after
	if wanted < 0 || wanted > int64(len(t.events)) {
		return store.Page{}, false
	}
	return store.Page{Progress: t.progress, Events: slices.Clip(t.events[len(t.events)-int(wanted):])}, true
}

func sizeOf(events [][]byte) (size int) {
	for _, e := range events {
		size += len(e)
	}
	return size
}
