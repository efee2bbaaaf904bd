package buffer

import (
	"io"
	"time"
)

// A Lookahead is a body that can be read ahead of its reader, who gets the same bytes and
// the same error. Only Close may run beside its other methods.
type Lookahead struct {
	io.ReadCloser
	held    []byte
	err     error      // how the body has ended
	pending chan piece // has the result of a read that Peek has left under way
}

type piece struct {
	data []byte
	err  error
}

// Peek reads on, and returns the new bytes. It reports false if the body has ended, if most
// bytes are held, or if the deadline passes first.
func (l *Lookahead) Peek(most int, deadline time.Time) ([]byte, bool) {
	if l.err != nil || len(l.held) >= most || !time.Now().Before(deadline) {
		return nil, false
	}
	if l.pending == nil {
		// The read runs by itself, since it cannot be called off when the time is up.
		pending, room := make(chan piece, 1), make([]byte, min(4<<10, most-len(l.held)))
		l.pending = pending
		go func() {
			n, err := l.ReadCloser.Read(room)
			pending <- piece{room[:n], err}
		}()
	}
	select {
	case next := <-l.pending:
		l.keep(next)
		return next.data, true
	case <-time.After(time.Until(deadline)):
		return nil, false
	}
}

func (l *Lookahead) keep(p piece) { l.held, l.err, l.pending = append(l.held, p.data...), p.err, nil }

// Peeked returns all that has been read ahead, and how the body has ended, if it has.
func (l *Lookahead) Peeked() ([]byte, error) { return l.held, l.err }

// Unread puts back all that has been read.
func (l *Lookahead) Unread(start []byte) { l.held = start }

// Fail ends the body with err, after what is held.
func (l *Lookahead) Fail(err error) { l.err = err }

// Read returns the same error from the first on.
func (l *Lookahead) Read(p []byte) (n int, err error) {
	switch {
	case len(l.held) > 0 || l.err != nil:
	case l.pending != nil:
		l.keep(<-l.pending)
	default:
		n, l.err = l.ReadCloser.Read(p)
		return n, l.err
	}
	if n = copy(p, l.held); n < len(l.held) {
		l.held = l.held[n:]
		return n, nil
	}
	l.held = nil
	return n, l.err
}
