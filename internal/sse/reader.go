package sse

import (
	"errors"
	"io"
)

// ErrBlockTooLarge means that an unfinished block has outgrown Reader.Limit.
var ErrBlockTooLarge = errors.New("an event is too large")

// A Reader passes the blocks of one stream to its functions.
type Reader struct {
	// Limit bounds an unfinished block, in bytes.
	Limit int
	// Block is given each finished block, which is valid during the call only.
	Block func(*Block) error
	// Pause, if set, is called after the blocks of each read, before the next may wait.
	Pause func() error

	// Splitter has the unfinished block and the retry field once Read has returned.
	Splitter Splitter
}

// Read returns the first error of body or of the Reader's functions. A clean end is io.EOF.
func (r *Reader) Read(body io.Reader) error {
	buf := make([]byte, 32<<10)
	for {
		n, readErr := body.Read(buf)
		if err := r.Splitter.Feed(buf[:n], r.Block); err != nil {
			return err
		}
		if r.Pause != nil {
			if err := r.Pause(); err != nil {
				return err
			}
		}
		if readErr != nil {
			return readErr
		}
		if r.Splitter.Pending() > r.Limit {
			return ErrBlockTooLarge
		}
	}
}
