package transport

import (
	"context"
	"net/http"
	"net/url"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/wire"
)

// A location is where a relay's run is found, resumed and stopped.
type location struct {
	call       *call
	url        *url.URL
	stream     string
	ownCookies string // the Cookie header without the jar's share
}

// locationOf is for a run that has the location of its request.
func locationOf(c *call, stream string) location {
	return location{call: c, url: wire.Location(c.first().URL, stream), stream: stream, ownCookies: c.ownCookies()}
}

// request returns a request with no body and the caller's headers. Only ctx ends it.
func (l *location) request(ctx context.Context, method string) *http.Request {
	req := l.call.req.Clone(ctx)
	req.Cancel = nil //nolint:staticcheck // deprecated, but http.Client.Timeout sets it
	if req.Header == nil {
		req.Header = http.Header{}
	}
	request.MakeGET(req)
	req.Method = method
	req.URL = l.url
	request.Delete(req.Header, wire.StreamHeader)
	request.Delete(req.Header, request.CursorHeader)
	if request.Get(req.Header, "Accept-Encoding") != "" {
		// net/http would then leave a gateway's coding in place, and places count what is under it.
		request.Delete(req.Header, "Accept-Encoding")
		req.Header.Set("Accept-Encoding", "identity")
	}
	if l.call.policy.Jar != nil {
		setCookies(req.Header, l.ownCookies)
	}
	return req
}

// markOf returns the place in the header of this name, if there is one.
func markOf(resp *http.Response, name string) (wire.Place, bool) {
	values := resp.Header[name] // the names are canonical, and every response pays for this
	if len(values) == 0 {
		return wire.Place{}, false
	}
	return wire.ParsePlace(values[0])
}

// isMarked reports whether resp has a mark of this run, of either kind.
func (l *location) isMarked(resp *http.Response) bool {
	events, _ := markOf(resp, wire.MarkHeader)
	bytes, _ := markOf(resp, wire.OffsetHeader)
	return events.Stream == l.stream || bytes.Stream == l.stream
}
