package transport

import (
	"context"
	"net/http"
)

// Two Stitch transports in one chain act as one, whatever middleware lies
// between them. The outer one cannot mark the first request, because that would
// cost every request an allocation. So the inner one marks the response, the
// outer one takes the stream over, and its reconnects are marked to pass.

type (
	reconnectKey struct{}
	wrappedKey   struct{}
)

func markSent(ctx context.Context) context.Context {
	return context.WithValue(ctx, reconnectKey{}, true)
}

func sentByStitch(req *http.Request) bool { return req.Context().Value(reconnectKey{}) != nil }

// markWrapped leaves the mark on resp.Request, as middleware may hide the body's type.
func markWrapped(resp *http.Response, b *body) {
	req := resp.Request
	if req == nil {
		req = b.req
	}
	resp.Request = req.WithContext(context.WithValue(req.Context(), wrappedKey{}, b))
}

// takeOver reports whether this transport is the one to wrap resp. An inner one
// keeps a stream that it has begun to read, or whose API it alone knows.
func (c *call) takeOver(resp *http.Response) bool {
	if resp.Request == nil {
		return true
	}
	inner, ok := resp.Request.Context().Value(wrappedKey{}).(*body)
	if !ok || c.req.Context().Value(wrappedKey{}) == inner {
		return true // no mark, or one inherited from an earlier stream's context
	}
	if inner.claimed && !c.claimed {
		return false
	}
	return inner.role.CompareAndSwap(unread, bypassed)
}
