package relayclient

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

const (
	// A run is looked for this long while the relay does not know it, since the
	// question may have overtaken the POST, and this long while no relay answers.
	unknownTime, awayTime = 5 * time.Second, 30 * time.Second
	// The waits between those questions double from the first to the last.
	firstLookWait, lastLookWait = 100 * time.Millisecond, time.Second
	// questionTime bounds one HEAD or DELETE, which a relay answers at once.
	questionTime = 10 * time.Second
)

// chosenKey holds the id that a transport further out has taken charge of.
type chosenKey struct{}

// StreamID returns the id for a POST's run: the caller's own, or else a new one. It
// returns "" if an outer transport sees to the run, or if the relay would refuse the id.
func StreamID(req *http.Request) string {
	switch own := request.Values(req.Header, wire.StreamHeader); {
	case len(own) == 0:
		return wire.NewStreamID()
	case len(own) == 1 && wire.IsStreamID(own[0]) && req.Context().Value(chosenKey{}) != own[0]:
		return own[0]
	}
	return ""
}

// Post sends req once through base, under an id by which its answer is fetched if the
// connection fails before the headers. onStop, if set, has the run stopped when the caller
// leaves before then, and is told how that went.
func Post(session *reconnect.Session, base http.RoundTripper, req *http.Request, id string, onStop func(error)) (*http.Response, error) {
	// net/http may send the POST again by itself, so its last error cannot say whether
	// some try arrived. A base that reports nothing here is taken to have connected.
	var dialed, connected atomic.Bool
	ctx := httptrace.WithClientTrace(context.WithValue(req.Context(), chosenKey{}, id), &httptrace.ClientTrace{
		GetConn: func(string) { dialed.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	post := request.Clone(ctx, req)
	request.Set(post.Header, wire.StreamHeader, id)
	resp, err := base.RoundTrip(post)
	if (err == nil && !isGatewayFailure(resp)) || (err != nil && dialed.Load() && !connected.Load()) {
		return resp, err
	}
	l := &link{session: session, template: session.Template(session.Request(), resp), url: wire.Location(req.URL, id), stream: id}
	return l.rescue(resp, err, onStop)
}

// rescue looks for the run of a POST that has failed, with err or with resp.
func (l *link) rescue(resp *http.Response, err error, onStop func(error)) (*http.Response, error) {
	session := l.session
	cause := err
	if err == nil {
		reconnect.ReadAhead(resp, unknownTime) // frees its connection, since resp may be kept for minutes
		cause = failure.Status(resp.StatusCode)
	}
	var found, rescued *http.Response
	if session.MayAttempt() {
		found, _ = l.look(session, l.isMarked)
	}
	if found != nil {
		l.hear(found)
		rescued = l.awaitHeaders(cause)
	}
	switch canceled := session.Canceled(); {
	case canceled != nil:
		request.Discard(resp)
		request.Discard(rescued)
		if onStop != nil {
			l.stopUnanswered(found, onStop)
		}
		if err == nil || found != nil {
			err = canceled
		}
		return nil, err
	case rescued == nil:
		return resp, err
	}
	request.Discard(resp)
	rescued.Request = session.Request() // the mark on ours must not reach requests that are made from its context
	return rescued, nil
}

// isGatewayFailure reports whether resp says nothing of the run. What a relay refuses or passes on has its header.
func isGatewayFailure(resp *http.Response) bool {
	return resp != nil && resp.StatusCode >= http.StatusBadGateway && resp.StatusCode <= http.StatusGatewayTimeout &&
		resp.Header.Get(wire.RunHeader) == ""
}

// look asks by HEAD until an answer satisfies found, and returns that. Otherwise it returns
// nil, with an error if no server would say. It follows no redirect, which could make a GET
// of it at a server that is no relay.
func (l *link) look(session *reconnect.Session, found func(*http.Response) bool) (*http.Response, error) {
	ctx, began := session.Request().Context(), time.Now()
	for wait := firstLookWait; session.Canceled() == nil; wait = min(2*wait, lastLookWait) {
		resp, err := session.Send(ctx, l.request(ctx, http.MethodHead), reconnect.Limit{Time: questionTime})
		request.Discard(resp)
		var patience time.Duration
		switch {
		case err == nil && found(resp):
			return resp, nil
		case err == nil && resp.StatusCode == http.StatusGone:
			patience = unknownTime
		case err == nil && resp.StatusCode >= http.StatusInternalServerError && resp.StatusCode != http.StatusNotImplemented:
			patience, err = awayTime, failure.Status(resp.StatusCode)
		case err != nil && failure.AsProblem(err) == nil:
			patience = awayTime
		}
		if time.Since(began) >= patience {
			return nil, err
		}
		session.Sleep(wait)
	}
	return nil, session.Canceled()
}

// awaitHeaders returns the response of a run whose POST has failed. It returns nil if
// the caller is to have that failure.
func (l *link) awaitHeaders(cause error) *http.Response {
	got := l.ask(&reconnect.Outage{Cause: cause}, 0)
	resp := got.Refusal.Response()
	switch {
	case got.Kind == reconnect.Stream:
		resp = l.session.Conn().Response
	case got.Kind == reconnect.NoContent:
		makeEmptyAnswer(resp)
	case resp == nil, resp.StatusCode == http.StatusGone && !l.isMarked(resp):
		return nil
	}
	return resp
}

// makeEmptyAnswer turns a marked 204 into the 200 that the POST would have had, with nothing to resume.
func makeEmptyAnswer(resp *http.Response) {
	resp.StatusCode, resp.Status = http.StatusOK, "200 OK"
	if resp.Header.Get(wire.MarkHeader) != "" {
		resp.Header.Set("Content-Type", sse.MediaType)
	}
	wire.Unmark(resp.Header)
}
