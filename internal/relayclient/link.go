// Package relayclient is the client's side of the relay's wire. The relay knows what is
// missing from an answer, and whether it is complete, so nothing here is a guess.
package relayclient

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/protocol"
)

var (
	errNotYet     = &failure.Reason{Text: "the run has sent no headers yet"}
	errWrongPlace = &failure.Reason{Text: "the relay did not answer from the place that was asked for"}
)

// markOf returns the place in the header of this name, if there is one.
func markOf(resp *http.Response, name string) (wire.Place, bool) {
	values := resp.Header[name] // the names are canonical, and every response pays for this
	if len(values) == 0 {
		return wire.Place{}, false
	}
	return wire.ParsePlace(values[0])
}

// WasStopped reports whether resp says that the run's owner stopped it.
func WasStopped(resp *http.Response) bool {
	return resp.StatusCode == http.StatusGone && resp.Header.Get(wire.OutcomeHeader) == wire.Stopped
}

// A link finds, resumes and stops a relay's run, whose answer is events or bytes.
type link struct {
	session  *reconnect.Session
	template *http.Request // the caller's request
	url      *url.URL
	stream   string
	// mark names the header that has this kind of answer's places, and mediaType is
	// its type. Both are empty while the run has no headers.
	mark, mediaType string
	header          http.Header // the first response's, for State
	opened          int64       // the place at which the connection began
}

// newLink takes the marked response that the session has started with.
func newLink(session *reconnect.Session, at *url.URL, mark string, from wire.Place) link {
	first := session.Conn().Response
	l := link{
		session: session, template: session.Template(session.Request(), first), url: at, stream: from.Stream,
		mark: mark, mediaType: sse.MediaTypeOf(first.Header), header: first.Header, opened: from.After,
	}
	l.hear(first)
	return l
}

// request returns a request with no body and the caller's headers. Only ctx ends it.
func (l *link) request(ctx context.Context, method string) *http.Request {
	req := request.Clone(ctx, l.template)
	req.Cancel = nil //nolint:staticcheck // deprecated, but http.Client.Timeout sets it
	request.MakeGET(req)
	req.Method = method
	req.URL = l.url
	request.Delete(req.Header, wire.StreamHeader)
	request.Delete(req.Header, request.CursorHeader)
	if request.Get(req.Header, "Accept-Encoding") != "" {
		// A gateway might choose a coding that cannot be undone, and places count what is under it.
		request.Set(req.Header, "Accept-Encoding", "identity")
	}
	return req
}

// isMarked reports whether resp has a mark of this run, of either kind.
func (l *link) isMarked(resp *http.Response) bool {
	events, _ := markOf(resp, wire.MarkHeader)
	bytes, _ := markOf(resp, wire.OffsetHeader)
	return events.Stream == l.stream || bytes.Stream == l.stream
}

// hear notes the heartbeat that a marked answer promises.
func (l *link) hear(resp *http.Response) {
	const longest = 24 * 60 * 60 // so that it cannot overflow
	seconds, _ := wire.ParseCount(resp.Header.Get(wire.HeartbeatHeader))
	l.session.Silence.Promise(time.Duration(max(min(seconds, longest), 0)) * time.Second)
}

// resume asks for what follows the events, or bytes, that the reader has. cause is
// failure.ErrClosed if nothing is known to be missing.
func (l *link) resume(d *reconnect.Disconnect, after int64, cause error, rules *protocol.Rules) reconnect.Outcome {
	closed := errors.Is(cause, failure.ErrClosed)
	switch off := !l.session.MayAttempt(); {
	case off && closed:
		return reconnect.Outcome{}
	case off:
		return reconnect.Outcome{Problem: failure.NoAttempts.After(cause)}
	}
	if after != l.opened || l.session.Lasted(d) {
		l.session.NoteProgress()
	}
	l.opened = after
	o := d.Outage(cause, rules, l.header)
	if closed {
		o.Reason = reconnect.Probe
	}
	got := l.ask(o, after)
	return reconnect.Outcome{Resumed: got.Kind == reconnect.Stream, Confirmed: got.Kind == reconnect.NoContent, Problem: got.Problem}
}

// ask completes o, and makes attempts until one brings the rest, the end, or a final failure.
func (l *link) ask(o *reconnect.Outage, after int64) reconnect.Result {
	at := wire.Place{Stream: l.stream, After: after}
	o.Cursor, o.Pace.Relay = at.String(), true
	o.Request = l.request(l.session.Request().Context(), http.MethodGet)
	o.Request.URL = wire.WithAfter(o.Request.URL, after)
	if l.mark == wire.MarkHeader {
		o.Request.Header.Set(request.CursorHeader, o.Cursor)
	}
	o.Expect = func(resp *http.Response) reconnect.Result { return l.expect(resp, at) }
	for {
		got := l.session.Reconnect(o)
		if got.Kind != reconnect.NotYet {
			return got
		}
		l.session.NoteProgress()
		o.Cause, o.Pace.Polling = errNotYet, true
	}
}

// expect knows the answers that are about a place.
func (l *link) expect(resp *http.Response, at wire.Place) (got reconnect.Result) {
	switch resp.StatusCode {
	case http.StatusOK:
		got.Kind = reconnect.Stream
	case http.StatusNoContent:
		got.Kind = reconnect.NoContent
	case http.StatusAccepted:
		got.Kind = reconnect.NotYet
	default:
		if WasStopped(resp) {
			return reconnect.Failed(reconnect.Fatal, &failure.Problem{Sentinel: failure.ErrStopped, Cause: failure.Status(resp.StatusCode)})
		}
		return got
	}
	if !l.fits(resp, at) {
		return reconnect.Failed(reconnect.Transient, &failure.Problem{Cause: errWrongPlace})
	}
	l.hear(resp)
	return got
}

// fits reports whether resp is of this answer's kind, and starts exactly at the place.
func (l *link) fits(resp *http.Response, at wire.Place) bool {
	isBody := resp.StatusCode == http.StatusOK
	mark := l.mark
	switch {
	case mark != "" && isBody && sse.MediaTypeOf(resp.Header) != l.mediaType:
		return false
	case mark != "":
	case resp.Header.Get(wire.OffsetHeader) == "" && (!isBody || sse.IsStream(resp.StatusCode, resp.Header)):
		mark = wire.MarkHeader
	default:
		mark = wire.OffsetHeader
	}
	place, _ := markOf(resp, mark)
	return place == at
}
