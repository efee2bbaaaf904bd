package feed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/stitch/stitch/internal/request"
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
	late := fmt.Errorf("no answer came in the client's Timeout of %v: %w", h.limit, os.ErrDeadlineExceeded)
	return request.SendWithin(h.next, req.WithContext(ctx), time.AfterFunc(h.limit, cancel), cancel, late)
}
