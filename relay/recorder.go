package relay

import (
	"bytes"
	"context"
	"errors"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/transport"
)

var (
	errTooLarge   = errors.New("it is larger than Options.MaxStreamSize")
	errAborted    = errors.New("the handler aborted")
	errNoTerminal = errors.New("the handler returned before the terminal event")
)

// A recorder turns what a stream's handler writes into stored events.
type recorder struct {
	run      *run
	splitter sse.Splitter
	batch    [][]byte
	size     int64
	terminal bool
}

func (r *recorder) write(p []byte) error {
	if r.run.ctx.Err() != nil {
		return context.Cause(r.run.ctx)
	}
	err := r.splitter.Feed(p, r.take)
	if err == nil && r.size+int64(r.splitter.Pending()) > r.run.relay.options.MaxStreamSize {
		err = errTooLarge
	}
	if err = errors.Join(r.flush(), err); err != nil {
		r.run.fail(err)
	}
	return err
}

// take keeps a block's type and data. Ids, retries and heartbeats are the relay's to send.
func (r *recorder) take(b *sse.Block) error {
	if b.Data == nil && b.Type == nil {
		return nil
	}
	data := b.JoinedData()
	event := encode(b.Type, data)
	if r.size += int64(len(event)); r.size > r.run.relay.options.MaxStreamSize {
		return errTooLarge
	}
	r.batch = append(r.batch, event)
	if rule := r.run.relay.options.Terminal; rule != nil && !r.terminal {
		r.terminal = rule(transport.Event{ID: b.ID, Type: b.Type, Data: data})
	}
	return nil
}

func (r *recorder) flush() error {
	if len(r.batch) == 0 {
		return nil
	}
	err := r.run.write(func(p store.Producer) error { return p.Append(r.batch) })
	clear(r.batch)
	r.batch = r.batch[:0]
	return err
}

// end finishes the stream once the handler has returned.
func (r *recorder) end(aborted bool) {
	err := context.Cause(r.run.ctx)
	if err == nil && aborted && !r.terminal {
		err = errAborted
	}
	// Many handlers leave the blank line off their last event.
	if tail := r.splitter.Rest(); err == nil && !aborted && tail.IsEvent() {
		err = r.take(&tail)
	}
	if err == nil && r.run.relay.options.Terminal != nil && !r.terminal {
		err = errNoTerminal
	}
	if err == nil {
		err = r.flush()
	}
	if err != nil {
		r.run.fail(err)
		return
	}
	r.run.finish(true)
}

// encode returns an event as it is stored: its lines, with no id and no blank line.
func encode(kind, data []byte) []byte {
	const typeField, dataField = "event: ", "data: "
	size := len(data) + (bytes.Count(data, []byte{'\n'})+1)*len(dataField) + 1
	if kind != nil {
		size += len(typeField) + len(kind) + 1
	}
	event := make([]byte, 0, size)
	if kind != nil {
		event = append(append(append(event, typeField...), kind...), '\n')
	}
	if data != nil {
		for line := range bytes.SplitSeq(data, []byte{'\n'}) {
			event = append(append(append(event, dataField...), line...), '\n')
		}
	}
	return event
}
