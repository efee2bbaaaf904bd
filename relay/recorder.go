package relay

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"strconv"

	"github.com/stitch/stitch/internal/ends"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

var (
	errAborted    = errors.New("the handler aborted")
	errHalfEvent  = errors.New("the handler returned in the middle of an event")
	errNoTerminal = errors.New("the handler returned before the terminal event")
	errEndsInText = errors.New("the stream ended in text that is not SSE")
)

// A recorder stores what a stream's handler writes. After an error, the run must end.
type recorder interface {
	write(p []byte) error
	// end is called when the handler has returned. It returns nil if the stream is whole.
	end() error
	// protocol names the API by whose rules the stream is judged, or returns "".
	protocol() string
}

// newRecorder returns the recorder for a response, and how that is to be sent. It
// notes in header, which is stored, the length at which an answer by byte is whole.
func newRecorder(r *run, header http.Header) (recorder, format) {
	header.Del(wire.LengthHeader)
	if sse.IsMediaType(header.Get("Content-Type")) {
		return &eventRecorder{run: r, judge: r.judges.ForEvents(r.job.judged, header)}, format{bare: r.job.spec.Bare}
	}
	answer := newByteRecorder(r, header)
	length := answer.promisedLength()
	if length >= 0 {
		header.Set(wire.LengthHeader, strconv.FormatInt(length, 10))
	}
	return answer, format{byByte: true, length: length}
}

// An eventRecorder turns an event stream into stored events.
type eventRecorder struct {
	run      *run
	judge    ends.Judge
	splitter sse.Splitter

	text        []byte   // lines that are not SSE, which go with the next event
	batch       [][]byte // the events of the current write
	batchBytes  int64
	sawTerminal bool
}

func (r *eventRecorder) write(p []byte) error {
	err := r.splitter.Feed(p, r.take)
	if err == nil {
		err = r.hold(r.splitter.Pending() + len(r.text))
	}
	// The events before a failure are still good.
	return cmp.Or(r.flush(), err)
}

// hold accounts for the bytes of an event that is not finished.
func (r *eventRecorder) hold(size int) error {
	if !r.fits(size) {
		return ErrTooLarge
	}
	return r.run.unfinished.set(int64(size))
}

func (r *eventRecorder) fits(more int) bool {
	return r.run.bytes.Load()+r.batchBytes+int64(more) <= r.run.options.MaxStreamSize
}

// take keeps a block's type, data and text. Ids, retries and heartbeats are the relay's to send.
func (r *eventRecorder) take(b *sse.Block) error {
	if text := b.AppendText(r.text); len(text) > len(r.text) {
		r.setText(text)
	}
	if b.Data == nil && b.Type == nil {
		if b.Kind == sse.Text {
			return r.judge.See(b)
		}
		return nil
	}
	if err := r.judge.See(b); err != nil {
		return err
	}
	event := encodeEvent(r.text, b.Type, b.JoinedData())
	if !r.fits(len(event)) {
		return ErrTooLarge
	}
	r.add(event)
	r.sawTerminal = r.sawTerminal || r.judge.Terminated() || r.endsTurn(b)
	return nil
}

// setText also tells the run, which may end at any moment, what follows its last event.
func (r *eventRecorder) setText(text []byte) {
	r.text = text
	r.run.trailer.Store(&text)
}

func (r *eventRecorder) add(event []byte) {
	r.batch = append(r.batch, event)
	r.batchBytes += int64(len(event))
	if r.text != nil {
		r.setText(nil)
	}
}

// endsTurn reports whether b is the last event of an AI SDK turn, whatever the judge knows.
func (r *eventRecorder) endsTurn(b *sse.Block) bool {
	return r.run.job.chatTurn && !b.Multiline && string(b.Data) == sse.Done
}

func (r *eventRecorder) flush() error {
	if len(r.batch) == 0 {
		return nil
	}
	err := r.run.append(r.batch, r.batchBytes, r.sawTerminal)
	if err == nil {
		r.run.events.Add(int64(len(r.batch)))
	}
	clear(r.batch)
	r.batch = r.batch[:0]
	r.batchBytes = 0
	return err
}

func (r *eventRecorder) protocol() string { return r.judge.Protocol() }

func (r *eventRecorder) end() error {
	// Many handlers leave the blank line off their last event. But a proxy whose
	// upstream died returns just as quietly, with half an event.
	tail := r.splitter.Rest()
	shape := sse.ShapeOf(&tail, true)
	if shape == sse.HalfTail {
		return errHalfEvent
	}
	whole := r.judge.EndsIn(&tail, shape) || r.endsTurn(&tail)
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

// endWith gives the stream its last events in the handler's place, unless it has had them.
func (r *eventRecorder) endWith(data ...string) {
	if r.sawTerminal {
		return
	}
	for _, text := range data {
		r.add(encodeEvent(r.text, nil, []byte(text)))
	}
	r.sawTerminal = true
	_ = r.flush() // if it fails, the stream is partial
}

const typeField, dataField = "event: ", "data: "

// encodeEvent returns an event as it is stored: its lines, with no id and no blank line.
// The text before it shares its block, since some SDKs fail on a block with no data.
func encodeEvent(text, eventType, data []byte) []byte {
	size := len(text) + len(data) + (bytes.Count(data, []byte{'\n'})+1)*len(dataField) + 1
	if eventType != nil {
		size += len(typeField) + len(eventType) + 1
	}
	event := append(make([]byte, 0, size), text...)
	if eventType != nil {
		event = appendLine(event, typeField, eventType)
	}
	if data != nil {
		for line := range bytes.SplitSeq(data, []byte{'\n'}) {
			event = appendLine(event, dataField, line)
		}
	}
	return event
}

func opensWithText(event []byte) bool {
	return !bytes.HasPrefix(event, []byte(dataField)) && !bytes.HasPrefix(event, []byte(typeField))
}

func appendLine(dst []byte, field string, value []byte) []byte {
	dst = append(dst, field...)
	dst = append(dst, value...)
	return append(dst, '\n')
}
