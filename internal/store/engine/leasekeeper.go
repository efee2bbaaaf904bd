package engine

import (
	"sync"
	"time"

	"github.com/stitch/stitch/internal/store/driver"
)

// A leaseKeeper knows the runs of this process, from Begin until the database has been
// told the last of them. It extends all their leases in one batch.
type leaseKeeper struct {
	db      *database
	leases  sync.Map // of *lease, by driver.RunID
	streams sync.Map // of *localStream, by id, until the run's end is stored
}

// run renews five times in a lease, until the engine is closed.
func (k *leaseKeeper) run(term time.Duration) {
	for sleep(k.db.Open, term/5) {
		var calls []*renewalCall
		for _, l := range k.leases.Range {
			if c := l.(*lease).renewal(); c != nil {
				calls = append(calls, c)
			}
		}
		k.db.renewals.Start(calls...)
	}
}

func (k *leaseKeeper) add(s *localStream) {
	k.leases.Store(s.run, s.lease)
	k.streams.Store(s.run.ID, s)
}

// removeStream leaves a stream to the database.
func (k *leaseKeeper) removeStream(s *localStream) { k.streams.CompareAndDelete(s.run.ID, s) }

func (k *leaseKeeper) removeLease(run driver.RunID) { k.leases.Delete(run) }

// stream returns nil unless this process writes a stream with the id.
func (k *leaseKeeper) stream(id string) *localStream {
	found, _ := k.streams.Load(id)
	s, _ := found.(*localStream)
	return s
}

func (k *leaseKeeper) isIdle() bool {
	for range k.leases.Range {
		return false
	}
	return true
}
