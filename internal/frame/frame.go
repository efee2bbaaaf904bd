// Package frame turns a body's bytes into whole units in the caller's buffer: events,
// lines or AWS's frames. It holds half a unit back, and leaves out those that its
// Inspector refuses. Every unit is described as an sse.Block.
package frame

import (
	"cmp"
	"io"
	"math"
	"sync"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/failure"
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
	// SeeStart is given the start of a unit, and reports whether the caller must wait
	// until that is whole. Only such a unit is bound by the limit.
	SeeStart([]byte) (hold bool)
}

// A Skipper is an Inspector with a faster way through many events.
type Skipper interface {
	// Skip keeps the first n of these events of buf, in place of a Take for each. An error is for the next.
	Skip(buf []byte, events []sse.SimpleEvent) (n int, err error)
}

// Each is an Inspector that is given every unit, and keeps it.
type Each func(*sse.Block) error

// Take implements Inspector.
func (e Each) Take(b *sse.Block) (Verdict, error) { return Keep, e(b) }

// SeeStart implements Inspector.
func (Each) SeeStart([]byte) (hold bool) { return true }

// largestShown bounds the copy that is kept of a unit whose bytes have been handed over.
const largestShown = 4 << 20

// A Framer follows one stream, through any number of connections.
type Framer struct {
	limit   int
	scanner sse.Scanner
	lines   lineScanner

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

// A desk is where units are described. Streams share them, so that an idle one holds none.
type desk struct {
	unit    sse.Block
	burst   []sse.SimpleEvent // found, and yet to be shown
	burstAt int               // the place that their offsets count from
	room    [128]sse.SimpleEvent
}

var desks = sync.Pool{New: func() any { return new(desk) }}

// New returns a Framer that holds at most limit bytes of a unit. Zero means no limit.
func New(format Format, limit int) Framer {
	if limit == 0 || format == Bytes {
		limit = math.MaxInt
	}
	return Framer{format: format, limit: limit}
}

// Format returns what New was given.
func (f *Framer) Format() Format { return f.format }

// Pending reports whether Read has work to do without its source.
func (f *Framer) Pending() bool { return f.held.HasReady() || f.unscanned }

// MidUnit reports whether the caller has had only a part of a unit that was kept.
func (f *Framer) MidUnit() bool { return f.held.HasReady() }

// Held returns the unfinished unit, when nothing is Pending.
func (f *Framer) Held() []byte { return f.held.Bytes() }

// Scan takes the place of Read for a caller that only looks at a stream, in a buffer of its own.
// It returns the size of the whole units of buf, which the Inspector must all keep. The next
// buf must start with the rest. After an error the Framer is spent.
func (f *Framer) Scan(buf []byte, in Inspector) (int, error) {
	used, _, err := f.filter(buf, buf, in)
	if err == nil && len(buf)-used > f.limit {
		err = failure.TooLarge(f.limit)
	}
	return used, err
}

// Feed is Scan for a caller that is handed a stream piece by piece: the Framer holds the rest.
func (f *Framer) Feed(p []byte, each Each) error {
	if len(f.Held()) == 0 {
		used, err := f.Scan(p, each)
		f.held.Add(p[used:])
		return err
	}
	f.held.Add(p)
	used, err := f.Scan(f.Held(), each)
	f.held.Skip(used)
	return err
}

// Read puts units in p, which is not empty, and returns their size. That may be zero.
// Its error is src's, the Inspector's or a *failure.Problem, and ends the connection:
// from then on, call Read only while Pending.
func (f *Framer) Read(p []byte, src io.Reader, in Inspector) (int, error) {
	switch {
	case f.held.HasReady():
		return f.held.HandOver(p), nil
	case f.unscanned:
		return f.readHeld(p, in)
	case len(f.Held()) > len(p)/2:
		// The unfinished unit is too large to be put together in p.
		n, readErr := src.Read(f.held.Reserve(f.limit))
		f.held.Commit(n)
		out, err := f.readHeld(p, in)
		return out, cmp.Or(err, readErr)
	}
	return f.readInPlace(p, src, in)
}

func (f *Framer) readInPlace(p []byte, src io.Reader, in Inspector) (int, error) {
	have := copy(p, f.Held())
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
	used, out, err := f.filter(p, f.Held(), in)
	f.held.Skip(used)
	switch rest := f.Held(); {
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
	if f.scanner.IsInLine(src[f.deferred:]) {
		return 0, 0, nil
	}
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
	d := desks.Get().(*desk)
	defer func() {
		d.unit, d.burst = sse.Block{}, nil
		desks.Put(d)
	}()
	var before sse.Scanner
	for used < len(src) {
		if len(d.burst) == 0 && f.format == Events && f.deferred+f.shown == 0 {
			// A burst is given only what is sure to fit, and to be within the limit.
			skipped, err := f.startBurst(d, src[:used+min(len(src)-used, len(dst)-out, f.limit)], used, in)
			if keep(skipped); err != nil {
				return used, out, err
			}
		}
		if len(d.burst) > 0 {
			d.burst[0].Describe(src[d.burstAt:], used+f.deferred-d.burstAt, &d.unit)
			d.burst = d.burst[1:]
		} else {
			if !inPlace {
				before = f.scanner
			}
			if found, err := f.next(src[used+f.deferred:], &d.unit); !found {
				return used, out, err
			}
		}
		size := f.deferred + len(d.unit.Raw)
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
		var verdict Verdict
		if b := &d.unit; b.Kind == sse.Fields && !b.Multiline {
			verdict, err = in.Take(b)
		} else {
			verdict, err = f.offer(b, in)
		}
		f.deferred, f.droppedLast, f.begun = 0, verdict == Drop, f.begun || verdict == Keep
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

// startBurst finds the simple events at buf[at:], and returns the size of those that in has skipped.
// The last is always left to be shown, since a stream's latest event says the most.
func (f *Framer) startBurst(d *desk, buf []byte, at int, in Inspector) (skipped int, err error) {
	d.burst, d.burstAt = f.scanner.Burst(buf[at:], d.room[:]), at
	if skipper, ok := in.(Skipper); ok && len(d.burst) > 1 {
		var n int
		if n, err = skipper.Skip(buf[at:], d.burst[:len(d.burst)-1]); n > 0 {
			skipped, d.burst = d.burst[n-1].End, d.burst[n:]
		}
	}
	return skipped, err
}

// next describes the unit at the start of buf in b, if it is whole.
func (f *Framer) next(buf []byte, b *sse.Block) (found bool, err error) {
	switch f.format {
	case Events:
		return f.scanner.Next(buf, b), nil
	case Frames:
		return nextFrame(buf, b)
	case Bytes:
		b.Raw, b.Kind = buf, sse.Comment
	default:
		describeLine(buf[:f.lines.next(buf, f.format == Objects)], b)
	}
	return len(b.Raw) > 0, nil
}

// offer gets the verdict on a unit of any kind.
func (f *Framer) offer(b *sse.Block, in Inspector) (Verdict, error) {
	switch {
	case b.Kind == sse.BOM && f.begun, b.Kind == sse.LineFeed && f.droppedLast:
		return Drop, nil
	case b.Kind == sse.LineFeed && f.deferred > 0:
		return Defer, nil
	case b.Kind == sse.BOM, b.Kind == sse.LineFeed:
		return Keep, nil
	case b.Multiline:
		joined := buffer.Get(len(b.Raw))
		defer buffer.Put(joined)
		b.Data = b.AppendData(*joined)
	}
	return in.Take(b)
}

// show hands over what the caller lacks of the unfinished unit, as far as p has room.
func (f *Framer) show(p []byte, in Inspector) int {
	n := copy(p, f.Held()[f.shown:])
	f.shown += n
	f.unscanned = f.shown < len(f.Held())
	if !f.unscanned && f.shown > largestShown {
		_ = f.takeTail(in) // it is counted by its start, and its rest will pass for text
		f.Restart()
	}
	return n
}

// Tail describes the unfinished unit, until the Framer next changes. See [sse.Delimited].
func (f *Framer) Tail(delimited bool) (tail sse.Block, _ sse.Shape) {
	switch raw := f.Held()[f.deferred:]; {
	case f.format == Events:
		if tail = f.scanner.Rest(raw); tail.Multiline {
			tail.Data = tail.AppendData(nil)
		}
	case f.format == Frames && len(raw) > 0:
		return sse.Block{Raw: raw}, sse.HalfTail
	default:
		if describeLine(raw, &tail); tail.IsEvent() {
			return tail, sse.ShapeOf(&sse.Block{Raw: tail.Data, Data: tail.Data}, delimited || f.format == Objects)
		}
	}
	return tail, sse.ShapeOf(&tail, delimited)
}

// KeepTail makes the unfinished unit the stream's last, which Read then offers and hands over.
func (f *Framer) KeepTail() { f.keepsTail, f.unscanned = true, true }

func (f *Framer) takeTail(in Inspector) error {
	tail, _ := f.Tail(true)
	verdict, err := in.Take(&tail)
	if err == nil && verdict != Drop {
		f.Release()
	}
	return err
}

// Release lets Read hand over all that is held, unjudged.
func (f *Framer) Release() { f.release(len(f.Held())) }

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
	f.deferred, f.shown, f.lines = 0, 0, lineScanner{}
	f.unscanned, f.keepsTail = false, false
}

// Restart makes ready for a connection that starts at a unit's start.
func (f *Framer) Restart() {
	lostLF := f.scanner.Restart() && !f.droppedLast && f.deferred == 0
	f.Discard()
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
