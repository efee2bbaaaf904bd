package batch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

// ErrClosed answers the calls that are left when Health.Open ends.
var ErrClosed = errors.New("the store is closed")

// Health is what the batchers of one database share.
type Health struct {
	Open        context.Context // ends when the store is closed
	Failures    atomic.Int64
	lastFailure atomic.Pointer[error]
}

// NoteFailure counts a trip that got no answer.
func (h *Health) NoteFailure(err error) {
	h.Failures.Add(1)
	h.lastFailure.Store(&err)
}

// GaveUp is the error of a caller who waits no longer.
func (h *Health) GaveUp(why error) error {
	if last := h.lastFailure.Load(); last != nil {
		return fmt.Errorf("waiting for the database: %w (its last failure: %s)", why, (*last).Error())
	}
	return fmt.Errorf("waiting for the database: %w", why)
}

// Await returns nil once done is closed.
func (h *Health) Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return h.GaveUp(ctx.Err())
	case <-h.Open.Done():
		return ErrClosed
	}
}
