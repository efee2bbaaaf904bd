package relay

import (
	"context"
	"errors"
	"time"
)

// These say why a run was cut short. Test for them with [errors.Is], in the
// [context.Cause] of the handler's context or in [Result.Err].
var (
	// ErrStopped means that the run's owner stopped it.
	ErrStopped = errors.New("the run was stopped")
	// ErrAbandoned means that the run had no reader for [Options.Abandon], or that
	// its client left before the headers and had no key or name to come back with.
	ErrAbandoned = errors.New("the run has no reader")
	// ErrShutdown means that the run outlasted the context of [Relay.Shutdown].
	ErrShutdown = errors.New("the relay is shutting down")
	// ErrStoreLost means that the store was down for too long, had no room for the
	// stream, or lost it. The error's text says which.
	ErrStoreLost = errors.New("the store cannot keep the stream")
	// ErrTooLarge means that the stream passed [Options.MaxStreamSize].
	ErrTooLarge = errors.New("the stream is larger than the relay's limit")
)

// A Result says how a run ended. See [Options.OnEnd].
type Result struct {
	// Stream is the stream's id, and Owner what [Options.Owner] returned. Either
	// may be a credential, so log [LogID] in their place.
	Stream, Owner string
	// Name is the run's name, if it has one.
	Name string

	// Err is nil if the handler finished its stream undisturbed. Otherwise it is
	// one of this package's errors, or says what the handler did wrong: it
	// panicked, or returned inside an event or before its Terminal event.
	Err error
	// Complete reports whether readers get a clean end. They can even with
	// ErrStopped: see [Options.StopGrace] and [AISDK].
	Complete bool

	// Events and Bytes measure what was handed to the store.
	Events, Bytes int64
	// Duration is the time from the run's start to the end of its stream.
	Duration time.Duration
}

type streamIDKey struct{}

// StreamID returns the id of a run's stream, given the context of its handler or
// of [Options.OnEnd]. For any other context it returns "". With no
// [Options.Owner], whoever knows the id can read the stream.
func StreamID(ctx context.Context) string {
	id, _ := ctx.Value(streamIDKey{}).(string)
	return id
}

// LogID returns a short digest of [StreamID], which is safe to log: it joins the
// lines about one stream, and opens nothing. The relay's own lines have it as "stream".
func LogID(ctx context.Context) string {
	id := StreamID(ctx)
	if id == "" {
		return ""
	}
	return digest([]byte(id))[:12]
}

func withStreamID(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, streamIDKey{}, id)
}
