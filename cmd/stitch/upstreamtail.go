package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A lastEvent is the event in which a request's latest connection ended cleanly,
// lacking only its blank line. Its Data is nil if the connection ended otherwise.
type lastEvent struct{ transport.Event }

type lastEventKey struct{}

func withLastEvent(r *http.Request) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), lastEventKey{}, new(lastEvent)))
}

// lastEventOf is nil for a request that did not come from withLastEvent.
func lastEventOf(r *http.Request) *lastEvent {
	last, _ := r.Context().Value(lastEventKey{}).(*lastEvent)
	return last
}

// watchTails looks at how the upstream's streams end, where that takes more than
// the relay's recorder can know: in a body that ends only by its connection's
// close, and in one that could be asked for again. Other streams cost nothing.
func watchTails(base http.RoundTripper) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(r)
		if err != nil || !sse.IsStream(resp.StatusCode, resp.Header) || sse.Encoded(resp.Header) {
			return resp, err
		}
		delimited := isDelimited(resp)
		last := lastEventOf(r)
		if last != nil {
			*last = lastEvent{}
		}
		if last != nil || !delimited {
			resp.Body = &tailWatcher{ReadCloser: resp.Body, delimited: delimited, last: last}
		}
		return resp, nil
	})
}

type tailWatcher struct {
	io.ReadCloser
	delimited bool
	last      *lastEvent // may be nil
	splitter  sse.Splitter
}

func (w *tailWatcher) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	_ = w.splitter.Feed(p[:n], func(*sse.Block) error { return nil }) // only the rest matters
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	tail := w.splitter.Rest()
	switch sse.ShapeOf(&tail, w.delimited) {
	case sse.HalfTail:
		return n, io.ErrUnexpectedEOF
	case sse.WholeTail:
		if w.last != nil {
			w.last.Event = transport.Event{ID: bytes.Clone(tail.ID), Type: bytes.Clone(tail.Type), Data: bytes.Clone(tail.JoinedData())}
		}
	default:
	}
	return n, err
}

func isDelimited(resp *http.Response) bool {
	return resp.ProtoMajor != 1 || resp.ContentLength >= 0 || len(resp.TransferEncoding) > 0
}
