package upload

import "sync"

// A Budget bounds the memory that request bodies take, all together.
type Budget struct {
	limit  int64
	shared bool

	mu      sync.Mutex
	used    int64
	byOwner map[string]int64
}

// NewBudget returns a budget of limit bytes. If it is shared, no owner can take all of it.
func NewBudget(limit int64, shared bool) *Budget {
	return &Budget{limit: limit, shared: shared, byOwner: map[string]int64{}}
}

// A reservation is one body's part of the budget.
type reservation struct {
	owner string
	size  int64
}

// hasRoom reports whether a reservation could grow by more.
func (b *Budget) hasRoom(r *reservation, more int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fits(r, more)
}

// grow adds to a reservation, if there is room.
func (b *Budget) grow(r *reservation, more int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.fits(r, more) {
		return false
	}
	b.used += more
	b.byOwner[r.owner] += more
	r.size += more
	return true
}

// fits leaves as much free as the owner's other bodies take, so that no owner can crowd the rest out.
func (b *Budget) fits(r *reservation, more int64) bool {
	var leave int64
	if b.shared {
		leave = b.byOwner[r.owner] - r.size
	}
	return b.limit-b.used-more >= leave
}

// release gives a reservation back. It may be called again.
func (b *Budget) release(r *reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= r.size
	b.byOwner[r.owner] -= r.size
	if b.byOwner[r.owner] == 0 {
		delete(b.byOwner, r.owner)
	}
	r.size = 0
}

// InUse returns the bytes that bodies hold now.
func (b *Budget) InUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
