package transport

import (
	"bytes"
	"cmp"
	"io"
	"strings"

	"github.com/stitch/stitch/internal/frame"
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
	body   io.Reader
	framer frame.Framer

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
	used, err := r.framer.Scan(r.buf, r)
	r.Raw = r.buf[:used]
	return cmp.Or(err, readErr)
}

// tail describes the rest at the stream's end, and reports whether its form shows it to be whole.
func (r *batchReader) tail() (_ sse.Block, whole bool) {
	_ = r.framer.Feed(r.rest(), nil) // it holds no whole unit
	tail, shape := r.framer.Tail(true)
	if r.framer.Format() != frame.Events {
		return tail, shape == sse.WholeTail
	}
	return tail, bytes.HasSuffix(r.rest(), []byte("\n\r")) // the scanner was waiting to see whether an LF follows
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

// offsetOf returns where a slice of buf starts.
func (r *batchReader) offsetOf(p []byte) int { return cap(r.buf) - cap(p) }

// Skip implements frame.Skipper.
func (r *batchReader) Skip(buf []byte, events []sse.SimpleEvent) (int, error) {
	from := r.offsetOf(buf)
	for i := range events {
		id, typ, data := events[i].Fields(buf)
		r.add(id, typ, data, from+events[i].End)
	}
	return len(events), nil
}

// SeeStart implements frame.Inspector.
func (*batchReader) SeeStart([]byte) (hold bool) { return true }

// Take implements frame.Inspector.
func (r *batchReader) Take(b *sse.Block) (frame.Verdict, error) {
	data := b.Data
	if b.Multiline {
		from := len(r.joined)
		r.joined = append(r.joined, data...)
		data = r.joined[from:len(r.joined):len(r.joined)]
	}
	r.add(b.ID, b.Type, data, r.offsetOf(b.Raw)+len(b.Raw))
	return frame.Keep, nil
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
