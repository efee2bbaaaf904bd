// Package pipe writes events into a pipe, and finds out which of them the reader
// has handled. Bytes that have only been written, or read, die with the reader.
//
// It takes a reader that handles what it has read before it reads on. The system
// tells how many bytes are unread. Once that count has fallen, the reader has come
// back for more, so it has handled every event that it had taken before. Nothing
// shows that it has handled the last event written, so that one may come again.
package pipe

import (
	"bytes"
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"github.com/stitch/stitch/transport"
)

// ErrUnsupported is for an output that has a reader, and does not tell how far that has come.
var ErrUnsupported = errors.New("nothing shows what the reader of this output has handled")

// BacklogSize is the size of a batch that is taken to have another behind it, however few its events are.
const BacklogSize = 48 << 10

const (
	// The events that are written at once are as many as the reader takes in stepTime.
	// A slow reader gets them singly, so that a restart repeats only one or two.
	stepTime  = 10 * time.Millisecond
	maxWindow = 2048
	// A batch of this many events is taken to have another behind it.
	backlogEvents = 64
	// The system gives no sign when a pipe is empty, so it is asked at intervals between these.
	firstPause, longestPause = 50 * time.Microsecond, 20 * time.Millisecond
)

// A mark says that a reader which has handled the output up to end has reached cursor.
type mark struct {
	end    int64
	cursor string
}

// A Writer is not safe for concurrent use.
type Writer struct {
	ctx  context.Context
	file *os.File
	save func(cursor string) error

	written, taken int64  // bytes; taken is as last seen
	unhandled      []mark // in order
	next           []byte // the part of the text that is to be written next
	handled        string
	unsaved        bool
	window         int // events to a write
}

// Is reports whether f leads to another program, which may die with bytes in hand.
func Is(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0
}

// New returns a Writer that calls save with the cursors of handled events. It waits for the reader until ctx ends.
func New(ctx context.Context, f *os.File, save func(cursor string) error) (*Writer, error) {
	if info, err := f.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return nil, ErrUnsupported // one read of a socket may take bytes from before and after a look at it
	}
	if _, err := unread(f); err != nil {
		return nil, ErrUnsupported
	}
	return &Writer{ctx: ctx, file: f, save: save, window: 1}, nil
}

// Kept returns the end of the last text, if Write has kept that back.
func (w *Writer) Kept() []byte { return w.next }

// Write writes text, which starts with what is Kept, and in which each of events has its End.
// It holds on to text until the next Write. If the reader is gone it returns EPIPE.
func (w *Writer) Write(text []byte, events []transport.RawMessage) error {
	from := len(w.next)
	w.next = text[:from]
	for rest := events; len(rest) > 1; {
		n := min(w.window, len(rest)-1)
		w.add(rest[n-1].End-from, rest[n-1].Cursor)
		if err := w.writeNext(w.window < maxWindow); err != nil {
			return err
		}
		from, rest = rest[n-1].End, rest[n:]
	}
	if err := w.writeNext(w.window < maxWindow); err != nil {
		return err
	}
	// Only a later read shows that an event is handled. So the last one goes alone, into an
	// empty pipe, and is then the only one in doubt if no more come. In a backlog more are
	// about to, and it waits for them, or for the Settle that its new cursor will bring.
	n := len(events)
	if n == 0 {
		w.next = text[from:]
		return w.Flush()
	}
	w.add(len(text)-from, events[n-1].Cursor)
	inBacklog := n >= backlogEvents || n > 1 && len(text) >= BacklogSize
	if inBacklog && !bytes.Equal(events[n-1].Cursor, events[n-2].Cursor) {
		return nil
	}
	return w.Flush()
}

// add extends the next write by whole events of this size.
func (w *Writer) add(size int, cursor []byte) {
	w.next = w.next[:len(w.next)+size]
	end := w.written + int64(len(w.next))
	if !bytes.HasSuffix(w.next, []byte("\n")) {
		end += int64(len("\r\n")) // a whole JSON object is an event, but a reader of lines waits for the line's end
	}
	w.unhandled = append(w.unhandled, mark{end, string(cursor)})
}

// Flush writes what Write has kept back, once the pipe is empty.
func (w *Writer) Flush() error { return w.writeNext(true) }

// writeNext makes one write, and fits the window to the reader's pace.
func (w *Writer) writeNext(whenEmpty bool) error {
	if len(w.next) == 0 {
		return nil
	}
	began := time.Now()
	if whenEmpty {
		if err := w.drain(); err != nil {
			return err
		}
	}
	n, err := w.file.Write(w.next)
	w.written, w.next = w.written+int64(n), w.next[len(w.next):]
	if time.Since(began) < stepTime {
		w.window = min(2*w.window, maxWindow)
	} else {
		w.window = max(w.window/2, 1)
	}
	return err
}

// Settle is told the cursor of all that has been written. It waits until the reader has taken that, and saves what is handled.
func (w *Writer) Settle(cursor string) error {
	err := w.Flush()
	if err == nil {
		w.unhandled = append(w.unhandled, mark{w.written, cursor})
		err = w.drain()
	}
	if w.written == 0 {
		w.passTo(0)
	}
	if saveErr := w.saveHandled(); saveErr != nil {
		return saveErr
	}
	return err
}

// drain waits until the pipe is empty. If that takes a while, it saves what is handled meanwhile.
func (w *Writer) drain() error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		left, err := unread(w.file)
		if err != nil {
			return err
		}
		// Another writer's bytes, as with 2>&1, can only make this too small.
		if taken := w.written - left; taken > w.taken {
			w.passTo(w.taken)
			w.taken = taken
		}
		if left == 0 {
			return nil
		}
		if pause >= stepTime/4 {
			if err := w.saveHandled(); err != nil {
				return err
			}
		}
		if w.ctx.Err() != nil {
			return context.Cause(w.ctx)
		}
		if readerLeft(w.file, pause) {
			return syscall.EPIPE
		}
	}
}

// passTo takes the events that end by this offset to be handled.
func (w *Writer) passTo(offset int64) {
	n := 0
	for n < len(w.unhandled) && w.unhandled[n].end <= offset {
		n++
	}
	if n > 0 {
		cursor := w.unhandled[n-1].cursor
		w.unsaved = w.unsaved || cursor != w.handled
		w.handled = cursor
		w.unhandled = w.unhandled[:copy(w.unhandled, w.unhandled[n:])]
	}
}

func (w *Writer) saveHandled() error {
	if !w.unsaved {
		return nil
	}
	w.unsaved = false
	return w.save(w.handled)
}
