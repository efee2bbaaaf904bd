package engine

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

// A leaseKeeper knows the runs of this process, from Begin until the database has been
// told the last of them. It extends all their leases in one batch.
type leaseKeeper struct {
	db *database

	mu      sync.Mutex
	leases  map[driver.RunID]*lease
	streams map[string]*localStream // by id, until the run's end is stored
}

func newLeaseKeeper(db *database) *leaseKeeper {
	return &leaseKeeper{db: db, leases: map[driver.RunID]*lease{}, streams: map[string]*localStream{}}
}

// run renews five times in a lease, until the engine is closed.
func (k *leaseKeeper) run(lease time.Duration) {
	for sleep(k.db.open, lease/5) {
		k.mu.Lock()
		leases := slices.Collect(maps.Values(k.leases))
		k.mu.Unlock()
		var calls []*renewalCall
		for _, l := range leases {
			if c := l.renewal(); c != nil {
				calls = append(calls, c)
			}
		}
		k.db.renewals.start(calls...)
	}
}

func (k *leaseKeeper) add(s *localStream) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.leases[s.run] = s.lease
	k.streams[s.run.ID] = s
}

// removeStream leaves a stream to the database. Its lease may still hold a name.
func (k *leaseKeeper) removeStream(s *localStream) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.streams[s.run.ID] == s {
		delete(k.streams, s.run.ID)
	}
}

func (k *leaseKeeper) removeLease(run driver.RunID) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.leases, run)
}

// stream returns nil unless this process writes a stream with the id.
func (k *leaseKeeper) stream(id string) *localStream {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.streams[id]
}

func (k *leaseKeeper) has(run driver.RunID) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.leases[run] != nil
}

func (k *leaseKeeper) isIdle() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.leases) == 0
}
