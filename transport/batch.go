package transport

import (
	"bytes"
	"io"
	"strings"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
)

// A Batch is the whole events that one read of a stream has brought. It points into the
// reader's buffer, so it is valid only until the next one; [Batch.Message] makes a copy.
type Batch struct {
	// Raw is that part of the stream as the server wrote it, comments included.
	Raw []byte
	// Events is empty if only comments, such as heartbeats, have come.
	Events []RawMessage

	text       slab
	name       string // the last type that was copied, which the next message may share
	cursor     string // and the last cursor,
	cursorFrom *byte  // which came from here
}

// A RawMessage is a [Message] that has not been copied out of its [Batch].
type RawMessage struct {
	Type, Data, Cursor []byte
	// End is the offset in Batch.Raw at which the event ends.
	End int
}

// Message returns a copy of Events[i], which is the caller's to keep.
func (b *Batch) Message(i int) Message {
	e := &b.Events[i]
	if string(e.Type) != b.name {
		b.name = string(e.Type)
	}
	switch {
	case len(e.Cursor) == 0:
		b.cursor, b.cursorFrom = "", nil
	case &e.Cursor[0] != b.cursorFrom:
		b.cursor, b.cursorFrom = b.text.keep(e.Cursor), &e.Cursor[0]
	}
	return Message{Type: b.name, Data: b.text.keep(e.Data), Cursor: b.cursor}
}

// slabSize is the most memory that a short string keeps alive.
const slabSize = 2 << 10

// A slab makes many short strings from one allocation, which would otherwise be most of the cost of a small event.
type slab struct{ text strings.Builder }

func (s *slab) keep(p []byte) string {
	if len(p) > slabSize/4 {
		return string(p)
	}
	if s.text.Cap()-s.text.Len() < len(p) {
		s.text.Reset()
		s.text.Grow(slabSize)
	}
	from := s.text.Len()
	s.text.Write(p)
	return s.text.String()[from:]
}

// A batchReader's buffer starts at the first size, and grows to the second while reads fill it.
const firstBufferSize, usualBufferSize = 16 << 10, 128 << 10

var defaultType = []byte("message")

// A batchReader cuts a body into batches, whose cursors are the id fields.
type batchReader struct {
	Batch
	body    io.Reader
	limit   int
	lines   record.Splitter // nil for an event stream
	line    record.Record
	scanner sse.Scanner

	buf     []byte // Raw, and then an unfinished event
	joined  []byte // the data of the batch's events that have several lines
	id      []byte
	idInBuf bool
}

// read replaces the batch, perhaps with an empty one. A batch can come with an error, which is the body's or a *failure.Problem.
func (r *batchReader) read() error {
	r.makeRoom()
	n, readErr := r.body.Read(r.buf[len(r.buf):cap(r.buf)])
	r.buf = r.buf[:len(r.buf)+n]

	for b := new(sse.Block); r.next(b); r.take(b) {
		if len(b.Raw) > r.limit {
			return failure.TooLarge(r.limit)
		}
	}
	if len(r.rest()) > r.limit {
		return failure.TooLarge(r.limit)
	}
	return readErr
}

// next describes the next whole block or line in b.
func (r *batchReader) next(b *sse.Block) bool {
	if r.lines == nil {
		r.takeBursts()
		return r.scanner.Next(r.rest(), b)
	}
	size, _ := r.lines.Next(r.rest(), &r.line) // only frames can be malformed
	b.Raw, b.Data = r.rest()[:size], r.line.Data
	return size > 0
}

// tail describes the rest at the stream's end, and reports whether its form shows it to be whole.
func (r *batchReader) tail() (_ sse.Block, whole bool) {
	if r.lines != nil {
		tail, shape := record.Tail(r.rest(), false, true)
		return tail, shape == sse.WholeTail
	}
	return r.scanner.Rest(r.rest()), bytes.HasSuffix(r.rest(), []byte("\n\r")) // the scanner was waiting to see whether an LF follows
}

// rest returns the bytes that are in no batch yet.
func (r *batchReader) rest() []byte { return r.buf[len(r.Raw):] }

// makeRoom drops the batch.
func (r *batchReader) makeRoom() {
	if r.idInBuf {
		r.id, r.idInBuf, r.cursorFrom = bytes.Clone(r.id), false, nil
	}
	rest, size := r.rest(), max(cap(r.buf), firstBufferSize)
	switch {
	case len(rest) > size/2, len(r.buf) > size*3/4 && size < usualBufferSize:
		size *= 2
	case size > usualBufferSize && len(rest) == 0 && len(r.Raw) < size/8:
		size, r.joined = usualBufferSize, nil // a huge event has passed
	}
	if size != cap(r.buf) {
		clear(r.Events[:cap(r.Events)]) // they would keep the old buffer alive
		r.buf = append(make([]byte, 0, size), rest...)
	} else if len(r.Raw) > 0 {
		r.buf = append(r.buf[:0], rest...)
	}
	r.Raw, r.Events, r.joined = r.buf[:0], r.Events[:0], r.joined[:0]
}

// takeBursts is a faster way through the simple events that come next.
func (r *batchReader) takeBursts() {
	var room [sse.BurstEvents]sse.SimpleEvent
	for {
		rest := r.rest()
		events := r.scanner.Burst(rest[:min(len(rest), r.limit)], room[:])
		if len(events) == 0 {
			return
		}
		for i := range events {
			id, typ, data := events[i].Fields(rest)
			r.add(id, typ, data, len(r.Raw)+events[i].End)
		}
		r.Raw = r.buf[:len(r.Raw)+events[len(events)-1].End]
	}
}

// take adds the next block to the batch.
func (r *batchReader) take(b *sse.Block) {
	r.Raw = r.buf[:len(r.Raw)+len(b.Raw)]
	data := b.Data
	if b.Multiline {
		from := len(r.joined)
		r.joined = b.AppendData(r.joined)
		data = r.joined[from:len(r.joined):len(r.joined)]
	}
	r.add(b.ID, b.Type, data, len(r.Raw))
}

func (r *batchReader) add(id, typ, data []byte, end int) {
	if id != nil {
		r.id, r.idInBuf = id, true
	}
	if data == nil {
		return
	}
	if len(typ) == 0 {
		typ = defaultType
	}
	r.Events = append(r.Events, RawMessage{})
	e := &r.Events[len(r.Events)-1]
	e.Type, e.Data, e.Cursor, e.End = typ, data, r.id, end
}
