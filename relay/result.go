package relay

import (
	"errors"
	"strings"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/relay/internal/capture"
)

// These say why a run was cut short. Test for them with [errors.Is], in the
// [context.Cause] of the handler's context or in [Result.Err].
var (
	// ErrStopped means that the run's owner stopped it.
	ErrStopped = errors.New("the run was stopped")
	// ErrAbandoned means that the run had no reader for [Options.Abandon], or that
	// its client left before the headers and had no way to come back.
	ErrAbandoned = errors.New("the run has no reader")
	// ErrShutdown means that the run outlasted the context of [Relay.Shutdown].
	ErrShutdown = errors.New("the relay is shutting down")
	// ErrStoreLost means that the store was down for too long, had no room for the
	// stream, or lost it. The error's text says which.
	ErrStoreLost = errors.New("the store cannot keep the stream")
	// ErrOwnerLimit means that the handler began a stream while its owner had
	// [Options.MaxPerOwner] running. See [Options.ExpectStream].
	ErrOwnerLimit = errors.New("the owner has too many running streams")
	// ErrTooLarge means that the stream passed [Options.MaxStreamSize].
	ErrTooLarge = capture.ErrTooLarge
	// ErrSilent means that the handler wrote nothing for [Options.MaxSilence].
	ErrSilent = errors.New("the handler was silent for too long")
	// ErrFailed means that the stream ended in its API's own error event.
	ErrFailed = errors.New("the stream ended in its API's error event")
	// ErrInstanceLost means that the run's process died, or lost its database for too long. See [Options.OnLost].
	ErrInstanceLost = errors.New("the run's instance was lost")
)

var errUnstored = errors.New("the handler finished, but its readers get no clean end")

// A Result says how a run ended. See [Options.OnEnd].
type Result struct {
	// Stream is the stream's id, and Owner what [Options.Owner] returned. Either
	// may be a credential, so log [LogID] in their place.
	Stream, Owner string
	// Name is the run's name, if it has one.
	Name string
	// Path is that of its request, with no query.
	Path string

	// Err is nil if the handler finished its stream undisturbed. Otherwise it is
	// one of this package's errors, or says what the handler did wrong: it
	// panicked, or returned inside an event or before its Terminal event.
	Err error
	// Complete reports whether readers get a clean end. They do with ErrFailed, and
	// can with ErrStopped: see [Options.StopGrace] and [AISDK]. For a bill, go by Outcome.
	Complete bool

	// Events and Bytes measure what was handed to the store.
	Events, Bytes int64
	// Duration is the time from the run's start to the end of its stream.
	Duration time.Duration
}

const (
	outcomeComplete = "complete"
	outcomeStopped  = "stopped"
	outcomeFailed   = "failed"
)

// Outcome says in one word how the run ended, for a bill, a log or a metric:
//
//	complete     the handler finished its answer, even if the store then lost it
//	failed       ErrFailed, ErrSilent or ErrInstanceLost
//	stopped      ErrStopped
//	abandoned    ErrAbandoned
//	shutdown     ErrShutdown
//	store_lost   ErrStoreLost
//	owner_limit  ErrOwnerLimit
//	partial      any other cause, such as a panic or an upstream that broke off
func (r Result) Outcome() string {
	switch {
	case errors.Is(r.Err, ErrStopped):
		return outcomeStopped
	case errors.Is(r.Err, ErrFailed), errors.Is(r.Err, ErrSilent), errors.Is(r.Err, ErrInstanceLost):
		return outcomeFailed
	case r.Complete, errors.Is(r.Err, errUnstored):
		return outcomeComplete
	case errors.Is(r.Err, ErrAbandoned):
		return "abandoned"
	case errors.Is(r.Err, ErrShutdown):
		return "shutdown"
	case errors.Is(r.Err, ErrStoreLost):
		return "store_lost"
	case errors.Is(r.Err, ErrOwnerLimit):
		return "owner_limit"
	}
	return "partial"
}

// Cause says in a few words why the run did not end well, or returns "". It holds no credential.
func (r Result) Cause() string {
	if r.Err == nil {
		return ""
	}
	const longest = 300
	text := r.Err.Error()
	if failed, ok := errors.AsType[*failure.Problem](r.Err); ok {
		text = strings.Replace(text, failed.Error(), failed.What(), 1) // its advice is for the operator
	}
	if len(text) > longest {
		text = strings.ToValidUTF8(text[:longest], "") + "…"
	}
	return text
}
