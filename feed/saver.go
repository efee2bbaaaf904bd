package feed

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// quietTime is the least that a read must take to count as a wait for the network.
	// Nothing else can tell, through TLS and HTTP/2, whether a read has bytes at hand.
	quietTime = 2 * time.Millisecond
	// saveInterval is the longest that handled events go unsaved in a backlog.
	saveInterval = 100 * time.Millisecond
	// lastSaveTime is what a save still has once the feed's context has ended.
	lastSaveTime = 5 * time.Second
)

// A saver decides when the cursor of the handled events goes to the checkpoint.
//
// The follower's goroutine holds mu at all times, except while it reads. So a timer
// can save during a wait for the network, and yet never beside the handler.
type saver struct {
	checkpoint Checkpoint // nil if there is none
	ctx        context.Context
	stopFeed   context.CancelCauseFunc
	stopCtx    func()
	waiting    bool // the follower has let go of mu

	mu           sync.Mutex
	cursor       string
	saved        string
	err          error
	took         time.Duration // by the last save
	quiet, clock *time.Timer
	overdue      atomic.Bool // set by clock
}

// newSaver starts from the cursor that the feed is asked for. A save that fails calls stopFeed.
func newSaver(feedCtx context.Context, c Checkpoint, start string, stopFeed context.CancelCauseFunc) *saver {
	s := &saver{checkpoint: c, stopFeed: stopFeed, cursor: start, saved: start}
	if c == nil {
		return s
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(feedCtx))
	stop := context.AfterFunc(feedCtx, func() { time.AfterFunc(lastSaveTime, cancel) })
	s.ctx, s.stopCtx = ctx, func() { stop(); cancel() }

	s.mu.Lock()
	s.quiet = time.AfterFunc(quietTime, s.saveInWait)
	s.quiet.Stop()
	s.clock = time.AfterFunc(saveInterval, func() { s.overdue.Store(true) })
	return s
}

// handled takes the cursor of an event that the handler has accepted.
func (s *saver) handled(cursor string) error {
	s.cursor = cursor
	if s.overdue.Load() {
		s.save()
	}
	return s.err
}

// beginWait comes before each read. Until endWait, a save is made if that is slow.
func (s *saver) beginWait() {
	if s.checkpoint == nil {
		return
	}
	if s.cursor != s.saved {
		// A save is not worth beginning for a pause that is shorter than itself.
		s.quiet.Reset(min(max(s.took, quietTime), saveInterval))
	}
	s.waiting = true
	s.mu.Unlock()
}

// endWait returns the error of a save that has failed.
func (s *saver) endWait() error {
	if s.waiting {
		s.quiet.Stop()
		s.mu.Lock()
		s.waiting = false
	}
	return s.err
}

// saveInWait saves if the follower is in a read, and otherwise does nothing.
func (s *saver) saveInWait() {
	if s.checkpoint != nil && s.mu.TryLock() {
		defer s.mu.Unlock()
		s.save()
	}
}

func (s *saver) save() {
	if s.cursor == s.saved || s.err != nil {
		return
	}
	began := time.Now()
	if err := s.checkpoint.Save(s.ctx, s.cursor); err != nil {
		s.err = fmt.Errorf("the checkpoint cannot be saved: %w", err)
		s.stopFeed(s.err)
		return
	}
	s.saved, s.took = s.cursor, time.Since(began)
	// A slow checkpoint gets a fifth of a backlog's time, and no more.
	s.clock.Reset(max(saveInterval, 4*s.took))
	s.overdue.Store(false)
}

// close makes the last save. It keeps mu, so that no timer makes another.
func (s *saver) close() error {
	if s.checkpoint == nil {
		return nil
	}
	_ = s.endWait() // it is returned below
	s.save()
	s.clock.Stop()
	s.stopCtx()
	return s.err
}
