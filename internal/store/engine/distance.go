package engine

import "time"

const (
	quickWrite = 2 * time.Millisecond
	// A quick write outweighs this many slow ones, since a write can be slow for other reasons than distance.
	quickVotes = 3
	// maxLead is how many slow calm writes it takes at most to change the verdict.
	maxLead = 64
	// farAfter changes it under a load that is never calm, if no write at all has been quick for that long.
	farAfter = time.Second
)

// A distance judges whether the database is near: whether a fair share of writes are quick
// while the load is light. The quickest write alone would take a link with jitter for a near one.
// It is not safe for concurrent use.
type distance struct {
	lead      int       // of quick calm writes over slow ones
	slowSince time.Time // zero if the last write was quick
}

func (d *distance) isNear() bool { return d.lead > 0 }

func (d *distance) note(took time.Duration, calm bool) {
	vote := -1
	switch {
	case took <= quickWrite:
		vote = quickVotes
		d.slowSince = time.Time{}
	case d.slowSince.IsZero():
		d.slowSince = time.Now()
	case time.Since(d.slowSince) >= farAfter:
		d.lead = min(d.lead, 0)
	}
	if calm {
		d.lead = min(max(d.lead+vote, -maxLead), maxLead)
	}
}
