package relay

import (
	"errors"
	"net/http"
	"time"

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

// An eventWriter writes a stream to one client. After its first error it writes no more.
type eventWriter struct {
	w       http.ResponseWriter
	control *http.ResponseController
	bare    bool

	at          wire.Place // of the last event written
	idLine      []byte     // a buffer
	deadlineSet time.Time
	err         error
}

func newEventWriter(w http.ResponseWriter, at wire.Place, bare bool) *eventWriter {
	return &eventWriter{w: w, control: http.NewResponseController(w), at: at, bare: bare}
}

// writeEvent puts the id last. Some clients take an id as soon as they have its
// line, and would skip an event that was cut after it.
func (e *eventWriter) writeEvent(event []byte) {
	e.at.After++
	if e.at.After == 1 && !e.bare {
		e.write(retryLine)
	}
	e.write(event)
	if e.bare {
		e.write(blankLine)
	} else {
		e.writeID()
	}
}

// writeID ends a block with the current id. A bare stream gets nothing.
func (e *eventWriter) writeID() {
	if e.bare {
		return
	}
	e.idLine = append(e.idLine[:0], "id: "...)
	e.idLine = e.at.Append(e.idLine)
	e.idLine = append(e.idLine, "\n\n"...)
	e.write(e.idLine)
}

func (e *eventWriter) writeHeartbeat() {
	if !e.bare {
		e.write(heartbeat)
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
