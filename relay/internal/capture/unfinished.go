package capture

import (
	"errors"
	"sync"
	"sync/atomic"
)

// smallEvent is how much of an unfinished event any run may hold, so that large
// events of other runs can never end an ordinary stream.
const smallEvent = 256 << 10

// ErrNoRoom means that the budget is spent.
var ErrNoRoom = errors.New("too many large events are on their way to it")

// A Budget bounds the memory of the events that handlers have begun to write,
// all together. The store counts an event only once it is whole.
type Budget struct {
	limit int64
	used  atomic.Int64
	// One event at a time is exempt, so that the largest that a stream may have fits, however low the limit is.
	exempt atomic.Pointer[Unfinished]
}

// NewBudget allows a third of what the store does, since a growing event takes
// several times its size: its buffer has room to spare, and leaves smaller ones as garbage.
func NewBudget(storeLimit int64) *Budget { return &Budget{limit: storeLimit / 3} }

// Unfinished is one run's part of the budget.
type Unfinished struct {
	Budget *Budget

	mu      sync.Mutex
	size    int64
	charged int64 // its part of budget.used
}

// Set notes the event's size. After an error, the run must end.
func (u *Unfinished) Set(size int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resize(size)
}

// Add is for bytes that are held on their way to the relay, until the next Set.
func (u *Unfinished) Add(more int64) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.resize(u.size + more)
}

func (u *Unfinished) resize(size int64) error {
	b, wasLarge := u.Budget, u.size > smallEvent
	u.size = size
	if size <= smallEvent {
		if wasLarge { // ordinary writes touch nothing that runs share
			b.exempt.CompareAndSwap(u, nil)
			u.charge(0)
		}
		return nil
	}
	cost := size - smallEvent
	if b.exempt.Load() == u || u.charge(cost) {
		return nil
	}
	u.charge(0) // at once, so that the others can go on
	if b.exempt.CompareAndSwap(nil, u) {
		return nil
	}
	return ErrNoRoom
}

// charge makes cost the event's part of the budget, and reports whether that fits.
func (u *Unfinished) charge(cost int64) bool {
	more := cost - u.charged
	u.charged = cost
	return u.Budget.used.Add(more) <= u.Budget.limit || more <= 0
}

// Release gives back all that the event holds.
func (u *Unfinished) Release() { _ = u.Set(0) } // only growing can fail
