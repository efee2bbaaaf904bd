// Package feed follows a feed of events through dropped connections, the
// server's deploys and your own restarts, in one call:
//
//	err := feed.Follow(req, feed.Options{Checkpoint: feed.File("orders.cursor")}, func(m transport.Message) error {
//		return handle(m.Data)
//	})
//
// A feed is an event stream, or JSON lines. Its cursor is saved only after the
// event has been handled, so a crash repeats events and never skips one.
package feed

import (
	"context"
	"net/http"

	"github.com/stitch/stitch/transport"
)

// Options say how to follow a feed. Every field is optional.
type Options struct {
	// Client sends the requests, and need not be wrapped. Its Timeout bounds each
	// wait for a response's headers, and does not end the feed. Nil is a zero client.
	Client *http.Client
	// Policy says how the feed resumes. Its Rules apply to an event stream and to JSON
	// lines alike, unless they name a MediaType. Nil means [transport.Feed].
	Policy *transport.Policy
	// Checkpoint keeps the cursor between runs; see [File]. It needs a GET, or
	// Rules.Resend, since each run sends the request again. With nil, or while it is
	// empty, the feed starts where the request says.
	Checkpoint Checkpoint
}

// A Checkpoint keeps a feed's cursor. Save may be called on another goroutine, but
// never beside the handler or another Save. An error from either method ends the feed.
type Checkpoint interface {
	// Load returns the saved cursor, or "" if there is none. It is called once, first.
	Load(ctx context.Context) (string, error)
	// Save replaces the cursor. So that the last one is kept, its context outlives the
	// request's by five seconds.
	Save(ctx context.Context, cursor string) error
}

// Follow sends req, and calls handle for each event of the answer, in order, on the
// caller's goroutine. It does not modify req.
//
// An event's cursor is saved once handle has returned nil for it. While events keep
// coming they share a save, about ten times a second. The last is made as soon as the
// network keeps Follow waiting, before a reconnect, and before Follow returns.
//
// Follow returns nil if the server ends the feed, as with a 204. Otherwise it returns
// the error of handle, of the checkpoint or of req's context, or else why the feed
// cannot go on: a [*transport.Error], or the failure of the first connection.
func Follow(req *http.Request, o Options, handle func(transport.Message) error) error {
	return follow(req, o, func(ctx context.Context, b *transport.Batch, s *saver) error {
		for m := range b.Messages {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := handle(m); err != nil {
				return err
			}
			if err := s.handled(m.Cursor); err != nil {
				return err
			}
		}
		return nil
	})
}

// FollowBatches is like [Follow], for a handler that pays for each call, as with a write
// to a file or a database. It gets the events that have arrived together, and never waits
// for more. If handle fails, the next run repeats the whole batch.
func FollowBatches(req *http.Request, o Options, handle func(*transport.Batch) error) error {
	return follow(req, o, func(_ context.Context, b *transport.Batch, s *saver) error {
		if err := handle(b); err != nil || len(b.Events) == 0 {
			return err
		}
		return s.handled(string(b.Events[len(b.Events)-1].Cursor))
	})
}
