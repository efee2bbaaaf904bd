package check

import (
	"bufio"
	"bytes"
	"cmp"
	"io"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A stream knows the form and the rules of an answer, as a transport would.
type stream struct {
	*completion.Tracker
	inLines bool
}

// newStream returns nil for an answer that is neither an event stream nor a feed of lines.
func newStream(policy *transport.Policy, resp *http.Response) *stream {
	offer := completion.NewCatalog(completion.Config{Protocols: policy.Protocols, Rules: &policy.Rules}).Offer(resp.Request, nil)
	switch {
	case resp.StatusCode != http.StatusOK || sse.Encoded(resp.Header):
		return nil
	case sse.IsStream(resp.StatusCode, resp.Header):
		return &stream{Tracker: offer.ForEvents(resp.Header)}
	}
	if tracker := offer.ForRecords(resp.Header); tracker != nil && !record.IsFrames(resp.Header.Get("Content-Type")) {
		return &stream{Tracker: tracker, inLines: true}
	}
	return nil
}

// cursorOf is given the stream's blocks in order. It returns the cursor that b sets, or nil.
func (s *stream) cursorOf(b *sse.Block) []byte {
	whole := sse.Block{ID: b.ID, Type: b.Type, Data: b.JoinedData()}
	if !completion.HasFields(&whole) {
		return nil
	}
	if _, err := s.Identify(&whole); err != nil {
		return nil // it says that a cursor has expired
	}
	if find := s.InForce().Cursor; find != nil {
		return find(completion.EventOf(&whole))
	}
	return b.ID
}

func (s *stream) isHeartbeat(b *sse.Block) bool {
	if !b.IsEvent() {
		return s.inLines || b.Raw[0] == ':'
	}
	known := s.InForce().Heartbeat
	return slices.Contains([]string{"ping", "keepalive", "keep-alive", "heartbeat"}, string(b.Type)) || (known != nil && known(completion.EventOf(b)))
}

// read is r.Read, but gives a line as a block with only Data.
func (s *stream) read(r *sse.Reader, body io.Reader) error {
	if !s.inLines {
		return r.Read(body)
	}
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, r.Limit)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) {
		if size := bytes.IndexByte(data, '\n') + 1; size > 0 {
			return size, data[:size], nil
		}
		return 0, nil, nil
	})
	for lines.Scan() {
		b := sse.Block{Raw: lines.Bytes(), Data: bytes.TrimSpace(lines.Bytes())}
		if !b.IsEvent() {
			b.Kind = sse.Comment
		}
		if err := r.Block(&b); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
}
