package transport

import (
	"cmp"
	"io"
	"slices"
	"strings"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/sse"
)

// A Batch is the whole events that one read of a stream has brought. It points into the
// reader's buffer, so it is valid only until the next one; [Batch.Messages] makes copies.
type Batch struct {
	// Raw is that part of the stream as the server wrote it, comments included.
	Raw []byte
	// Events is empty if only comments, such as heartbeats, have come.
	Events []RawMessage

	slab strings.Builder
}

// A RawMessage is a [Message] that has not been copied out of its [Batch]. Its Type is empty if the event has none.
type RawMessage struct {
	Type, Data, Cursor []byte
	// End is the offset in Batch.Raw at which the event ends.
	End int
}

// Messages yields copies of Events, which are the caller's to keep: for m := range batch.Messages.
func (b *Batch) Messages(yield func(Message) bool) {
	var name, cursor string
	for i := range b.Events {
		e := &b.Events[i]
		if string(e.Type) != name {
			name = b.keep(e.Type)
		}
		// Events with no id share a cursor, which may be too long to compare for each.
		if n := len(e.Cursor); n == 0 || n != len(cursor) || &e.Cursor[0] != &b.Events[i-1].Cursor[0] {
			cursor = b.keep(e.Cursor)
		}
		if !yield(Message{Type: cmp.Or(name, "message"), Data: b.keep(e.Data), Cursor: cursor}) {
			return
		}
	}
}

// slabSize is the most memory that a short string keeps alive.
const slabSize = 2 << 10

// keep makes many short strings from one allocation, which would otherwise be most of the cost of a small event.
func (b *Batch) keep(p []byte) string {
	if len(p) > slabSize/4 {
		return string(p)
	}
	if b.slab.Cap()-b.slab.Len() < len(p) {
		b.slab.Reset()
		b.slab.Grow(slabSize)
	}
	b.slab.Write(p)
	return b.slab.String()[b.slab.Len()-len(p):]
}

// A batchReader's buffer starts at the first size, and grows to the second while reads fill it.
const firstBufferSize, usualBufferSize = 16 << 10, 128 << 10

// A batchReader cuts a body into batches, whose cursors are the id fields. It is the Inspector of its own framer.
type batchReader struct {
	Batch
	framer frame.Framer
	events int64 // before the batch

	buf    []byte // Raw, and then an unfinished event
	joined []byte // the data of the batch's events that have several lines
	id     []byte // the last one
	oldID  []byte // its copy, once its batch is gone
}

// read replaces the batch, perhaps with an empty one. A batch can come with an error, which is the body's or a *failure.Problem.
func (r *batchReader) read(body io.Reader) error {
	r.makeRoom()
	n, readErr := body.Read(r.buf[len(r.buf):cap(r.buf)]) // a tap may fill the batch meanwhile
	r.buf = r.buf[:len(r.buf)+n]
	tapped := len(r.Raw)
	used, err := r.framer.Scan(r.buf[tapped:], r)
	r.Raw = r.buf[:tapped+used]
	return cmp.Or(err, readErr)
}

// makeRoom drops the batch.
func (r *batchReader) makeRoom() {
	r.events, r.oldID = r.events+int64(len(r.Events)), reconnect.CopyInto(r.oldID, r.id)
	rest, size := r.buf[len(r.Raw):], max(cap(r.buf), firstBufferSize)
	switch {
	case len(rest) > size/2, len(r.buf) > size*3/4 && size < usualBufferSize:
		size *= 2
	case size > usualBufferSize && len(rest) == 0 && len(r.Raw) < size/8:
		size = usualBufferSize // a huge event has passed
	}
	if size != cap(r.buf) {
		r.buf, r.Events, r.joined = append(make([]byte, 0, size), rest...), nil, nil
	} else if len(r.Raw) > 0 {
		r.buf = append(r.buf[:0], rest...)
	}
	r.Raw, r.Events, r.joined, r.id = r.buf[:0], r.Events[:0], r.joined[:0], r.oldID
}

// SeeStart implements frame.Inspector.
func (*batchReader) SeeStart([]byte) (hold bool) { return true }

// Take implements frame.Inspector.
func (r *batchReader) Take(b *sse.Block) (frame.Verdict, error) {
	data := b.Data
	if b.Multiline {
		r.joined = append(r.joined, data...)
		data = r.joined[len(r.joined)-len(data) : len(r.joined) : len(r.joined)]
	}
	r.Raw = r.buf[:cap(r.buf)-cap(b.Raw)+len(b.Raw)] // a BOM before it is not shown
	if b.ID != nil {
		r.id = b.ID
	}
	if b.IsEvent() {
		r.Events = append(r.Events, RawMessage{Type: b.Type, Data: data, Cursor: r.id, End: len(r.Raw)})
	}
	return frame.Keep, nil
}

// Skip implements frame.Skipper.
func (r *batchReader) Skip(buf []byte, events []sse.SimpleEvent) (int, error) {
	from, had, cursor := cap(r.buf)-cap(buf), len(r.Events), r.id
	r.Events = slices.Grow(r.Events, len(events))[:had+len(events)]
	added := r.Events[had:][:len(events)]
	for i := range events {
		id, typ, data := events[i].Fields(buf)
		if id != nil {
			cursor = id
		}
		e := &added[i]
		e.Type, e.Data, e.Cursor, e.End = typ, data, cursor, from+events[i].End
	}
	r.id, r.Raw = cursor, r.buf[:added[len(added)-1].End]
	return len(events), nil
}

// A tap stands in for the Resumer of the body that a batchReader reads, so that no event is
// parsed twice. It passes on the units that are kept just where the batch ends. Any other may
// yet be moved or cut, and is left to the reader's own framer, with all that follows it.
type tap struct {
	reconnect.Resumer
	reader *batchReader
	showed bool // the body does not hold units back: the reader may have had their start, and they have no limit
}

// isNext reports whether p starts where the batch ends. It is false until the reader's framer
// has seen the stream's start, where it must look for a BOM.
func (t *tap) isNext(p []byte) bool {
	next := t.reader.buf[len(t.reader.Raw):cap(t.reader.buf)]
	return !t.showed && t.reader.events > 0 && len(p) > 0 && len(next) > 0 && &p[0] == &next[0]
}

func (t *tap) SeeStart(unit []byte) (hold bool) {
	hold = t.Resumer.SeeStart(unit)
	t.showed = t.showed || !hold
	return hold
}

func (t *tap) Take(b *sse.Block) (frame.Verdict, error) {
	verdict, err := t.Resumer.Take(b)
	if verdict == frame.Keep && err == nil && t.isNext(b.Raw) {
		return t.reader.Take(b)
	}
	return verdict, err
}

func (t *tap) Skip(buf []byte, events []sse.SimpleEvent) (n int, err error) {
	if skipper, ok := t.Resumer.(frame.Skipper); ok {
		n, err = skipper.Skip(buf, events)
	}
	if n > 0 && t.isNext(buf) {
		_, _ = t.reader.Skip(buf, events[:n]) // it takes them all
	}
	return n, err
}
