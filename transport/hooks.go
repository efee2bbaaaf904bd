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
	// Probe says that nothing is known to be missing: the server closed the stream
	// cleanly, and the attempt asks whether that was the end.
	Probe bool
	// Status is that of the answer to the attempt before; 0 if there was none.
	Status int
	// Protocol is the Name of the rules that the stream goes by.
	Protocol string
}

// Connection describes a connection that has been made.
type Connection struct {
	// Number counts a stream's connections from 1.
	Number int
	// Downtime is the time since the connection before it ended.
	Downtime time.Duration
	// Probe says that a probe made it; see [Attempt].
	Probe bool
}

// Summary describes a stream that has ended.
type Summary struct {
	// Protocol is the Name of the rules that the stream went by.
	Protocol string
	// Events were delivered; Replayed were dropped as repeats.
	Events, Replayed int64
	// Reconnects counts the connections after the first. A probe that only found
	// the end counts neither here nor in Downtime.
	Reconnects int
	// Downtime is the time spent between connections.
	Downtime time.Duration
	// Cursor is the place reached by the last event delivered.
	Cursor string
	// Err is nil if the stream was complete. Otherwise it is what Read returned,
	// or http.ErrBodyReadAfterClose if the caller closed the body first.
	Err error
	// Presumed says that Err is nil only because the server closed the stream and
	// nothing more came. It is false if the server confirmed the end, by its last
	// event or by a 204.
	Presumed bool
}
