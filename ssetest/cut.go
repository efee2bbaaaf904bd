package ssetest

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// A Cut is a way to break a response. The zero value leaves it whole.
type Cut int

const (
	// Destroy closes the socket, with no goodbye from HTTP or TLS.
	Destroy Cut = iota + 1
	// Reset sends a TCP reset, or over HTTP/2 resets that stream alone.
	Reset
	// End finishes the response properly, as a proxy that gives up may do.
	End
	// Stall sends no more, and stays open until the client leaves.
	Stall
)

var errCut = errors.New("ssetest: the response was cut")

// cutWriter carries out a Fault's Cut, whatever handler writes to it.
type cutWriter struct {
	http.ResponseWriter
	request *http.Request
	fault   Fault
	cancel  context.CancelFunc // tells the handler
	count   func(sent int)
	sent    int
	cut     bool
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if w.cut {
		return 0, errCut
	}
	whole := len(p)
	if w.fault.Cut != 0 {
		p = p[:min(len(p), max(w.fault.At-w.sent, 0))]
	}
	w.sent += len(p)
	w.count(w.sent)
	n, err := w.ResponseWriter.Write(p)
	if err == nil && w.due() {
		err = w.FlushError()
	}
	if err == nil && n < whole {
		err = errCut
	}
	return n, err
}

func (w *cutWriter) due() bool { return w.fault.Cut != 0 && w.sent >= w.fault.At }

func (w *cutWriter) Flush() { _ = w.FlushError() }

func (w *cutWriter) FlushError() error {
	if w.cut {
		return errCut
	}
	control := http.NewResponseController(w.ResponseWriter)
	if err := control.Flush(); err != nil || !w.due() {
		return err
	}

	w.cut = true
	sock, _ := w.request.Context().Value(socketKey{}).(*socket)
	switch cut := w.fault.Cut; {
	case cut == Stall:
		return nil
	case cut == End:
	case w.request.ProtoMajor == 2:
		// A flushed frame may still be on its way to the socket. A stream reset, which
		// a past deadline sets off, queues behind it and so marks the place to cut.
		if cut == Destroy {
			sock.doomed.Store(true)
		}
		_ = control.SetWriteDeadline(time.Unix(1, 0))
	default:
		sock.destroy(cut == Reset)
	}
	w.cancel()
	return nil
}

// SetWriteDeadline passes on a handler's deadline, so that http.ResponseController finds it.
func (w *cutWriter) SetWriteDeadline(t time.Time) error {
	if w.cut {
		return nil
	}
	return http.NewResponseController(w.ResponseWriter).SetWriteDeadline(t)
}

// finish runs, deferred, when the handler is done.
func (w *cutWriter) finish() {
	// A handler that notices the cut may abort; the cut has decided how the response ends.
	if w.cut {
		if p := recover(); p != nil && p != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			panic(p)
		}
	} else if w.due() {
		w.Flush()
	}
	if w.cut && w.fault.Cut != End {
		if w.fault.Cut == Stall {
			<-w.request.Context().Done()
		}
		panic(http.ErrAbortHandler)
	}
}
