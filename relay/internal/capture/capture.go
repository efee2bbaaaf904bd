// Package capture turns what a handler writes into a stream's stored events or
// bytes, and says whether the handler finished it.
package capture

import (
	"errors"
	"io"

	"github.com/stitch/stitch/internal/decode"
)

// ErrTooLarge means that a stream has passed [Config.Limit].
var ErrTooLarge = errors.New("the stream is larger than the relay's limit")

// A Recorder takes one response's body. After an error, the run must end.
// It is not safe for concurrent use.
type Recorder interface {
	Write(p []byte) error
	// End is called when the handler has returned. It returns nil if the stream is whole.
	End() error
	// Abort is called in place of End when the handler has panicked.
	Abort()
	// EndWith gives an event stream its last events in the handler's place, unless it has had them.
	EndWith(data []string)
	// Protocol names the API by whose rules the stream is judged, or returns "".
	Protocol() string
	// Close is the last call.
	Close()
}

// A Sink stores what a Recorder has made.
type Sink interface {
	// Append keeps the batch's events, but not the list of them.
	Append(Batch) error
	// SetTrailer gives the text that follows the latest event, should no other come.
	SetTrailer(text []byte)
}

// A Batch is what one write has added to a stream.
type Batch struct {
	Events [][]byte
	Size   int64
	// Opaque is set for pieces of a body, which are no events to their readers.
	Opaque bool
	// Last is set once the stream is whole, whatever the handler does next.
	Last bool
	// Failure names the API's own error, if the stream so far ends in one.
	Failure string
}

// Config is what every Recorder needs.
type Config struct {
	Sink Sink
	// Limit bounds the stream's size in bytes.
	Limit int64
	// Unfinished accounts for what is held until it is whole.
	Unfinished *Unfinished
}

var errShort = errors.New("the handler wrote less than its Content-Length")

// Expecting returns r for a body that is cut unless it has length bytes. A negative length is none.
func Expecting(length int64, r Recorder) Recorder {
	if length < 0 {
		return r
	}
	return &expecting{Recorder: r, missing: length}
}

type expecting struct {
	Recorder
	missing int64
}

func (e *expecting) Write(p []byte) error {
	e.missing -= int64(len(p))
	return e.Recorder.Write(p)
}

func (e *expecting) End() error {
	if e.missing > 0 {
		e.Abort()
		return errShort
	}
	return e.Recorder.End()
}

// Decoding returns a Recorder that undoes a body's codings, which must be known, and gives the result to r.
func Decoding(codings decode.Codings, r Recorder) Recorder {
	if codings.None() {
		return r
	}
	return &decoding{Recorder: r, decoder: codings.NewWriter(writerFunc(r.Write))}
}

type decoding struct {
	Recorder
	decoder io.WriteCloser
}

func (d *decoding) Write(p []byte) error {
	_, err := d.decoder.Write(p)
	return err
}

func (d *decoding) End() error {
	if err := d.decoder.Close(); err != nil {
		return err
	}
	return d.Recorder.End()
}

func (d *decoding) Close() {
	_ = d.decoder.Close() // End has reported it, if it matters
	d.Recorder.Close()
}

type writerFunc func([]byte) error

func (f writerFunc) Write(p []byte) (int, error) { return len(p), f(p) }
