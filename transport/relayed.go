package transport

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// This file is Policy.Relayed: "Before the headers" in docs/wire.md.

const (
	// A run is looked for this long while the relay does not know it, since the
	// question may have overtaken the POST, and this long while no relay answers.
	unknownTime, awayTime = 5 * time.Second, 30 * time.Second
	// The waits between those questions double from the first to the last.
	firstLookWait, lastLookWait = 100 * time.Millisecond, time.Second
	// lookTime bounds one question, which a relay answers at once.
	lookTime = 5 * time.Second
)

// relayedKey holds the id that a transport further out has taken charge of.
type relayedKey struct{}

// streamID returns the id for a POST's run: the caller's own, or else a new one. It
// returns "" if an outer transport sees to the run, or if the relay would refuse the id.
func streamID(req *http.Request) string {
	switch own := request.Values(req.Header, wire.StreamHeader); {
	case len(own) == 0:
		return wire.NewStreamID()
	case len(own) == 1 && wire.IsStreamID(own[0]) && req.Context().Value(relayedKey{}) != own[0]:
		return own[0]
	}
	return ""
}

// postRelayed sends a POST once, under an id by which its answer can be had if the connection fails.
func postRelayed(c call, id string) (*http.Response, error) {
	// net/http may send the POST again by itself, so its last error cannot say whether
	// some try arrived. A base that reports nothing here is taken to have connected.
	var dialed, connected atomic.Bool
	ctx := httptrace.WithClientTrace(context.WithValue(c.req.Context(), relayedKey{}, id), &httptrace.ClientTrace{
		GetConn: func(string) { dialed.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	})
	post := c.first().Clone(ctx)
	if post.Header == nil {
		post.Header = http.Header{}
	}
	request.Delete(post.Header, wire.StreamHeader)
	post.Header.Set(wire.StreamHeader, id)
	resp, err := c.transport.base().RoundTrip(post)
	if (err == nil && !isGatewayFailure(resp)) || (err != nil && dialed.Load() && !connected.Load()) {
		return resp, err
	}

	s := new(session)
	s.init(c)
	l := &link{session: s, location: locationOf(&s.call, id)}
	if err == nil {
		c.keepCookies(resp)
		freeConnection(resp)
	}
	var found, rescued *http.Response
	if c.policy.MaxAttempts >= 0 {
		found = l.location.look(c.req.Context(), &s.caller)
	}
	if found != nil {
		l.hear(found)
		rescued = l.awaitHeaders(err, resp)
	}
	switch left := canceled(c.req); {
	case left != nil:
		discard(resp)
		discard(rescued)
		if c.stops {
			l.location.stopUnanswered(found)
		}
		if err == nil || found != nil {
			err = left
		}
		return nil, err
	case rescued == nil:
		return resp, err
	}
	discard(resp)
	return c.asCallers(rescued, nil)
}

// isGatewayFailure reports whether resp says nothing of the run. What a relay refuses or passes on has its header.
func isGatewayFailure(resp *http.Response) bool {
	return resp != nil && resp.StatusCode >= http.StatusBadGateway && resp.StatusCode <= http.StatusGatewayTimeout &&
		resp.Header.Get(wire.RunHeader) == ""
}

// freeConnection reads a short body ahead, since resp may be kept for minutes. Its reader gets the same bytes.
func freeConnection(resp *http.Response) {
	if resp.Body == nil {
		return
	}
	conn := newConnection(resp, nil, new(Policy))
	timer := time.AfterFunc(lookTime, func() { _ = conn.close() })
	defer timer.Stop()
	start, _ := io.ReadAll(io.LimitReader(resp.Body, refusalSize)) // the body repeats its error
	resp.Body = readCloser{io.MultiReader(bytes.NewReader(start), resp.Body), resp.Body}
}

// look asks by HEAD whether the run exists, and returns the answer that says so, or nil.
// It follows no redirect, which could make a GET of it at a server that is no relay.
func (l *location) look(ctx context.Context, who *caller) *http.Response {
	d := dialer{call: l.call, silence: lookTime}
	began := time.Now()
	for wait := firstLookWait; who.err() == nil; wait = min(2*wait, lastLookWait) {
		resp, err := d.send(ctx, l.request(ctx, http.MethodHead), false)
		discard(resp)
		var patience time.Duration
		switch {
		case err == nil && l.isMarked(resp):
			return resp
		case err == nil && resp.StatusCode == http.StatusGone:
			patience = unknownTime
		case err == nil && (resp.StatusCode < http.StatusInternalServerError || resp.StatusCode == http.StatusNotImplemented):
		case !isUnsent(err):
			patience = awayTime
		}
		if time.Since(began) >= patience {
			break
		}
		who.sleep(ctx, wait)
	}
	return nil
}

// awaitHeaders returns the response of a run whose POST has failed, with err or with
// refused. It returns nil if the caller is to have that failure.
func (l *link) awaitHeaders(err error, refused *http.Response) *http.Response {
	if err == nil {
		err = statusError(refused.StatusCode)
	}
	got := l.ask(gap{cause: err, rules: new(Rules)})
	resp := got.refusal.response()
	switch {
	case got.kind == gotStream:
		resp = got.conn.resp
		resp.Body = cancelOnClose{resp.Body, got.conn.cancel}
	case got.kind == gotNoContent:
		makeEmptyAnswer(resp)
	case resp == nil, resp.StatusCode == http.StatusGone && !l.location.isMarked(resp):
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

// stopUnanswered stops a run whose caller has left before the headers. found is the
// answer that showed the run to exist, if any: without one, a DELETE could destroy something.
func (l *location) stopUnanswered(found *http.Response) {
	awaitStop(l.inBackground(func(ctx context.Context) {
		if found == nil {
			found = l.look(ctx, &caller{req: l.request(ctx, http.MethodHead)})
		}
		if found != nil && !hasStopRoute(found) {
			l.stop(ctx)
		}
	}))
}
