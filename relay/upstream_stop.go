package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/go-retryablehttp"

	"github.com/stitch/stitch/internal/background"
	"github.com/stitch/stitch/internal/failure"
)

const (
	// announceTime is how long a stopped request waits for the upstream to name its background work.
	announceTime = 10 * time.Second
	// cancelTime bounds the request that cancels that work, with all its tries.
	cancelTime = 10 * time.Second
)

// stopping carries a run's stop to the upstream.
type stopping struct {
	next http.RoundTripper
	// cancels sends the requests that cancel background work. They are safe to repeat.
	cancels *retryablehttp.Client
}

func newStopping(next, base http.RoundTripper) *stopping {
	followNone := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &stopping{next: next, cancels: &retryablehttp.Client{
		HTTPClient:   &http.Client{Transport: base, CheckRedirect: followNone},
		RetryWaitMin: 250 * time.Millisecond,
		RetryWaitMax: 2 * time.Second,
		RetryMax:     5,
		CheckRetry:   retryablehttp.DefaultRetryPolicy,
		Backoff:      retryablehttp.DefaultBackoff,
		ErrorHandler: retryablehttp.PassthroughErrorHandler,
	}}
}

func (s *stopping) RoundTrip(r *http.Request) (*http.Response, error) {
	run := runOf(r.Context())
	if run == nil {
		return s.next.RoundTrip(r)
	}
	grace, inBackground := run.options.StopGrace, background.Asked(r, run.job.outline)
	if inBackground {
		grace = max(grace, announceTime)
	}
	if grace > 0 {
		r = r.WithContext(outlastingStop(r.Context(), grace))
	}
	resp, err := s.next.RoundTrip(r)
	if err != nil || !inBackground {
		return resp, err
	}
	if work := background.Watch(r, resp); work != nil {
		body := &backgroundBody{ReadCloser: resp.Body, run: run, work: work, cancels: s.cancels}
		context.AfterFunc(run.ctx, func() { body.cancelIfStopped() })
		resp.Body = body
	}
	return resp, nil
}

// outlastingStop returns a context that ends with the handler's, but after a stop only by the
// grace. The relay cancels its handler at once, which would leave the upstream no way to write.
func outlastingStop(handlers context.Context, grace time.Duration) context.Context {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(handlers))
	context.AfterFunc(handlers, func() {
		if cause := context.Cause(handlers); errors.Is(cause, ErrStopped) {
			time.AfterFunc(grace, func() { cancel(cause) })
		} else {
			cancel(cause)
		}
	})
	return ctx
}

// A backgroundBody is the stream of work that would go on after its request has been closed.
// Only a stop cancels that work: after any other end, its owner may still fetch the answer.
type backgroundBody struct {
	io.ReadCloser
	run     *run
	work    *background.Work
	cancels *retryablehttp.Client
	once    sync.Once
}

// Close holds the handler, and so a drain, until a stopped run's work has been cancelled.
// If the stop came before the work was named, it reads on for that.
func (b *backgroundBody) Close() error {
	var err error
	for !b.cancelIfStopped() && err == nil {
		_, err = b.Read(make([]byte, 4<<10))
	}
	return b.ReadCloser.Close()
}

// cancelIfStopped returns false if the run has been stopped, and no work has been named.
func (b *backgroundBody) cancelIfStopped() (settled bool) {
	if !errors.Is(context.Cause(b.run.ctx), ErrStopped) {
		return true
	}
	ctx, giveUp := context.WithTimeout(context.WithoutCancel(b.run.ctx), cancelTime)
	defer giveUp()
	cancel := b.work.CancelRequest(ctx)
	if cancel == nil {
		return false
	}
	b.once.Do(func() {
		if err := b.send(cancel); err != nil {
			b.run.log.warn(ctx, "relay: a stopped response goes on at the upstream", err)
		}
	})
	return true
}

func (b *backgroundBody) send(cancel *http.Request) error {
	resp, err := b.cancels.Do(&retryablehttp.Request{Request: cancel})
	if err != nil {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err // its query may hold a credential
		}
		return errors.New(failure.Scrub(err.Error(), cancel.Header))
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("its cancel was answered with %d", resp.StatusCode)
	}
	return nil
}
