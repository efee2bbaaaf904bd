package relay

import "sync"

// A bodyBudget bounds the memory that request bodies take, all together.
type bodyBudget struct {
	limit int64
	// shared is false for a relay that knows no owners, where one may take all.
	shared bool

	mu      sync.Mutex
	used    int64
	byOwner map[string]int64
}

func newBodyBudget(o *Options, shared bool) *bodyBudget {
	return &bodyBudget{limit: o.MaxRequestMemory, shared: shared, byOwner: map[string]int64{}}
}

// A reservation is one body's part of the budget.
type reservation struct {
	owner string
	size  int64
}

// hasRoom reports whether a reservation could grow by more.
func (b *bodyBudget) hasRoom(r *reservation, more int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fits(r, more)
}

// grow adds to a reservation, if there is room.
func (b *bodyBudget) grow(r *reservation, more int64) bool {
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
func (b *bodyBudget) fits(r *reservation, more int64) bool {
	var leave int64
	if b.shared {
		leave = b.byOwner[r.owner] - r.size
	}
	return b.limit-b.used-more >= leave
}

// release gives a reservation back. It may be called again.
func (b *bodyBudget) release(r *reservation) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.used -= r.size
	b.byOwner[r.owner] -= r.size
	if b.byOwner[r.owner] == 0 {
		delete(b.byOwner, r.owner)
	}
	r.size = 0
}

func (b *bodyBudget) inUse() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.used
}
