package capture

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/relay/internal/event"
)

// Many backends label raw tokens or JSON lines as an event stream, and their own clients read
// the bytes. Such a body is raw: it is stored and sent as it is, with nothing of the relay's.

// maxOpening bounds what is held of a body whose kind is not known. Only SSE is padded so.
const maxOpening = 1 << 10

// OpeningOf takes all of a body so far, which is raw if it opens as text.
// But text that came together with an event is a part of SSE.
func OpeningOf(body []byte) sse.Opening {
	opening := sse.OpeningOf(body)
	padded := opening == sse.Undecided && len(body) > maxOpening
	if padded || (opening == sse.AsText && bytes.Contains(body, []byte("\ndata:"))) {
		return sse.AsEvents
	}
	return opening
}

// Events records a body that is labelled an event stream, as events or else raw.
// isLast may be nil. It names the data of an event that ends the stream, whatever the tracker knows.
func Events(c Config, tracker *completion.Tracker, isLast func(data []byte) bool) Recorder {
	framer := frame.New(frame.Events, 0) // Config has the limits
	events := &eventRecorder{Config: c, tracker: tracker, isLast: isLast, framer: framer}
	events.each = events.take
	return &sniffer{Recorder: events, raw: rawRecorder{Config: c, tracker: tracker, framer: framer}}
}

// RawBytes records a body that is known to be raw, for a stream that is stored by byte.
func RawBytes(c Config, tracker *completion.Tracker) Recorder {
	return &rawRecorder{Config: c, tracker: tracker, byByte: true, framer: frame.New(frame.Events, 0)}
}

// A sniffer holds a body's opening until that shows which recorder it is for.
type sniffer struct {
	Recorder
	raw     rawRecorder
	decided bool
	opening []byte
}

func (s *sniffer) Write(p []byte) error {
	if s.decided {
		return s.Recorder.Write(p)
	}
	if s.opening != nil {
		p = append(s.opening, p...)
	}
	kind := OpeningOf(p)
	if kind == sse.Undecided {
		s.opening = bytes.Clone(p)
		return nil
	}
	if kind == sse.AsText {
		s.Recorder = &s.raw
	}
	s.decided, s.opening = true, nil
	return s.Recorder.Write(p)
}

func (s *sniffer) End() error {
	if err := s.Recorder.Write(s.opening); err != nil {
		return err
	}
	return s.Recorder.End()
}

var errLoneError = errors.New("the stream is one JSON error, and no events")

// A rawRecorder still shows the body to the tracker, since events may follow its text.
type rawRecorder struct {
	Config
	tracker *completion.Tracker
	byByte  bool // or else each piece is stored as an event
	framer  frame.Framer

	stored int64
	whole  []byte // all of the body, while it could be one JSON error
}

func (r *rawRecorder) Write(p []byte) error {
	size := r.stored + int64(len(p))
	if size > r.Limit {
		return ErrTooLarge
	}
	if size <= store.MaxTrailer && len(r.whole) == int(r.stored) && mayBeObject(r.whole, p) {
		r.whole = append(r.whole, p...)
	}
	if err := cmp.Or(r.framer.Feed(p, r.tracker.See), r.Unfinished.Set(int64(len(r.framer.Held())))); err != nil {
		return err
	}
	for piece := range slices.Chunk(p, store.MaxChunk) {
		r.stored += int64(len(piece))
		b := Batch{Size: int64(len(piece)), Opaque: true, Last: r.stored == size && r.tracker.Terminated(), Failure: r.tracker.Failure()}
		if r.byByte {
			b.Events = [][]byte{bytes.Clone(piece)}
		} else {
			b.Events = [][]byte{event.AppendRaw(make([]byte, 0, len(piece)+1), piece)}
		}
		if err := r.Sink.Append(b); err != nil {
			return err
		}
	}
	return nil
}

func mayBeObject(before, p []byte) bool {
	return len(before) > 0 || bytes.HasPrefix(bytes.TrimLeft(p, "\uFEFF \t\r\n"), []byte("{"))
}

func (r *rawRecorder) End() error {
	tail, shape := r.framer.Tail(true)
	switch {
	case len(r.whole) == int(r.stored) && isJSONError(r.whole):
		return errLoneError
	case !r.tracker.EndsIn(&tail, shape) && r.tracker.Incomplete():
		return errNoTerminal
	}
	return nil
}

// isJSONError reports whether body is one object that calls itself an error, in any of the ways of LLM APIs.
func isJSONError(body []byte) bool {
	var object struct {
		Error, Errors, Detail *json.RawMessage
		Type, Object          json.RawMessage
	}
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &object) != nil {
		return false
	}
	return cmp.Or(object.Error, object.Errors, object.Detail) != nil || string(object.Type) == `"error"` || string(object.Object) == `"error"`
}

func (r *rawRecorder) Abort() {}

func (r *rawRecorder) EndWith([]string) {}

func (r *rawRecorder) Protocol() string { return r.tracker.Protocol() }

func (r *rawRecorder) Close() { r.Unfinished.Release() }
