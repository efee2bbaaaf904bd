package relay

import (
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// A client is cut off if it does not take writeChunk within writeTimeout.
const (
	writeTimeout = 30 * time.Second
	writeChunk   = 64 << 10
)

var (
	// retryLine asks clients to come back soon, since the work is going on without them.
	retryLine = []byte("retry: 250\n")
	// heartbeat has no blank line, which some SDKs would take for an event.
	heartbeat = []byte(":\n")
	blankLine = []byte("\n")
)

// A format says how a stream is sent.
type format struct {
	bare   bool
	byByte bool
	length int64 // of a whole answer by byte; negative if it is not known
}

func formatOf(info store.Info) format {
	f := format{bare: info.Bare, byByte: info.ByByte, length: -1}
	if declared, ok := wire.ParseCount(info.Header.Get(wire.LengthHeader)); ok {
		f.length = declared
	} else if info.State == store.Complete {
		f.length = info.Count
	}
	return f
}

// hasOwnLines reports whether the relay adds ids, heartbeats and an end line.
func (f format) hasOwnLines() bool { return !f.bare && !f.byByte }

// An eventWriter writes a stream to one client. After its first error it writes no more.
type eventWriter struct {
	w       http.ResponseWriter
	control *http.ResponseController
	format  format

	at          wire.Place // of the last event written
	idLine      []byte     // the last one written
	deadlineSet time.Time
	err         error
}

func newEventWriter(w http.ResponseWriter, at wire.Place, f format) *eventWriter {
	return &eventWriter{w: w, control: http.NewResponseController(w), at: at, format: f}
}

// writeEvent puts the id last. Some clients take an id as soon as they have its
// line, and would skip an event that was cut after it.
//
// Others give an id to the next data line, and know a repeat by it. For them every
// event follows the id of the one before, so a response's first needs that line too.
// So does an event that opens with text, which a client would hand over by itself.
func (e *eventWriter) writeEvent(event []byte) {
	if e.format.byByte {
		e.at.After += int64(len(event))
		e.write(event)
		return
	}
	if e.format.bare {
		e.at.After++
		e.write(event)
		e.write(blankLine)
		return
	}
	if !e.hasSentID() || opensWithText(event) {
		e.writeID("\n")
	}
	e.at.After++
	if e.at.After == 1 {
		e.write(retryLine)
	}
	e.write(event)
	e.writeID("\n\n")
}

// announce writes a block that holds only the current id.
func (e *eventWriter) announce() {
	if e.format.hasOwnLines() {
		e.writeID("\n\n")
	}
}

func (e *eventWriter) hasSentID() bool { return e.idLine != nil }

func (e *eventWriter) writeID(end string) {
	e.idLine = append(e.idLine[:0], "id: "...)
	e.idLine = e.at.Append(e.idLine)
	e.idLine = append(e.idLine, end...)
	e.write(e.idLine)
}

func (e *eventWriter) writeHeartbeat() {
	if e.format.hasOwnLines() {
		e.write(heartbeat)
	}
}

// writeEnd has no blank line either.
func (e *eventWriter) writeEnd() {
	if e.format.hasOwnLines() {
		e.write(append(e.at.Append([]byte(wire.EndLine)), '\n'))
	}
}

func (e *eventWriter) write(p []byte) {
	for len(p) > 0 && e.err == nil {
		e.renewDeadline()
		var n int
		n, e.err = e.w.Write(p[:min(len(p), writeChunk)])
		p = p[n:]
	}
}

func (e *eventWriter) flush() {
	if e.err != nil {
		return
	}
	e.renewDeadline()
	// Behind a writer that cannot flush the events arrive late, but whole.
	if err := e.control.Flush(); !errors.Is(err, http.ErrNotSupported) {
		e.err = err
	}
}

// renewDeadline moves the deadline once a second at most, since that costs more than a small write.
func (e *eventWriter) renewDeadline() {
	if time.Since(e.deadlineSet) > time.Second {
		e.deadlineSet = time.Now()
		_ = e.control.SetWriteDeadline(e.deadlineSet.Add(writeTimeout)) // not every writer has deadlines
	}
}
