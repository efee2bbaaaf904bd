package request

import (
	"context"
	"io"
	"net/http"
	"time"
)

// SendWithin sends req, and fails with late if timer fires before the response comes. cancel must
// end req's context, and timer must call it. SendWithin calls it too, once the request is over.
func SendWithin(base http.RoundTripper, req *http.Request, timer *time.Timer, cancel context.CancelFunc, late error) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	switch inTime := timer.Stop(); {
	case !inTime:
		Discard(resp)
		resp, err = nil, late
	case err != nil:
		resp = nil
	case resp.Body != nil && resp.StatusCode != http.StatusSwitchingProtocols: // that body must stay writable
		resp.Body = cancelOnClose{resp.Body, cancel}
		return resp, nil
	}
	cancel()
	return resp, err
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}

// Discard closes a response unread: its body may never end.
func Discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}
