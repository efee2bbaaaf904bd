package capture

import (
	"bytes"
	"cmp"
	"errors"
	"slices"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/relay/internal/event"
)

var (
	errHalfEvent  = errors.New("the handler returned in the middle of an event")
	errNoTerminal = errors.New("the handler returned before the terminal event")
	errEndsInText = errors.New("the stream ended in text that is not SSE")
)

// An eventRecorder turns an event stream into stored events.
type eventRecorder struct {
	Config
	tracker *completion.Tracker
	isLast  func(data []byte) bool // may be nil
	framer  frame.Framer
	each    frame.Each // take, made once

	stored  int64
	text    []byte // lines that are not SSE, which go with the next event
	sawLast bool

	// The events of one write share one buffer.
	encoded []byte
	ends    []int // of each event in encoded
	room    int   // to give that buffer
	batch   [][]byte
}

func (r *eventRecorder) Write(p []byte) error {
	r.room = len(r.framer.Held()) + len(p)
	err := r.framer.Feed(p, r.each)
	if err == nil {
		err = r.hold(len(r.framer.Held()) + len(r.text))
	}
	// The events before a failure are still good.
	return cmp.Or(r.flush(), err)
}

// hold accounts for the bytes of an event that is not finished.
func (r *eventRecorder) hold(size int) error {
	if r.stored+int64(len(r.encoded)+size) > r.Limit {
		return ErrTooLarge
	}
	return r.Unfinished.Set(int64(size))
}

// take keeps a block's type, data and text. Ids, retries and heartbeats are the relay's to send.
func (r *eventRecorder) take(b *sse.Block) error {
	if mayHaveText(b) {
		if text := b.AppendText(r.text); len(text) > len(r.text) {
			r.setText(text)
		}
	}
	if b.Data == nil && b.Type == nil {
		if b.Kind == sse.Text {
			return r.tracker.See(b)
		}
		return nil
	}
	if err := r.tracker.See(b); err != nil {
		return err
	}
	if err := r.add(b.Type, b.Data, b.Multiline); err != nil {
		return err
	}
	r.sawLast = r.sawLast || r.tracker.Terminated() || r.endsIn(b)
	return nil
}

// mayHaveText is false for a block that its fields fill, whose lines need not be read again.
func mayHaveText(b *sse.Block) bool {
	if b.Kind != sse.Fields {
		return b.Kind == sse.Text
	}
	lineEnd := len("\n")
	if bytes.HasSuffix(b.Raw, []byte("\r\n")) {
		lineEnd = len("\r\n")
	}
	size := func(name string, value []byte) int {
		if value == nil {
			return 0
		}
		return len(name) + len(value) + lineEnd
	}
	return len(b.Raw) > size("data: ", b.Data)+size("event: ", b.Type)+size("id: ", b.ID)+lineEnd
}

// setText also tells the sink, since a run may end at any moment.
func (r *eventRecorder) setText(text []byte) {
	r.text = text
	r.Sink.SetTrailer(text)
}

func (r *eventRecorder) add(eventType, data []byte, multiline bool) error {
	if r.encoded == nil {
		r.encoded = make([]byte, 0, r.room)
	}
	encoded := event.Append(r.encoded, r.text, eventType, data, multiline)
	if r.stored+int64(len(encoded)) > r.Limit {
		return ErrTooLarge
	}
	r.encoded, r.ends = encoded, append(r.ends, len(encoded))
	if r.text != nil {
		r.setText(nil)
	}
	return nil
}

func (r *eventRecorder) endsIn(b *sse.Block) bool {
	return r.isLast != nil && !b.Multiline && r.isLast(b.Data)
}

func (r *eventRecorder) flush() error {
	encoded := r.encoded
	r.encoded = nil
	if len(r.ends) == 0 {
		return nil
	}
	if spare := cap(encoded) - len(encoded); spare > max(len(encoded)/4, 32) {
		encoded = bytes.Clone(encoded) // the store counts only the events, but would keep all of it alive
	}
	r.batch = slices.Grow(r.batch, len(r.ends))
	from := 0
	for _, end := range r.ends {
		r.batch = append(r.batch, encoded[from:end:end])
		from = end
	}
	r.stored += int64(len(encoded))
	err := r.Sink.Append(Batch{Events: r.batch, Size: int64(len(encoded)), Last: r.sawLast, Failure: r.tracker.Failure()})
	clear(r.batch)
	r.batch, r.ends = r.batch[:0], r.ends[:0]
	return err
}

func (r *eventRecorder) End() error {
	// Many handlers leave the blank line off their last event. But a proxy whose
	// upstream died returns just as quietly, with half an event.
	tail, shape := r.framer.Tail(true)
	if shape == sse.HalfTail {
		return errHalfEvent
	}
	whole := r.tracker.EndsIn(&tail, shape) || r.endsIn(&tail)
	r.room = 0
	if tail.Kind == sse.Text || (whole && tail.IsEvent()) {
		if err := r.take(&tail); err != nil {
			return err
		}
	}
	switch err := r.flush(); {
	case err != nil:
		return err
	case len(r.text) > 0:
		return errEndsInText // no id follows it, so no client could tell that it had all of it
	case !whole:
		return errNoTerminal
	}
	return nil
}

// Abort keeps a last line of text that looks whole, since it is often the reason for the failure.
func (r *eventRecorder) Abort() {
	if tail, shape := r.framer.Tail(true); tail.Kind == sse.Text && shape >= sse.PlausibleTail {
		r.setText(tail.AppendText(r.text))
	}
}

func (r *eventRecorder) EndWith(data []string) {
	if r.sawLast {
		return
	}
	r.room = 0
	for _, text := range data {
		if r.add(nil, []byte(text), false) != nil {
			return
		}
	}
	r.sawLast = true
	_ = r.flush() // if it fails, the stream is partial
}

func (r *eventRecorder) Protocol() string { return r.tracker.Protocol() }

func (r *eventRecorder) Close() { r.Unfinished.Release() }
