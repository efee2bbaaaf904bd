package feed

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/feedrules"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/transport"
)

// A follower is one call of Follow or FollowBatches.
type follower struct {
	ctx   context.Context // the request's; a save that fails ends it too
	saver *saver
	// reached is the stream's cursor at the last look.
	reached string
}

// follow opens the feed where the checkpoint says, lets read take its events, and makes the last save.
func follow(req *http.Request, o Options, read func(*follower, *http.Response) error) (err error) {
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
	f := &follower{ctx: ctx, saver: newSaver(ctx, o.Checkpoint, request.Cursor(req), stop)}
	defer func() { err = join(err, f.saver.close()) }()

	onAttempt := policy.OnAttempt
	policy.OnAttempt = func(ctx context.Context, a transport.Attempt) {
		f.saver.saveInWait()
		if onAttempt != nil {
			onAttempt(ctx, a)
		}
	}
	feedrules.Fit(req, &policy)
	resp, err := transport.Wrap(withHeaderTimeout(o.Client), policy).Do(req)
	if quoting, ok := errors.AsType[*url.Error](err); ok {
		err = quoting.Err // the URL may hold a key
	}
	if err != nil {
		return err
	}
	err = read(f, resp)
	if failed := f.saver.failure(); failed != nil && errors.Is(err, context.Canceled) {
		return failed
	}
	return err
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

// watch has each read of the body tell the saver that it may wait. b is nil if events are handled singly.
func (f *follower) watch(resp *http.Response, b *batcher) {
	f.reached = transport.Cursor(resp)
	resp.Body = &watchedBody{ReadCloser: resp.Body, resp: resp, follower: f, batcher: b}
}

// caughtUp is called when all that has been read is handled. It finds a cursor
// that came with no event, as servers send one to skip what a filter has hidden.
func (f *follower) caughtUp(resp *http.Response) error {
	cursor := transport.Cursor(resp)
	if cursor == f.reached {
		return nil
	}
	f.reached = cursor
	return f.saver.handled(cursor)
}

// A watchedBody relies on Events, which yields all whole events before it reads again.
type watchedBody struct {
	io.ReadCloser
	resp     *http.Response
	follower *follower
	batcher  *batcher
}

func (w *watchedBody) Read(p []byte) (int, error) {
	if w.batcher != nil {
		if err := w.batcher.flush(); err != nil {
			return 0, err
		}
	}
	if err := w.follower.caughtUp(w.resp); err != nil {
		return 0, err
	}
	n, err := w.follower.saver.read(w.ReadCloser, p)
	if w.batcher != nil {
		w.batcher.Raw = append(w.batcher.Raw, p[:n]...)
	}
	return n, err
}

// join leaves a lone error as it is, for callers that compare it.
func join(first, second error) error {
	if first == nil || second == nil || errors.Is(first, second) {
		return cmp.Or(first, second)
	}
	return errors.Join(first, second)
}
