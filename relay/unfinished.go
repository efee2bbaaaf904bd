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
	// One event at a time is exempt, so that the largest that a stream may have fits, however low the limit is.
	exempt atomic.Pointer[unfinishedEvent]
}

// newEventBudget allows a third of what the store does, since a growing event takes
// several times its size: its buffer has room to spare, and leaves smaller ones as garbage.
func newEventBudget(storeLimit int64) *eventBudget { return &eventBudget{limit: storeLimit / 3} }

// An unfinishedEvent is one run's part of the budget.
type unfinishedEvent struct {
	budget *eventBudget
	// heldTwice is set for a run that keeps a second copy of each event.
	heldTwice atomic.Bool

	mu      sync.Mutex
	size    int64
	charged int64 // its part of budget.used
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
	b, wasLarge := u.budget, u.size > smallEvent
	u.size = size
	if size <= smallEvent {
		if wasLarge { // ordinary writes touch nothing that runs share
			b.exempt.CompareAndSwap(u, nil)
			u.charge(0)
		}
		return nil
	}
	cost := size - smallEvent
	if u.heldTwice.Load() {
		cost *= 2
	}
	if b.exempt.Load() == u || u.charge(cost) {
		return nil
	}
	u.charge(0) // at once, so that the others can go on
	if b.exempt.CompareAndSwap(nil, u) {
		return nil
	}
	return errNoRoomForEvent
}

// charge makes cost the event's part of the budget, and reports whether that fits.
func (u *unfinishedEvent) charge(cost int64) bool {
	more := cost - u.charged
	u.charged = cost
	return u.budget.used.Add(more) <= u.budget.limit || more <= 0
}
