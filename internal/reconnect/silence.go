package reconnect

import (
	"cmp"
	"time"

	"github.com/stitch/stitch/internal/failure"
)

const (
	// A rhythm is known after this many heartbeats, each at least beatSpacing after the
	// last: what comes closer together is padding, or a backlog.
	rhythmBeats = 3
	beatSpacing = time.Second
	// Silence for missedBeats of its longest gaps is then a drop, but no sooner than these.
	// A false alarm costs a stream that can resume one request, and any other its answer.
	missedBeats             = 3
	leastSilence            = time.Minute
	leastUnresumableSilence = 10 * time.Minute
	// feedSilence is when a feed with no heartbeats is asked again, if that loses nothing.
	feedSilence = 5 * time.Minute
)

// shortest returns the shorter of two limits, or zero if neither is positive.
func shortest(a, b time.Duration) time.Duration {
	a, b = max(a, 0), max(b, 0)
	return cmp.Or(min(a, b), a, b)
}

// Stakes say what a drop would cost a stream. They are asked only once a silence has become
// long, from another goroutine, while the stream's own is blocked in Conn.Read.
type Stakes interface {
	CanResume() bool
	// KeepsPlace reports whether resuming is sure to lose nothing.
	KeepsPlace() bool
}

// Silence decides when a quiet connection is taken for dead. It follows one stream, through all its connections.
type Silence struct {
	settings *Settings
	promised time.Duration // by a relay
	stakes   Stakes        // nil for a stream that nothing is learned of
	isFeed   bool

	seen     tally         // at the last look
	quiet    time.Duration // spent in reads since the last sign of work
	waited   time.Duration // spent in reads of this connection, as far as that is measured
	lastBeat instant
	// Heartbeats before the first event may be a gateway's, which stop once the model starts.
	all, afterEvent rhythm
}

// Learn makes the stream's own heartbeats set its limit.
func (s *Silence) Learn(stakes Stakes, isFeed bool) { s.stakes, s.isFeed = stakes, isFeed }

// Promise takes a relay's word for the most time between its heartbeats. Zero means that it sends none.
func (s *Silence) Promise(heartbeat time.Duration) { s.promised = heartbeat * 5 / 2 }

// TimesEvents reports whether each heartbeat must be told from other events, and not only those that come alone.
func (s *Silence) TimesEvents() bool { return s.settings.EventTimeout > 0 }

// A tally is Counts as Silence needs them. Work is what holds off the event timeout.
type tally struct{ work, content, beats int64 }

// See takes the stream's counts, after each read.
func (s *Silence) See(c *Counts) {
	events := c.Events + c.Replayed
	latest := tally{work: events + c.Bytes - c.ruleBeats, content: events - c.pings, beats: c.Comments + c.pings}
	if latest.work != s.seen.work {
		s.quiet = 0
	}
	// A comment that comes with an event says nothing of what the server does when it has none.
	if latest.beats != s.seen.beats && latest.content == s.seen.content {
		s.lastBeat = now()
		s.all.beat(s.lastBeat, s.waited)
		if latest.content > 0 {
			s.afterEvent.beat(s.lastBeat, s.waited)
		}
	}
	s.seen = latest
}

// Waited returns how long a feed's reader has waited for its present connection. Unlike
// the connection's age, that does not grow with a slow caller.
func (s *Silence) Waited() time.Duration { return s.waited }

// isTimed spares most streams two looks at the clock for each read.
func (s *Silence) isTimed() bool {
	return s != nil && (s.isFeed || s.lastBeat != 0 || s.promised > 0 || s.settings.IdleTimeout > 0 || s.TimesEvents())
}

func (s *Silence) noteWait(since instant) {
	took := since.age()
	s.quiet += took
	s.waited += took
}

// restart makes ready for a new connection. The time between two is no gap.
func (s *Silence) restart() {
	s.quiet, s.waited = 0, 0
	s.all.last, s.afterEvent.last = 0, 0
}

func (s *Silence) expectsHeartbeats() bool {
	return s.promised > 0 || (s.stakes != nil && s.settings.IdleTimeout == 0 && s.all.known())
}

// left returns how much longer a read that has waited so far may take, and the error if it
// takes longer. That is nil if there is no limit.
func (s *Silence) left(waited time.Duration) (time.Duration, error) {
	idle := s.idleLimit(waited)
	switch event := s.settings.EventTimeout - s.quiet; {
	case s.TimesEvents() && (idle == 0 || event < idle):
		return event - waited, failure.ErrNoEvents
	case idle > 0:
		return idle - waited, failure.ErrIdle
	}
	return 0, nil
}

// idleLimit returns zero if there is none. A limit that has been reached may give way to a longer one.
func (s *Silence) idleLimit(waited time.Duration) time.Duration {
	switch {
	case s.stakes == nil || s.settings.IdleTimeout != 0:
		return shortest(s.settings.IdleTimeout, s.promised)
	case s.all.known():
		if limit := s.all.limit(leastSilence); waited < limit || s.stakes.CanResume() {
			return limit
		}
		if s.afterEvent.known() {
			return s.afterEvent.limit(leastUnresumableSilence)
		}
	case s.isFeed && (waited < feedSilence || s.stakes.KeepsPlace()):
		return feedSilence
	}
	return 0
}

// A rhythm is what a server's heartbeats have shown.
type rhythm struct {
	last    instant
	waited  time.Duration // Silence.waited at that time
	gaps    int
	longest time.Duration
}

// beat goes by the time that the reader has waited, or a backlog that is read slowly would look spaced.
func (r *rhythm) beat(at instant, waited time.Duration) {
	if r.last != 0 {
		if waited-r.waited < beatSpacing {
			return
		}
		r.gaps++
		r.longest = max(r.longest, at.after(r.last))
	}
	r.last, r.waited = at, waited
}

func (r *rhythm) known() bool { return r.gaps >= rhythmBeats-1 }

func (r *rhythm) limit(least time.Duration) time.Duration { return max(missedBeats*r.longest, least) }

// An instant is a reading of the monotonic clock, in a third of the space of a time.Time:
// an idle stream holds seven. Zero means never.
type instant int64

var epoch = time.Now().Add(-time.Second)

func now() instant { return instant(time.Since(epoch)) }

func (i instant) after(earlier instant) time.Duration { return time.Duration(i - earlier) }

func (i instant) age() time.Duration { return now().after(i) }
