package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
)

var errClosed = errors.New("the store is closed")

// health is what an engine's parts share about its database.
type health struct {
	open        context.Context // ends when the engine is closed
	failures    atomic.Int64
	lastFailure atomic.Pointer[error]
}

func (h *health) noteFailure(err error) {
	h.failures.Add(1)
	h.lastFailure.Store(&err)
}

// gaveUp is the error of a caller who waits no longer.
func (h *health) gaveUp(why error) error {
	if last := h.lastFailure.Load(); last != nil {
		return fmt.Errorf("waiting for the database: %w (its last failure: %s)", why, (*last).Error())
	}
	return fmt.Errorf("waiting for the database: %w", why)
}

// await returns nil once done is closed.
func (h *health) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return h.gaveUp(ctx.Err())
	case <-h.open.Done():
		return errClosed
	}
}
