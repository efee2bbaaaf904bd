package send

import "sync"

// A Shortcut lets the goroutine that has stored some events send them to one reader too. To
// wake that reader's own for each event would make the relay cost about a quarter more.
//
// It is taken only while the reader has caught up and is idle, and only on a connection that
// can be written with no wait. So a slow client never holds up the run. The zero value is ready to use.
type Shortcut struct {
	mu     sync.Mutex
	closed bool
	idle   *copier       // its goroutine waits, and leaves it to Deliver
	missed chan struct{} // signals events that Deliver has not sent; nil if no reader has come
}

// Deliver must follow each addition to the stream, until Close. It does not wait for the client or the store.
func (s *Shortcut) Deliver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil || !s.idle.tryCopy() {
		s.wake()
	}
}

// Close has the reader watch the store, as all others do. Call it as soon as
// the stream may change in any other way than by an addition.
func (s *Shortcut) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	s.wake()
}

func (s *Shortcut) wake() {
	s.idle = nil
	select {
	case s.missed <- struct{}{}:
	default:
	}
}

// join comes before the reader's first read from the store.
func (s *Shortcut) join() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.missed = make(chan struct{}, 1)
}

// lend leaves c to Deliver until takeBack, and returns the signal that its goroutine is to wait for.
func (s *Shortcut) lend(c *copier) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return c.changed
	}
	s.idle = c
	return s.missed
}

func (s *Shortcut) takeBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.idle = nil
}
