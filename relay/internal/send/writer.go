package send

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay/internal/event"
)

// A client is cut off if it does not take writeChunk within writeTimeout.
const (
	writeTimeout = 30 * time.Second
	writeChunk   = 64 << 10
)

// Neither a heartbeat nor the end line has a blank line, which some SDKs would take for an event.
const (
	heartbeat = ":\n"
	// retryLine asks clients to come back soon, since the work is going on without them.
	retryLine = "retry: 250\n"
	// lineRoom holds the relay's own lines around one event.
	lineRoom = 256
)

// A writer writes a stream to one client. After its first error it writes no more.
type writer struct {
	w       http.ResponseWriter
	control *http.ResponseController
	format  Format

	at        wire.Place // of the last event written
	sentID    bool
	owesPlace bool    // the body is to open with a block that holds only its place
	pending   *[]byte // gathered for one write; nil while the stream is idle
	err       error

	// deadlineIsOld is set at each pulse, so that a small write need not read the clock.
	deadlineIsOld atomic.Bool
}

func newWriter(w http.ResponseWriter, at wire.Place, f Format) *writer {
	out := &writer{w: w, control: http.NewResponseController(w), at: at, format: f}
	out.deadlineIsOld.Store(true)
	return out
}

// sentLength reports whether an answer by byte has reached the length that it declared.
func (e *writer) sentLength() bool { return e.format.ByByte && e.at.After == e.format.Length }

func (e *writer) writeEvent(stored []byte) {
	if e.format.ByByte {
		e.at.After += int64(len(stored))
		e.add(stored)
		return
	}
	if piece, ok := event.Raw(stored); ok {
		e.format.Bare = true // from here on, nothing of the relay's
		e.at.After++
		e.add(piece)
		return
	}
	e.openEvent(event.OpensWithText(stored))
	e.add(stored)
	e.closeEvent()
}

// writeLargeEvent is writeEvent for one that the store hands over in pieces.
func (e *writer) writeLargeEvent(ctx context.Context, copyTo func(context.Context, io.Writer) error) error {
	e.openEvent(true) // a second id does no harm
	if err := copyTo(ctx, e); err != nil {
		return err
	}
	e.closeEvent()
	return nil
}

// openEvent is for clients that give an id to the next data line, and know a repeat by it. For
// them every event follows the id of the one before, so a response's first needs that line too.
// So does an event that opens with text, which a client would hand over by itself.
func (e *writer) openEvent(withText bool) {
	if e.format.Bare {
		return
	}
	e.announce()
	if !e.sentID || withText {
		e.writeID("\n")
	}
	if e.at.After == 0 {
		e.addLine(retryLine)
	}
}

// closeEvent puts the id last. Some clients take an id as soon as they have its
// line, and would skip an event that was cut after it.
func (e *writer) closeEvent() {
	e.at.After++
	if e.format.Bare {
		e.addLine("\n")
	} else {
		e.writeID("\n\n")
	}
}

// announce writes the block that holds only the current place, if that is owed.
func (e *writer) announce() {
	if e.owesPlace && e.format.hasOwnLines() {
		e.owesPlace = false
		e.writeID("\n\n")
	}
}

func (e *writer) writeID(end string) {
	e.sentID = true
	e.writePlace("id: ", end)
}

func (e *writer) writeHeartbeat() {
	if e.format.hasOwnLines() {
		e.announce()
		e.addLine(heartbeat)
	}
}

func (e *writer) writeEnd() {
	if e.format.hasOwnLines() {
		e.announce()
		e.writePlace(wire.EndLine, "\n")
	}
}

func (e *writer) writePlace(before, after string) {
	buf := e.room(lineRoom)
	*buf = append(e.at.Append(append(*buf, before...)), after...)
}

func (e *writer) addLine(line string) {
	buf := e.room(len(line))
	*buf = append(*buf, line...)
}

func (e *writer) add(p []byte) {
	if len(p) > writeChunk/2 {
		e.drain()
		e.write(p)
		return
	}
	buf := e.room(len(p))
	*buf = append(*buf, p...)
}

// Write is add, for the store.
func (e *writer) Write(p []byte) (int, error) {
	e.add(p)
	return len(p), e.err
}

// room returns the pending bytes, with room for size more.
func (e *writer) room(size int) *[]byte {
	if e.pending == nil {
		e.pending = buffer.Get(writeChunk)
	} else if len(*e.pending)+size > writeChunk {
		e.drain()
	}
	return e.pending
}

func (e *writer) drain() {
	if e.pending != nil {
		e.write(*e.pending)
		*e.pending = (*e.pending)[:0]
	}
}

func (e *writer) release() {
	buffer.Put(e.pending)
	e.pending = nil
}

func (e *writer) write(p []byte) {
	for len(p) > 0 && e.err == nil {
		e.renewDeadline(len(p) > writeChunk/2)
		var n int
		n, e.err = e.w.Write(p[:min(len(p), writeChunk)])
		p = p[n:]
	}
}

// finish leaves the flush to net/http, which sends the last bytes and the body's end in one write.
func (e *writer) finish() error {
	e.drain()
	e.renewDeadline(false)
	return e.err
}

func (e *writer) flush() {
	defer e.release()
	if e.finish() != nil {
		return
	}
	// Behind a writer that cannot flush the events arrive late, but whole.
	if err := e.control.Flush(); err != nil && !errors.Is(err, http.ErrNotSupported) {
		e.err = err
	}
}

func (e *writer) renewDeadline(always bool) {
	if always || e.deadlineIsOld.Load() {
		e.deadlineIsOld.Store(false)
		_ = e.control.SetWriteDeadline(time.Now().Add(writeTimeout)) // not every writer has deadlines
	}
}
