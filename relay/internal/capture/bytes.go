package capture

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
)

// Bytes records an answer that is no event stream, as it is. Its length is the one that
// the handler has declared, or negative. The tracker is nil unless a protocol could claim it.
func Bytes(c Config, length int64, tracker *completion.Tracker) Recorder {
	r := &byteRecorder{Config: c, length: length, tracker: tracker}
	if tracker != nil {
		r.framer = tracker.NewFramer()
	}
	return r
}

type byteRecorder struct {
	Config
	length, stored int64
	tracker        *completion.Tracker // nil once the answer has proved to be another service's
	framer         frame.Framer
}

func (r *byteRecorder) Write(p []byte) error {
	switch total := r.stored + int64(len(p)); {
	case r.length >= 0 && total > r.length:
		return http.ErrContentLength
	case total > r.Limit:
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
	if r.tracker == nil {
		return r.store(chunk, Batch{Last: r.stored+int64(len(chunk)) == r.length})
	}
	good := -len(r.framer.Held()) // the bytes of chunk that come before a failure
	err := r.framer.Feed(chunk, func(record *sse.Block) error {
		err := r.tracker.See(record)
		if err == nil {
			good += len(record.Raw)
		}
		return err
	})
	switch {
	case r.tracker.Unclaimed() && (err != nil || !r.tracker.Holds(r.framer.Held())):
		r.tracker = nil
		r.framer.Discard()
		return cmp.Or(r.Unfinished.Set(0), r.take(chunk))
	case err != nil:
		return cmp.Or(r.store(chunk[:max(good, 0)], r.verdict()), err)
	}
	err = r.Unfinished.Set(int64(len(r.framer.Held()))) // first, since the store may keep us waiting
	return cmp.Or(r.store(chunk, r.verdict()), err)
}

func (r *byteRecorder) verdict() Batch {
	return Batch{Last: r.tracker.Terminated(), Failure: r.tracker.Failure()}
}

func (r *byteRecorder) store(p []byte, b Batch) error {
	if len(p) > 0 {
		b.Events, b.Size, b.Opaque = [][]byte{bytes.Clone(p)}, int64(len(p)), true
		r.stored += b.Size
	}
	return r.Sink.Append(b)
}

func (r *byteRecorder) End() error {
	if r.tracker == nil {
		return nil
	}
	d := completion.Disconnect{Err: io.EOF}
	d.Tail, d.Shape = r.framer.Tail(true)
	ending := r.tracker.End(&d)
	err := ending.Cause
	if ending.Acceptable {
		err = r.tracker.See(&d.Tail) // it may find an error in a last line that has no line end
	}
	return cmp.Or(r.store(nil, r.verdict()), err)
}

func (r *byteRecorder) Abort() {}

func (r *byteRecorder) EndWith([]string) {}

func (r *byteRecorder) Protocol() string {
	if r.tracker == nil {
		return ""
	}
	return r.tracker.Protocol()
}

func (r *byteRecorder) Close() { r.Unfinished.Release() }
