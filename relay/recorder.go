package relay

import (
	"bytes"
	"cmp"
	"errors"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

var (
	errAborted    = errors.New("the handler aborted")
	errHalfEvent  = errors.New("the handler returned in the middle of an event")
	errNoTerminal = errors.New("the handler returned before the terminal event")
)

// A recorder turns what a stream's handler writes into stored events.
type recorder struct {
	run      *run
	splitter sse.Splitter

	batch       [][]byte // the events of the current write
	batchBytes  int64
	sawTerminal bool

	events, bytes int64 // handed to the store
}

func (r *recorder) write(p []byte) error {
	if err := r.run.writeErr(); err != nil {
		return err
	}
	err := r.splitter.Feed(p, r.take)
	if err == nil && !r.fits(r.splitter.Pending()) {
		err = ErrTooLarge
	}
	// The events before a failure are still good.
	err = cmp.Or(r.flush(), err)
	if err != nil {
		r.run.fail(err)
	}
	return err
}

func (r *recorder) fits(more int) bool {
	return r.bytes+r.batchBytes+int64(more) <= r.run.options.MaxStreamSize
}

// take keeps a block's type and data. Ids, retries and heartbeats are the relay's to send.
func (r *recorder) take(b *sse.Block) error {
	if b.Data == nil && b.Type == nil {
		return nil
	}
	data := b.JoinedData()
	event := encodeEvent(b.Type, data)
	if !r.fits(len(event)) {
		return ErrTooLarge
	}
	r.add(event)
	if !r.sawTerminal {
		r.sawTerminal = r.isTerminal(transport.Event{ID: b.ID, Type: b.Type, Data: data})
	}
	return nil
}

func (r *recorder) add(event []byte) {
	r.batch = append(r.batch, event)
	r.batchBytes += int64(len(event))
}

func (r *recorder) isTerminal(e transport.Event) bool {
	if r.run.job.chatTurn && string(e.Data) == sse.Done {
		return true
	}
	return r.run.options.Terminal != nil && r.run.options.Terminal(e)
}

func (r *recorder) flush() error {
	if len(r.batch) == 0 {
		return nil
	}
	defer r.dropBatch()
	if err := r.run.producer.Append(r.batch); err != nil {
		return cmp.Or(r.run.writeErr(), storeCause(err))
	}
	r.events += int64(len(r.batch))
	r.bytes += r.batchBytes
	if r.sawTerminal {
		r.run.reachTerminal()
	}
	return nil
}

func (r *recorder) dropBatch() {
	clear(r.batch)
	r.batch = r.batch[:0]
	r.batchBytes = 0
}

// end is called when the handler has returned. It returns nil if the stream is whole.
func (r *recorder) end() error {
	if err := r.run.writeErr(); err != nil {
		return err
	}
	// Many handlers leave the blank line off their last event. But a proxy whose
	// upstream died returns just as quietly, with half an event.
	tail := r.splitter.Rest()
	if sse.ShapeOf(&tail, true) == sse.HalfTail {
		return errHalfEvent
	}
	if tail.IsEvent() {
		if err := r.take(&tail); err != nil {
			return err
		}
	}
	if r.run.options.Terminal != nil && !r.sawTerminal {
		r.dropBatch()
		return errNoTerminal
	}
	return r.flush()
}

// endWith gives the stream its last events in the handler's place, unless it has had them.
func (r *recorder) endWith(data ...string) {
	if r.sawTerminal {
		return
	}
	for _, text := range data {
		r.add(encodeEvent(nil, []byte(text)))
	}
	r.sawTerminal = true
	_ = r.flush() // if it fails, the stream is partial
}

// encodeEvent returns an event as it is stored: its lines, with no id and no blank line.
func encodeEvent(eventType, data []byte) []byte {
	const typeField, dataField = "event: ", "data: "
	size := len(data) + (bytes.Count(data, []byte{'\n'})+1)*len(dataField) + 1
	if eventType != nil {
		size += len(typeField) + len(eventType) + 1
	}
	event := make([]byte, 0, size)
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

func appendLine(dst []byte, field string, value []byte) []byte {
	dst = append(dst, field...)
	dst = append(dst, value...)
	return append(dst, '\n')
}
