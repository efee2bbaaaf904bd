package relay

import (
	"bytes"
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/ends"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

var errShort = errors.New("the handler wrote less than its Content-Length")

// A byteRecorder stores an answer that is no event stream, as it is.
type byteRecorder struct {
	run      *run
	declared int64            // the handler's Content-Length, or -1
	judge    ends.AnswerJudge // nil unless a protocol could claim the answer
}

func newByteRecorder(r *run, header http.Header) *byteRecorder {
	declared, ok := wire.ParseCount(header.Get("Content-Length"))
	if !ok {
		declared = -1
	}
	return &byteRecorder{run: r, declared: declared, judge: r.judges.ForAnswer(r.job.judged, header)}
}

// promisedLength returns the size at which the answer is sure to be whole, or -1.
// A gateway may have given the length of an answer that was cut before it got there.
func (r *byteRecorder) promisedLength() int64 {
	if r.judge != nil {
		return -1
	}
	return r.declared
}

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
		if err := r.take(chunk); err != nil {
			return err
		}
	}
	return nil
}

func (r *byteRecorder) take(chunk []byte) error {
	if r.judge == nil {
		return r.store(chunk, r.run.bytes.Load()+int64(len(chunk)) == r.declared)
	}
	n, err := r.judge.See(chunk)
	if err == nil {
		err = r.run.unfinished.set(int64(r.judge.Pending()))
	}
	// The bytes before a failure are still good.
	return cmp.Or(r.store(chunk[:n], r.judge.Terminated()), err)
}

func (r *byteRecorder) store(p []byte, last bool) error {
	if len(p) == 0 {
		return nil
	}
	return r.run.append([][]byte{bytes.Clone(p)}, int64(len(p)), last)
}

func (r *byteRecorder) end() error {
	switch {
	case r.run.bytes.Load() < r.declared:
		return errShort
	case r.judge != nil:
		return r.judge.End()
	}
	return nil
}

func (r *byteRecorder) protocol() string {
	if r.judge == nil {
		return ""
	}
	return r.judge.Protocol()
}
