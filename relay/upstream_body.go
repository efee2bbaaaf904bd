package relay

import (
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/transport"
)

// watchBodies looks at an upstream's streams below the transport, where it can still
// be seen how they are framed, and how much of an event the transport holds back.
// forGETs is that transport's policy, or nil if it repeats no request.
func watchBodies(base http.RoundTripper, forGETs *transport.Policy) http.RoundTripper {
	return roundTripFunc(func(r *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(r)
		if err != nil || !sse.IsStream(resp.StatusCode, resp.Header) || sse.Encoded(resp.Header) {
			return resp, err
		}
		delimited := sse.Delimited(resp)
		needsSettling := !delimited || forGETs != nil // an ordinary POST costs no second scan
		if run := runOf(r.Context()); run != nil {
			run.unfinished.HeldTwice.Store(needsSettling)
			resp.Body = &chargedBody{ReadCloser: resp.Body, run: run}
		}
		if !needsSettling {
			return resp, nil
		}
		isLast := func(*sse.Block) bool { return false }
		// Another relay always sends the blank line.
		if forGETs != nil && resp.Header.Get(wire.MarkHeader) == "" {
			isLast = func(tail *sse.Block) bool { return mayEndWith(forGETs, resp, tail) }
		}
		resp.Body = &tailSettler{ReadCloser: resp.Body, delimited: delimited, isLast: isLast}
		return resp, nil
	})
}

// A chargedBody counts what it reads as part of its run's unfinished event.
type chargedBody struct {
	io.ReadCloser
	run *run
}

func (b *chargedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if full := b.run.unfinished.Add(int64(n)); full != nil {
		b.run.fail(storeCause(full))
		return 0, full
	}
	return n, err
}

// mayEndWith reports whether a close after this event would be the stream's end.
func mayEndWith(policy *transport.Policy, resp *http.Response, b *sse.Block) bool {
	event := transport.Event{ID: b.ID, Type: b.Type, Data: b.JoinedData()}
	rules := policy.RulesForStream(resp.Request, resp.Header, event)
	if rules.Terminal != nil {
		return rules.Terminal(event)
	}
	return rules.Close == transport.CloseEnd
}

// A tailSettler deals with what follows a stream's last blank line:
//
//   - In a body that only its connection's close ends, half a line is a drop. The
//     relay would store it, since it cannot know how the body was framed.
//   - A last event that lacks only its blank line gets it. The transport would send
//     a GET again to look for the rest, each time, and so run it without end.
type tailSettler struct {
	io.ReadCloser
	delimited bool
	isLast    func(*sse.Block) bool
	splitter  sse.Splitter
	blankLine io.Reader // set at the end of a body that lacks one
}

func (s *tailSettler) Read(p []byte) (int, error) {
	if s.blankLine != nil {
		return s.blankLine.Read(p)
	}
	n, err := s.ReadCloser.Read(p)
	_ = s.splitter.Feed(p[:n], func(*sse.Block) error { return nil }) // only the rest matters
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	tail := s.splitter.Rest()
	shape := sse.ShapeOf(&tail, s.delimited)
	switch {
	case shape == sse.HalfTail && !s.delimited:
		return n, io.ErrUnexpectedEOF
	case shape == sse.WholeTail && tail.IsEvent() && s.isLast(&tail):
		s.blankLine = strings.NewReader("\n\n") // its last line may lack an end too
		return n, nil
	}
	return n, err
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
