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

// grow adds to a reservation, if there is room. It must leave as
// much free as the owner's other bodies take, so no owner can crowd the rest out.
func (b *bodyBudget) grow(r *reservation, more int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	var leave int64
	if b.shared {
		leave = b.byOwner[r.owner] - r.size
	}
	if b.limit-b.used-more < leave {
		return false
	}
	b.used += more
	b.byOwner[r.owner] += more
	r.size += more
	return true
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
