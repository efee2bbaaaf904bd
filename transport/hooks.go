package transport

import "time"

// Attempt describes a reconnect that is about to be tried.
type Attempt struct {
	// Number counts from 1 in each outage.
	Number int
	// Cause is what ended the connection, or the attempt, before.
	Cause error
	// Wait is the time until the attempt, not counting the limiter.
	Wait time.Duration
	// Cursor is the place that it resumes from.
	Cursor string
}

// Summary describes a stream that has ended.
type Summary struct {
	// Events were delivered; Replayed were dropped as repeats.
	Events, Replayed int64
	// Reconnects counts the connections after the first.
	Reconnects int
	// Downtime is the time spent between connections.
	Downtime time.Duration
	// Cursor is the place reached by the last event delivered.
	Cursor string
	// Err is nil if the stream was complete. Otherwise it is what Read returned,
	// or http.ErrBodyReadAfterClose if the caller closed the body first.
	Err error
}
