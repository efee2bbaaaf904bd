package relay

import (
	"bytes"
	"errors"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

var errShort = errors.New("the handler wrote less than its Content-Length")

// A byteRecorder stores an answer that is no event stream, as it is.
type byteRecorder struct {
	run      *run
	declared int64 // the handler's Content-Length, or -1
}

func newByteRecorder(r *run, header http.Header) *byteRecorder {
	declared, ok := wire.ParseCount(header.Get("Content-Length"))
	if !ok {
		declared = -1
	}
	return &byteRecorder{run: r, declared: declared}
}

// promisedLength returns the size at which the answer is sure to be whole, or -1.
func (r *byteRecorder) promisedLength() int64 { return r.declared }

func (r *byteRecorder) write(p []byte) error {
	total := r.run.bytes.Load() + int64(len(p))
	switch {
	case r.declared >= 0 && total > r.declared:
		return http.ErrContentLength
	case total > r.run.options.MaxStreamSize:
		return ErrTooLarge
	}
	// One chunk at a time, so that a store which is behind holds a large write up before it is copied.
	for chunk := range slices.Chunk(p, store.MaxChunk) {
		size := int64(len(chunk))
		last := r.run.bytes.Load()+size == r.promisedLength()
		if err := r.run.append([][]byte{bytes.Clone(chunk)}, size, last); err != nil {
			return err
		}
	}
	return nil
}

func (r *byteRecorder) end() error {
	if r.run.bytes.Load() < r.declared {
		return errShort
	}
	return nil
}

func (r *byteRecorder) protocol() string { return "" }
