package relay

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// smallEvent is how much of an unfinished event any run may hold, so that large
// events of other runs can never end an ordinary stream.
const smallEvent = 256 << 10

var errNoRoomForEvent = fmt.Errorf("%w: too many large events are on their way to it", ErrStoreLost)

// An eventBudget bounds the memory of the events that handlers have begun to write,
// all together. The store counts an event only once it is whole.
type eventBudget struct {
	limit int64
	used  atomic.Int64
}

// An unfinishedEvent is one run's part of the budget.
type unfinishedEvent struct {
	budget *eventBudget

	mu   sync.Mutex
	size int64
}

// set notes the event's size. After an error, the run must end.
func (u *unfinishedEvent) set(size int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resize(size)
}

// add is for bytes that are held on their way to the relay, until the next set.
func (u *unfinishedEvent) add(more int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resize(u.size + more)
}

func (u *unfinishedEvent) resize(size int64) error {
	more := max(size, smallEvent) - max(u.size, smallEvent)
	u.size = size
	if more == 0 || u.budget.used.Add(more) <= u.budget.limit || more < 0 {
		return nil
	}
	_ = u.resize(0) // at once, so that the others can go on
	return errNoRoomForEvent
}
