package decode

import (
	"io"
	"iter"
)

// NewWriter decodes what is written to it, into w. Write returns once all that can be
// decoded has been written. Close must be called; it reports a body that was cut short.
func (c Codings) NewWriter(w io.Writer) io.WriteCloser {
	d := new(writer)
	// Decoders pull their input, so they run as a coroutine that pauses when it wants more.
	d.resume, d.stop = iter.Pull(func(pause func(struct{}) bool) {
		d.pause = pause
		_, d.err = io.Copy(w, c.NewReader(readFunc(d.take)))
	})
	return d
}

type writer struct {
	resume func() (struct{}, bool)
	stop   func()
	pause  func(struct{}) bool
	input  []byte
	err    error
}

func (d *writer) Write(p []byte) (int, error) {
	d.input = p
	if _, wantsMore := d.resume(); wantsMore {
		return len(p), nil
	}
	if d.err == nil {
		return 0, io.ErrClosedPipe
	}
	return len(p) - len(d.input), d.err
}

func (d *writer) Close() error {
	d.stop()
	return d.err
}

// take is the decoders' Read.
func (d *writer) take(p []byte) (int, error) {
	for len(d.input) == 0 {
		if !d.pause(struct{}{}) {
			return 0, io.EOF
		}
	}
	n := copy(p, d.input)
	d.input = d.input[n:]
	return n, nil
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }
