// Package frame turns a body's bytes into whole units in the caller's buffer: events,
// lines or AWS's frames. It holds half a unit back, and leaves out those that its
// Inspector refuses. Every unit is described as an sse.Block.
package frame

import (
	"bytes"
	"io"
	"math"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/sse"
)

// A Format says what a body's units are.
type Format uint8

// The formats.
const (
	Events  Format = iota
	Lines          // each is whole at its LF, so that the next connection can follow it
	Objects        // lines, which are whole as soon as they are a JSON object
	Frames
	Bytes // whatever a read brings
)

// A Verdict is what becomes of a whole unit.
type Verdict uint8

// The verdicts.
const (
	Keep Verdict = iota
	Drop
	Defer // it waits, and shares the fate of the next unit
)

// An Inspector is shown a body's units in order. An error from it ends the connection
// before that unit.
type Inspector interface {
	// Take is given a unit with its data lines joined, which is valid during the call only.
	Take(*sse.Block) (Verdict, error)
	// TakeBurst is a faster way through the simple events that s finds at the start of buf.
	// It keeps all that it takes, and returns their size, which may be zero.
	TakeBurst(s *sse.Scanner, buf []byte) (int, error)
	// SeeStart is given the start of a unit, and reports whether the caller must wait
	// until that is whole. Only such a unit is bound by the limit.
	SeeStart([]byte) (hold bool)
}

// A RecordInspector has a faster way through lines or frames too.
type RecordInspector interface {
	// TakeRecords is TakeBurst for the records that s finds. It may describe each in r.
	TakeRecords(s record.Splitter, buf []byte, r *record.Record) (int, error)
}

// largestShown bounds the copy that is kept of a unit whose bytes have been handed over.
const largestShown = 4 << 20

// A Framer follows one stream, through any number of connections.
type Framer struct {
	limit    int
	scanner  sse.Scanner
	splitter record.Splitter
	searched int   // bytes of an unfinished line that are known to hold no LF
	unit     *unit // only while one is being judged

	// held has the ready bytes, and then those that are yet to be judged. Of the
	// latter, the first may be deferred units, and the caller may have had the first.
	held            buffer.Queue
	deferred, shown int
	unscanned       bool // there is work to do on held without another read
	keepsTail       bool // the unfinished unit is the stream's last

	begun       bool // some unit has been kept
	droppedLast bool
	format      Format
}

// A unit is the description of one. Streams share them, so that an idle one holds none.
type unit struct {
	block  sse.Block
	record record.Record
}

var units = sync.Pool{New: func() any { return new(unit) }}

// New returns a Framer that holds at most limit bytes of a unit.
func New(format Format, limit int) Framer {
	f := Framer{format: format, limit: limit}
	switch format {
	case Objects:
		f.splitter = record.NewSplitter("")
	case Frames:
		f.splitter = record.NewSplitter(record.FramesType)
	case Bytes:
		f.limit = math.MaxInt
	default:
	}
	return f
}

// Format returns what New was given.
func (f *Framer) Format() Format { return f.format }

// Pending reports whether Read has work to do without its source.
func (f *Framer) Pending() bool { return f.held.HasReady() || f.unscanned }

// MidUnit reports whether the caller has had only a part of a unit that was kept.
func (f *Framer) MidUnit() bool { return f.held.HasReady() }

// Read puts units in p, which is not empty, and returns their size. That may be zero.
// Its error is src's, the Inspector's or a *failure.Problem, and ends the connection:
// from then on, call Read only while Pending.
func (f *Framer) Read(p []byte, src io.Reader, in Inspector) (int, error) {
	switch {
	case f.held.HasReady():
		return f.held.HandOver(p), nil
	case f.unscanned:
		return f.readHeld(p, in)
	case len(f.held.Bytes()) > len(p)/2:
		// The unfinished unit is too large to be put together in p.
		n, err := src.Read(f.held.Reserve(f.limit))
		f.held.Commit(n)
		f.unscanned = true
		return 0, err
	}
	return f.readInPlace(p, src, in)
}

func (f *Framer) readInPlace(p []byte, src io.Reader, in Inspector) (int, error) {
	have := copy(p, f.held.Bytes())
	f.held.Clear()
	for {
		n, readErr := src.Read(p[have:])
		have += n
		used, out, err := f.filter(p, p[:have], in)
		shows := err == nil && used < have && !in.SeeStart(p[used:have])
		if err == nil && !shows && have-used > f.limit {
			err = failure.TooLarge(f.limit)
		}
		// Staying here while p has room spares a slow unit two copies for each read.
		if used == 0 && have < len(p) && n > 0 && !shows && err == nil && readErr == nil {
			continue
		}
		f.held.Add(p[used:have])
		if err != nil {
			return out, err
		}
		if shows {
			out += f.show(p[out:], in)
		}
		return out, readErr
	}
}

func (f *Framer) readHeld(p []byte, in Inspector) (int, error) {
	f.unscanned = false
	used, out, err := f.filter(p, f.held.Bytes(), in)
	f.held.Skip(used)
	switch rest := f.held.Bytes(); {
	case err != nil || f.unscanned || len(rest) == 0:
	case f.keepsTail:
		err = f.takeTail(in)
	case !in.SeeStart(rest):
		out += f.show(p[out:], in)
	case len(rest) > f.limit:
		err = failure.TooLarge(f.limit)
	}
	return out, err
}

// filter shows the whole units of src to in, and puts those that are kept in dst, which
// may start where src does. It returns the bytes taken from src and those put in dst.
// A unit can fail to fit only when src is the held bytes.
func (f *Framer) filter(dst, src []byte, in Inspector) (used, out int, err error) {
	inPlace := len(src) > 0 && &dst[0] == &src[0]
	keep := func(size int) {
		from := used + f.shown
		used += size
		if !inPlace || out != from {
			copy(dst[out:], src[from:used])
		}
		out += used - from
		f.shown = 0
	}
	var before sse.Scanner
	defer f.forget()
	for used < len(src) {
		// A burst is given only what is sure to fit, and to be within the limit.
		size, err := f.burst(src[used:used+min(len(src)-used, len(dst)-out, f.limit)], in, used > 0)
		if size > 0 {
			keep(size)
			f.begun, f.droppedLast = true, false
		}
		if err != nil || used == len(src) {
			return used, out, err
		}
		if !inPlace {
			before = f.scanner
		}
		if found, err := f.next(src[used+f.deferred:]); !found {
			return used, out, err
		}
		size = f.deferred + len(f.unit.block.Raw)
		f.shown = min(f.shown, size)
		fits := size-f.shown <= len(dst)-out
		if size > f.limit && in.SeeStart(src[used:used+size]) {
			return used, out, failure.TooLarge(f.limit)
		}
		if !fits && out > 0 {
			// The next Read takes it, so that the cursor does not pass an event that is still here.
			f.scanner, f.unscanned = before, true
			return used, out, nil
		}
		verdict, err := f.offer(in)
		f.deferred = 0
		switch {
		case err != nil:
			return used, out, err
		case verdict == Defer:
			f.deferred = size
		case verdict == Drop:
			used, f.shown = used+size, 0
		case fits:
			keep(size)
		default:
			f.held.MarkReady(size - f.shown)
			used, f.shown, f.unscanned = used+f.shown, 0, true
			return used, out, nil
		}
	}
	return used, out, nil
}

// burst starts only where a unit does. A splitter does not say whether it is there, but it is after one.
func (f *Framer) burst(buf []byte, in Inspector, afterUnit bool) (int, error) {
	switch {
	case f.deferred > 0 || f.shown > 0:
	case f.format == Events && f.scanner.CanBurst():
		return in.TakeBurst(&f.scanner, buf)
	case f.splitter != nil && afterUnit:
		if records, ok := in.(RecordInspector); ok {
			return records.TakeRecords(f.splitter, buf, &f.borrow().record)
		}
	}
	return 0, nil
}

// next describes the unit at the start of buf in f.unit, if it is whole.
func (f *Framer) next(buf []byte) (found bool, err error) {
	size, u := len(buf), f.borrow()
	switch f.format {
	case Events:
		return f.scanner.Next(buf, &u.block), nil
	case Bytes:
	case Lines:
		if size = bytes.IndexByte(buf[f.searched:], '\n') + 1; size == 0 {
			f.searched = len(buf)
			return false, nil
		}
		size, f.searched = size+f.searched, 0
		u.record.Data = bytes.TrimSpace(buf[:size])
	default:
		if size, err = f.splitter.Next(buf, &u.record); err != nil {
			return false, &failure.Problem{Sentinel: failure.ErrNotResumable, Cause: err}
		}
	}
	b := &u.block
	b.Raw, b.Type, b.Data, b.Kind = buf[:size], u.record.Type, u.record.Data, sse.Fields
	if b.Data == nil {
		b.Kind = sse.Comment
	}
	return size > 0, nil
}

func (f *Framer) borrow() *unit {
	if f.unit == nil {
		f.unit = units.Get().(*unit)
	}
	return f.unit
}

// forget lets go of the latest unit, which points into a buffer that is not the Framer's to keep.
func (f *Framer) forget() {
	if f.unit != nil {
		*f.unit = unit{}
		units.Put(f.unit)
		f.unit = nil
	}
}

// offer gets the verdict on f.unit.
func (f *Framer) offer(in Inspector) (verdict Verdict, err error) {
	switch b := &f.unit.block; {
	case b.Kind == sse.BOM && f.begun, b.Kind == sse.LineFeed && f.droppedLast:
		verdict = Drop
	case b.Kind == sse.LineFeed && f.deferred > 0:
		verdict = Defer
	case b.Kind == sse.BOM, b.Kind == sse.LineFeed:
	case b.Multiline:
		joined := buffer.Get(len(b.Raw))
		b.Data, b.Multiline = b.AppendData(*joined), false
		verdict, err = in.Take(b)
		buffer.Put(joined)
	default:
		verdict, err = in.Take(b)
	}
	f.droppedLast = verdict == Drop
	f.begun = f.begun || verdict == Keep
	return verdict, err
}

// show hands over what the caller lacks of the unfinished unit, as far as p has room.
func (f *Framer) show(p []byte, in Inspector) int {
	n := copy(p, f.held.Bytes()[f.shown:])
	f.shown += n
	f.unscanned = f.shown < len(f.held.Bytes())
	if !f.unscanned && f.shown > largestShown {
		_ = f.takeTail(in) // it is counted by its start, and its rest will pass for text
		f.Restart()
	}
	return n
}

// Tail describes the unfinished unit, until the Framer next changes. See [sse.Delimited].
func (f *Framer) Tail(delimited bool) (sse.Block, sse.Shape) {
	raw := f.held.Bytes()[f.deferred:]
	if f.format != Events {
		return record.Tail(raw, f.format == Frames, delimited || f.format == Objects)
	}
	tail := f.scanner.Rest(raw)
	return tail, sse.ShapeOf(&tail, delimited)
}

// KeepTail makes the unfinished unit the stream's last, which Read then offers and hands over.
func (f *Framer) KeepTail() { f.keepsTail, f.unscanned = true, true }

func (f *Framer) takeTail(in Inspector) error {
	defer f.forget()
	f.borrow().block, _ = f.Tail(true)
	verdict, err := f.offer(in)
	if err == nil && verdict != Drop {
		f.Release()
	}
	return err
}

// Release lets Read hand over all that is held, unjudged.
func (f *Framer) Release() { f.release(len(f.held.Bytes())) }

// ReleaseDeferred is Release for the deferred units alone.
func (f *Framer) ReleaseDeferred() { f.release(max(f.deferred, f.shown)) }

func (f *Framer) release(size int) {
	f.held.Skip(f.shown)
	f.held.MarkReady(size - f.shown)
	f.deferred, f.shown = 0, 0
}

// Discard forgets the held bytes.
func (f *Framer) Discard() {
	f.held.Clear()
	f.deferred, f.shown, f.searched = 0, 0, 0
	f.unscanned, f.keepsTail = false, false
}

// Restart makes ready for a connection that starts at a unit's start.
func (f *Framer) Restart() {
	lostLF := f.scanner.Restart() && !f.droppedLast && f.deferred == 0
	f.Discard()
	if f.format == Objects {
		f.splitter = record.NewSplitter("")
	}
	if lostLF {
		// Without its LF, a reader that splits at LF alone would join two lines.
		f.held.Add([]byte{'\n'})
		f.held.MarkReady(1)
	}
}

// Reread starts afresh with p, which an earlier connection sent.
func (f *Framer) Reread(p []byte) {
	f.scanner.Restart()
	f.Discard()
	f.held.Add(p)
	f.unscanned = true
}

// Retry returns the stream's latest retry field.
func (f *Framer) Retry() (time.Duration, bool) { return f.scanner.Retry() }
