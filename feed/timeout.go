package feed

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"
)

// withHeaderTimeout returns a client whose Timeout, which would end any feed, bounds only each wait for headers.
func withHeaderTimeout(c *http.Client) *http.Client {
	if c == nil || c.Timeout <= 0 {
		return c
	}
	bounded := *c
	bounded.Timeout = 0
	bounded.Transport = headerTimeout{cmp.Or(c.Transport, http.DefaultTransport), c.Timeout}
	return &bounded
}

type headerTimeout struct {
	next  http.RoundTripper
	limit time.Duration
}

func (h headerTimeout) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(req.Context())
	timer := time.AfterFunc(h.limit, cancel)
	resp, err := h.next.RoundTrip(req.WithContext(ctx))
	inTime := timer.Stop()
	if err == nil && inTime {
		resp.Body = cancelOnClose{resp.Body, cancel}
		return resp, nil
	}
	cancel()
	if err == nil {
		_ = resp.Body.Close() // it came too late to be read
	}
	if !inTime {
		err = fmt.Errorf("no answer came in the client's Timeout of %v: %w", h.limit, os.ErrDeadlineExceeded)
	}
	return nil, err
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
