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
	"time"

	"github.com/stitch/stitch/relay"
)

const (
	mostWaiting = 4096 // notices that have not been answered
	mostAtOnce  = 32   // requests under way
	tryTime     = 5 * time.Second
	// patience bounds one notice, with its time in the queue.
	patience = time.Minute
	// longestAnswer bounds what is read of an answer, only so that its connection can be used again.
	longestAnswer = 4 << 10
)

// pauses lie between the tries.
var pauses = []time.Duration{250 * time.Millisecond, time.Second, 4 * time.Second}

// A Notice is the JSON that the application gets.
type Notice struct {
	Run     string `json:"run"`
	Path    string `json:"path"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Events  int64  `json:"events"`
	Bytes   int64  `json:"bytes"`
	User    string `json:"user,omitempty"`
}

// NoticeOf takes the arguments of [relay.Options.OnEnd]. It leaves out the owner, which may be a credential.
func NoticeOf(ctx context.Context, result relay.Result) Notice {
	outcome := result.Outcome()
	switch outcome {
	case "complete", "stopped", "abandoned":
	default:
		outcome = "failed"
	}
	return Notice{Run: relay.LogID(ctx), Name: result.Name, Outcome: outcome, Events: result.Events, Bytes: result.Bytes}
}

// A Hook posts notices to one URL. It is safe for concurrent use.
type Hook struct {
	url              string
	client           *http.Client
	waiting, sending chan struct{} // each holds a token for every notice in that state
}

// New returns a hook that reaches u through via.
func New(u *url.URL, via http.RoundTripper) *Hook {
	followNone := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Hook{
		url:     u.String(),
		client:  &http.Client{Transport: via, Timeout: tryTime, CheckRedirect: followNone},
		waiting: make(chan struct{}, mostWaiting),
		sending: make(chan struct{}, mostAtOnce),
	}
}

// Send returns once the application has taken the notice, or the hook has given up.
// Its error does not quote the URL, which may hold a secret.
func (h *Hook) Send(ctx context.Context, n Notice) error {
	select {
	case h.waiting <- struct{}{}:
		defer func() { <-h.waiting }()
	default:
		return fmt.Errorf("%d notices are waiting already", mostWaiting)
	}
	body, err := json.Marshal(n)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for try := 0; ; try++ {
		again, err := h.post(ctx, body)
		if !again || try == len(pauses) || ctx.Err() != nil {
			return err
		}
		time.Sleep(pauses[try])
	}
}

// post reports whether another try could succeed where this one has failed.
func (h *Hook) post(ctx context.Context, body []byte) (again bool, err error) {
	select {
	case h.sending <- struct{}{}:
		defer func() { <-h.sending }()
	case <-ctx.Done():
		return false, fmt.Errorf("its turn did not come in %v", patience)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, h.url, bytes.NewReader(body))
	if err != nil {
		return false, errors.New("the URL is malformed")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := h.client.Do(req)
	if err != nil {
		return true, errors.Unwrap(err) // a *url.Error, which quotes the URL
	}
	defer resp.Body.Close()
	_, _ = io.CopyN(io.Discard, resp.Body, longestAnswer)

	status := resp.StatusCode
	if status/100 == 2 {
		return false, nil
	}
	again = status >= http.StatusInternalServerError || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests
	return again, fmt.Errorf("the application answered %d %s", status, http.StatusText(status))
}
