package transport

import (
	"context"
	"net/http"
	"sync/atomic"
)

// Two Stitch transports in one chain act as one, whatever middleware lies
// between them. The outer one cannot mark the first request, because that would
// cost every request an allocation. So the inner one marks the response, the
// outer one takes the stream over, and its reconnects are marked to pass.

type (
	reconnectKey struct{}
	wrappedKey   struct{}
)

// A claim settles, once, which transport's body does a stream's work.
type claim struct{ state atomic.Int32 }

const (
	unclaimed int32 = iota
	taken           // this body does the work
	yielded         // a Stitch transport further out does it, and this body passes bytes on
)

// take reports whether this call is the one that gives the work to this body.
func (c *claim) take() bool {
	return c.state.Load() == unclaimed && c.state.CompareAndSwap(unclaimed, taken)
}

func (c *claim) isTaken() bool { return c.state.Load() == taken }

func (c *claim) yield() bool { return c.state.CompareAndSwap(unclaimed, yielded) }

func markSent(ctx context.Context) context.Context {
	return context.WithValue(ctx, reconnectKey{}, true)
}

func sentByStitch(req *http.Request) bool { return req.Context().Value(reconnectKey{}) != nil }

// markWrapped leaves the mark on resp.Request, as middleware may hide the body's type.
func markWrapped(resp *http.Response, s *session) {
	req := resp.Request
	if req == nil {
		req = s.call.req
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), wrappedKey{}, s))
}

func sessionOf(resp *http.Response) *session {
	if resp.Request == nil {
		return nil
	}
	s, _ := resp.Request.Context().Value(wrappedKey{}).(*session)
	return s
}

// takeOver reports whether this transport is the one to wrap resp. An inner one
// keeps a stream that it has begun to read, or whose API it alone knows. If only
// the opening event can tell that, m takes over the inner one's candidates; it is
// nil for an answer by byte. Whichever keeps the stream stops its run if either would.
func takeOver(c *call, m *matcher, resp *http.Response) bool {
	inner := sessionOf(resp)
	if inner == nil || c.req.Context().Value(wrappedKey{}) == inner {
		return true // no mark, or one inherited from an earlier stream's context
	}
	if (inner.call.claimed && !c.claimed) || !inner.claim.yield() {
		if c.stops && inner.stopper != nil {
			inner.stopper.arm()
		}
		return false
	}
	if inner.stopper != nil {
		c.stops = c.stops || inner.stopper.isArmed()
		inner.stopper.over()
	}
	if m != nil && inner.judge != nil && !c.claimed && !describesAPI(&c.policy.Rules) && m.rules == &c.policy.Rules {
		m.inherit(&inner.judge.matcher)
	}
	return true
}
