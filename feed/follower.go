package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	"github.com/stitch/stitch/internal/feedrules"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/transport"
)

// follow opens the feed where the checkpoint says, gives take each batch, and makes the last save.
func follow(req *http.Request, o Options, take func(context.Context, *transport.Batch, *saver) error) (err error) {
	ctx, stop := context.WithCancelCause(req.Context())
	defer stop(nil)
	req = req.Clone(ctx)
	if req.Header == nil {
		req.Header = http.Header{}
	}
	policy := transport.Feed()
	if o.Policy != nil {
		policy = *o.Policy
	}

	var held locks
	defer held.release()
	if o.Checkpoint != nil {
		if err := startAtCheckpoint(held.in(ctx), req, &policy, o.Checkpoint); err != nil {
			if req.Body != nil {
				_ = req.Body.Close() // no transport will
			}
			return err
		}
	}
	saver := newSaver(ctx, o.Checkpoint, request.Cursor(req), stop)
	defer func() { err = join(err, saver.close()) }()

	onAttempt := policy.OnAttempt
	policy.OnAttempt = func(ctx context.Context, a transport.Attempt) {
		saver.saveInWait()
		if onAttempt != nil {
			onAttempt(ctx, a)
		}
	}
	hinted := policy.RulesFor(req)
	feedrules.SetAccept(req, hinted)
	policy.Protocols = slices.Concat(policy.Protocols, feedrules.ForLines(req, hinted, policy.Rules))
	resp, err := transport.Wrap(withHeaderTimeout(o.Client), policy).Do(req)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // the URL may hold a key
	}
	if err != nil {
		return err
	}

	reached := transport.Cursor(resp)
	saver.beginWait()
	for batch, err := range transport.Batches(resp) {
		if err := cmp.Or(saver.endWait(), err); err != nil {
			return err
		}
		if err := take(ctx, batch, saver); err != nil {
			return err
		}
		// A cursor may come with no event, as a server sends one to skip what a filter has hidden.
		cursor := saver.cursor
		if latest := transport.Cursor(resp); latest != reached {
			reached, cursor = latest, latest
		}
		if err := saver.handled(cursor); err != nil { // a save may be due even if only comments have come
			return err
		}
		saver.beginWait()
	}
	return nil
}

func startAtCheckpoint(ctx context.Context, req *http.Request, policy *transport.Policy, c Checkpoint) error {
	if !request.IsGET(req) && !policy.RulesFor(req).Resend {
		return fmt.Errorf("feed: with a checkpoint, each run would send the %s again (Rules.Resend allows that)", req.Method)
	}
	cursor, err := c.Load(ctx)
	if err != nil {
		return fmt.Errorf("checkpoint: %w", err)
	}
	if cursor != "" {
		request.Delete(req.Header, request.CursorHeader)
		req.Header.Set(request.CursorHeader, cursor)
	}
	return nil
}

// join leaves a lone error as it is, for callers that compare it.
func join(first, second error) error {
	if first == nil || second == nil || errors.Is(first, second) {
		return cmp.Or(first, second)
	}
	return errors.Join(first, second)
}
