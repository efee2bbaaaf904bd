package transport

import (
	"cmp"
	"errors"
	"io"
	"maps"
	"net/http"
	"sync"
)

// A session is what every reader of a wrapped response has: its request, its current
// connection, and the parts that replace one. Only Close may run beside a Read.
type session struct {
	call  call
	first *http.Response
	claim claim

	// Close uses these too.
	caller   caller
	reporter reporter
	stopper  *stopper // set for a relay's answer
	mu       sync.Mutex
	conn     *connection // Read alone writes it, so Read needs no lock to use it

	dialer  dialer
	retrier retrier

	// The reader of an event stream shows these to an outer transport, and to Events.
	judge *judge
	trail *cursorTrail
}

// init ties the parts together, which is why a session cannot be copied.
func (s *session) init(c call) {
	s.call = c
	s.caller.req = c.req
	s.reporter.call = &s.call
	s.dialer = dialer{call: &s.call, silence: c.policy.silenceLimit()}
	s.retrier = retrier{policy: c.policy, caller: &s.caller, reporter: &s.reporter}
}

// wrap makes reader the body of resp. The response is changed in place, since
// net/http fills in its trailers later.
func (s *session) wrap(resp *http.Response, reader io.ReadCloser) {
	s.first = resp
	s.conn = newConnection(resp, nil, s.call.policy)
	resp.Body = reader
	resp.ContentLength = -1
	resp.Header.Del("Content-Length")
	markWrapped(resp, s)
}

// begin reports whether the stream's work is this session's; see claim.
func (s *session) begin() bool {
	if s.claim.take() {
		s.reporter.connected(Connection{Number: 1})
	}
	return s.claim.isTaken()
}

// left returns the error for a caller that has given up, or nil. It is cheap enough for each Read.
func (s *session) left() error {
	if !s.conn.ended() && !s.caller.mayHaveLeft() {
		return nil
	}
	return s.caller.err()
}

// switchTo makes conn the stream's connection. Its error is that of a caller that has left.
func (s *session) switchTo(conn *connection) error {
	s.mu.Lock()
	s.conn = conn
	s.mu.Unlock()
	if err := s.caller.err(); err != nil {
		return err // Close may have seen the connection before this one
	}
	s.reporter.reconnected()
	return nil
}

// finish frees the connection of a stream that has ended with err, and reports it.
func (s *session) finish(err error) {
	_ = s.conn.close() // err says more than an error from here could
	if last := s.conn.resp; last != s.first && errors.Is(err, io.EOF) && len(last.Trailer) > 0 {
		if s.first.Trailer == nil {
			s.first.Trailer = http.Header{}
		}
		maps.Copy(s.first.Trailer, last.Trailer)
		last.Trailer = nil // a later Read must not write to the caller's map again
	}
	s.reporter.end(err)
}

// Close ends the stream, and interrupts a Read in another goroutine.
func (s *session) Close() error {
	if !s.begin() {
		return s.conn.close()
	}
	s.caller.close()
	s.mu.Lock()
	conn := s.conn
	s.mu.Unlock()
	err := conn.close()

	if s.stopper != nil {
		s.stopper.closed()
	}
	s.reporter.end(cmp.Or(canceled(s.call.req), http.ErrBodyReadAfterClose))
	return err
}
