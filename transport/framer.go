package transport

import (
	"errors"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// The ways in which a block stops a connection.
var (
	errConflict = errors.New("the server did not go on from the cursor")
	errOversize = errors.New("a block is over the limit")
)

// A framer turns a connection's bytes into whole blocks in the caller's buffer.
// It holds back the unfinished block, and leaves out those that progress rejects.
type framer struct {
	limit   int // Policy.MaxEventSize
	scanner sse.Scanner
	held    buffer.Queue

	unscanned   bool // held may have whole blocks behind its ready bytes
	begun       bool // some block has been let through
	droppedLast bool // the latest block was left out
}

// hasReady reports whether accepted bytes are waiting for the caller.
func (f *framer) hasReady() bool { return f.held.HasReady() }

// hasBlocks reports whether there is work to do without the connection.
func (f *framer) hasBlocks() bool { return f.held.HasReady() || f.unscanned }

// handOver moves ready bytes to p.
func (f *framer) handOver(p []byte) int { return f.held.HandOver(p) }

// read puts whole blocks in p, which is not empty, and returns their size. That may be
// zero. Call it only when hasReady is false. Its error is errConflict or errOversize.
func (f *framer) read(p []byte, conn *connection, prog *progress) (int, error) {
	switch {
	case f.unscanned:
		return f.readHeld(p, prog)
	case len(f.held.Bytes()) > len(p)/2:
		// The unfinished block is too large to be put together in p.
		f.held.Commit(conn.read(f.held.Reserve(f.limit)))
		f.unscanned = true
		return 0, nil
	}
	return f.readInPlace(p, conn, prog)
}

func (f *framer) readInPlace(p []byte, conn *connection, prog *progress) (int, error) {
	have := copy(p, f.held.Bytes())
	f.held.Clear()
	for {
		n := conn.read(p[have:])
		have += n
		used, out, err := f.filter(p, p[:have], prog)
		if err != nil {
			return out, err
		}
		// Staying here while p has room spares a slow event two copies for each read.
		if used > 0 || have == len(p) || n == 0 || conn.ended() {
			f.held.Add(p[used:have])
			return out, nil
		}
	}
}

func (f *framer) readHeld(p []byte, prog *progress) (int, error) {
	f.unscanned = false
	used, out, err := f.filter(p, f.held.Bytes(), prog)
	f.held.Skip(used)
	return out, err
}

// filter offers the whole blocks of src to prog, and puts those that it accepts in
// dst, which may start where src does. It returns the bytes taken from src and
// those put in dst. A block can fail to fit only when src is the held bytes.
func (f *framer) filter(dst, src []byte, prog *progress) (used, out int, err error) {
	inPlace := len(src) > 0 && &dst[0] == &src[0]
	keep := func(size int) {
		if !inPlace || out != used {
			copy(dst[out:], src[used:used+size])
		}
		used += size
		out += size
	}
	var block sse.Block
	for {
		// A burst is given only what is sure to fit, and to be within the limit.
		keep(f.burst(src[used:used+min(len(src)-used, len(dst)-out, f.limit)], prog))
		if prog.falseEnd {
			return used, out, errConflict
		}
		before := f.scanner
		if !f.scanner.Next(src[used:], &block) {
			break
		}
		size := len(block.Raw)
		fits := out+size <= len(dst)
		if size > f.limit {
			return used, out, errOversize
		}
		if !fits && out > 0 {
			// The next Read takes it, so that the cursor does not pass an event that is still here.
			f.scanner = before
			f.unscanned = true
			return used, out, nil
		}
		switch verdict := f.offer(&block, prog); {
		case verdict == replay.Conflict:
			return used, out, errConflict
		case verdict == replay.Duplicate:
			used += size
		case fits:
			keep(size)
		default:
			f.held.MarkReady(size)
			f.unscanned = true
			return used, out, nil
		}
	}
	if len(src)-used > f.limit {
		err = errOversize
	}
	return used, out, err
}

// burst is a faster way through the simple events at the start of buf, and returns
// their size. It cannot leave one out, so it stands aside while one could be a duplicate.
func (f *framer) burst(buf []byte, prog *progress) (size int) {
	// Asking CanBurst first saves clearing the array for each small read.
	if prog.mayRepeat() || !f.scanner.CanBurst() {
		return 0
	}
	var room [sse.BurstEvents]sse.SimpleEvent
	for {
		rest := buf[size:]
		events := f.scanner.Burst(rest, room[:])
		if len(events) == 0 {
			return size
		}
		size += prog.acceptBurst(rest, events)
		f.note(replay.New)
		if prog.falseEnd {
			return size
		}
	}
}

func (f *framer) offer(b *sse.Block, prog *progress) replay.Verdict {
	verdict := replay.New
	switch {
	case b.Kind == sse.BOM && f.begun, b.Kind == sse.LineFeed && f.droppedLast:
		verdict = replay.Duplicate
	case b.Kind != sse.BOM && b.Kind != sse.LineFeed:
		verdict = prog.accept(b)
	}
	f.note(verdict)
	return verdict
}

func (f *framer) note(verdict replay.Verdict) {
	f.droppedLast = verdict != replay.New
	f.begun = f.begun || !f.droppedLast
}

// tail describes the unfinished block. It is valid until the framer next changes.
func (f *framer) tail() sse.Block { return f.scanner.Rest(f.held.Bytes()) }

// acceptTail lets the unfinished block through as the stream's last. Its error is errConflict.
func (f *framer) acceptTail(prog *progress) error {
	tail := f.tail()
	if len(tail.Raw) == 0 {
		return nil
	}
	switch f.offer(&tail, prog) {
	case replay.New:
		f.held.MarkReady(len(tail.Raw))
	case replay.Conflict:
		return errConflict
	case replay.Duplicate:
	}
	return nil
}

// reread starts afresh, with bytes that an earlier connection sent.
func (f *framer) reread(p []byte) {
	f.discard()
	f.scanner.Restart()
	f.load(p)
}

// restoreTail makes an earlier connection's tail the unfinished block.
func (f *framer) restoreTail(tail []byte) {
	f.reread(tail)
	f.unscanned = f.scanner.Next(f.held.Bytes(), new(sse.Block))
}

// release makes the unfinished block ready as it is, and returns it. From here on the
// stream passes by the framer.
func (f *framer) release() []byte {
	f.scanner.Restart()
	f.held.MarkReady(len(f.held.Bytes()))
	return f.held.Bytes()
}

// load takes bytes that follow a whole block, and did not come from a read of its own.
func (f *framer) load(p []byte) {
	f.held.Add(p)
	f.unscanned = true
	f.note(replay.New)
}

// discard forgets the held bytes.
func (f *framer) discard() {
	f.held.Clear()
	f.unscanned = false
}

// restart makes ready for a new connection, after discard.
func (f *framer) restart() {
	if lostLF := f.scanner.Restart(); lostLF && !f.droppedLast {
		// Without its LF, a reader that splits at LF alone would join two lines.
		f.held.Add([]byte{'\n'})
		f.held.MarkReady(1)
	}
}

// retry returns the stream's latest retry field.
func (f *framer) retry() (time.Duration, bool) { return f.scanner.Retry() }
