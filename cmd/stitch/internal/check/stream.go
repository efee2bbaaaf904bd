package check

import (
	"bufio"
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A stream knows the form and the rules of an answer, as a transport would.
type stream struct {
	*completion.Tracker
	inLines bool
}

// newStream takes a 200 for an event stream, unless rules for lines have its type.
func newStream(policy *transport.Policy, req *http.Request, header http.Header) *stream {
	offer := completion.NewCatalog(completion.Config{Protocols: policy.Protocols, Rules: &policy.Rules}).Offer(req)
	if tracker := offer.ForRecords(header, true); tracker != nil && tracker.Format() != frame.Frames {
		return &stream{Tracker: tracker, inLines: true}
	}
	return &stream{Tracker: offer.ForEvents(header)}
}

// opens reports whether an answer is this kind of stream. It waits for the first bytes of one that has another label.
func (s *stream) opens(resp *http.Response, body *bufio.Reader) bool {
	if s.inLines || sse.IsStream(resp.StatusCode, resp.Header) {
		return true
	}
	_, _ = body.Peek(1) // after an error nothing is buffered
	start, _ := body.Peek(body.Buffered())
	return sse.OpeningOf(start) == sse.AsEvents
}

// cursorOf is given the stream's blocks in order. It returns the cursor that b sets, or nil.
func (s *stream) cursorOf(b *sse.Block) []byte {
	if !completion.HasFields(b) {
		return nil
	}
	if _, err := s.Identify(b); err != nil {
		return nil // it says that a cursor has expired
	}
	if find := s.InForce().Cursor; find != nil {
		return find(completion.EventOf(b))
	}
	return b.ID
}

func (s *stream) isHeartbeat(b *sse.Block) bool {
	if !b.IsEvent() {
		return s.inLines || b.Raw[0] == ':'
	}
	return new(reconnect.Counts).NoteHeartbeat(b, s.InForce())
}

// read gives each whole unit of body to take, until either fails. A clean end is io.EOF. The framer has what is left.
func (s *stream) read(body io.Reader, take frame.Each) (framer frame.Framer, err error) {
	framer = frame.New(frame.Events, recordingSize)
	if s.inLines {
		framer = frame.New(frame.Lines, recordingSize)
	}
	for buf := make([]byte, 32<<10); err == nil || framer.Pending(); {
		if _, readErr := framer.Read(buf, body, take); readErr != nil {
			err = readErr
		}
	}
	return framer, err
}
