// Package webhook tells an application how each of the relay's runs has ended.
package webhook

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	mostWaiting = 50_000 // notices that have not been taken
	mostAtOnce  = 32     // requests under way
	tryTime     = 5 * time.Second
	// patience bounds one notice, with its time in the queue. It outlasts an application's deploy.
	patience = 5 * time.Minute
	// The pause between two tries doubles from the first of these to the second.
	shortestPause, longestPause = 250 * time.Millisecond, 10 * time.Second
	// longestAnswer bounds what is read of an answer, only so that its connection can be used again.
	longestAnswer = 4 << 10
)

// A Notice is the JSON that the application gets.
type Notice struct {
	Run     string `json:"run"`
	Path    string `json:"path"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Cause   string `json:"cause,omitempty"`
	Events  int64  `json:"events"`
	Bytes   int64  `json:"bytes"`
	User    string `json:"user,omitempty"`
}

// A Hook posts notices to one URL. It is safe for concurrent use.
type Hook struct {
	url    string
	client *http.Client

	due     chan *delivery // has room for all that wait
	waiting atomic.Int64
	stop    context.CancelFunc
	senders sync.WaitGroup
}

// A delivery is a notice on its way. Between its tries it takes no goroutine.
type delivery struct {
	notice   Notice
	done     func(error)
	deadline time.Time
	tries    int
	err      error // of the last try
}

// New returns a hook that reaches u through via. Close it when it is no longer needed.
func New(u *url.URL, via http.RoundTripper) *Hook {
	followNone := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	ctx, stop := context.WithCancel(context.Background())
	h := &Hook{
		url:    u.String(),
		client: &http.Client{Transport: via, Timeout: tryTime, CheckRedirect: followNone},
		due:    make(chan *delivery, mostWaiting),
		stop:   stop,
	}
	for range mostAtOnce {
		h.senders.Go(func() { h.sendDue(ctx) })
	}
	return h
}

// Send queues a notice. It calls done once the application has taken it, or the hook has
// given up. That error does not quote the URL, which may hold a secret.
func (h *Hook) Send(n Notice, done func(error)) {
	d := &delivery{notice: n, done: done, deadline: time.Now().Add(patience), err: errors.New("its turn did not come")}
	if h.waiting.Add(1) > mostWaiting {
		h.finish(d, fmt.Errorf("%d notices are waiting already", mostWaiting))
		return
	}
	h.due <- d
}

// Waiting returns how many notices have been neither taken nor given up.
func (h *Hook) Waiting() int64 { return h.waiting.Load() }

// Close ends all tries. The notices that wait stay waiting.
func (h *Hook) Close() {
	h.stop()
	h.senders.Wait()
}

func (h *Hook) sendDue(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case d := <-h.due:
			h.try(ctx, d)
		case <-ctx.Done():
		}
	}
}

func (h *Hook) try(ctx context.Context, d *delivery) {
	if time.Now().After(d.deadline) {
		h.finish(d, fmt.Errorf("gave up after %v: %w", patience, d.err))
		return
	}
	var answer *http.Response
	answer, d.err = h.post(ctx, d.notice)
	if d.err == nil || (answer != nil && !isTemporary(answer.StatusCode)) {
		h.finish(d, d.err)
		return
	}
	// With the answer, the library returns what Retry-After asks for, which may be no pause at all.
	pause := max(
		retryablehttp.DefaultBackoff(shortestPause, longestPause, d.tries, nil),
		retryablehttp.DefaultBackoff(shortestPause, longestPause, d.tries, answer))
	d.tries++
	time.AfterFunc(min(pause, time.Until(d.deadline)+time.Millisecond), func() { h.due <- d })
}

func (h *Hook) finish(d *delivery, err error) {
	d.done(err)
	h.waiting.Add(-1)
}

// post returns the application's answer, with its body closed, if there was one.
func (h *Hook) post(ctx context.Context, n Notice) (*http.Response, error) {
	body, err := json.Marshal(n)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the URL is malformed")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := h.client.Do(req)
	if err != nil {
		return nil, errors.Unwrap(err) // a *url.Error, which quotes the URL
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, longestAnswer)
	if resp.StatusCode/100 != 2 {
		return resp, fmt.Errorf("the application answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	}
	return resp, nil
}

func isTemporary(status int) bool {
	return status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
}
