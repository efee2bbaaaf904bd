// Package send gives stored streams to clients, as docs/wire.md describes.
// Who may have a stream is its caller's business.
package send

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/nowait"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// MaxHeartbeatGap is the longest silence that a client is left in. No balancer cuts so short a one.
const MaxHeartbeatGap = 10 * time.Second

// A Source is a stored stream as its clients know it.
type Source struct {
	store.Stream
	// ID is the stream's, in its places and its location. Run tells it from other runs with that id.
	ID, Run string
	Format  Format
	// Shortcut is the run's, for its first client. It is nil for all others.
	Shortcut *Shortcut
}

// A Format says how a stream is sent.
type Format struct {
	Bare   bool
	ByByte bool
	Length int64 // of a whole answer by byte; negative if it is not known
}

// FormatOf returns the format of a stream that has been looked up.
func FormatOf(info store.Info) Format {
	f := Format{Bare: info.Bare, ByByte: info.ByByte, Length: -1}
	if declared, ok := wire.ParseCount(info.Header.Get(wire.LengthHeader)); ok {
		f.Length = declared
	} else if info.State == store.Complete {
		f.Length = info.Count
	}
	return f
}

// hasOwnLines reports whether the relay adds ids, heartbeats and an end line.
func (f Format) hasOwnLines() bool { return !f.Bare && !f.ByByte }

// A Sender answers requests for streams. It is safe for concurrent use.
type Sender struct {
	Origins Origins
	// Pulse is how often a reader shows itself to the store, and looks whether the run has died.
	Pulse time.Duration
	// OnCutOff is told, with the request's context, why the store has failed a reader.
	OnCutOff func(context.Context, error)

	readers atomic.Int64
}

// Readers counts the clients that are being sent a stream, or wait for its header.
func (s *Sender) Readers() int { return int(s.readers.Load()) }

// NoContent answers 204.
func (s *Sender) NoContent(w http.ResponseWriter, r *http.Request) {
	w.Header().Del("Content-Type")
	w.Header().Set("Cache-Control", "no-store")
	s.writeHeader(w, r, http.StatusNoContent)
}

// NotYet answers 202: the run lives, and has no header yet.
func (s *Sender) NotYet(w http.ResponseWriter, r *http.Request, src Source) {
	src.Mark(w.Header(), r, 0)
	setHeartbeat(w.Header())
	w.Header().Set("Cache-Control", "no-store")
	s.writeHeader(w, r, http.StatusAccepted)
}

func (s *Sender) writeHeader(w http.ResponseWriter, r *http.Request, status int) {
	ExposeOwn(w.Header())
	s.Origins.SetHeader(w.Header(), r)
	w.WriteHeader(status)
}

// FromStart answers a request that did not know the stream's id. Unless the client
// gets all of a complete stream, it panics with [http.ErrAbortHandler].
func (s *Sender) FromStart(w http.ResponseWriter, r *http.Request, src Source) {
	out := s.open(w, r, src, 0)
	defer out.release()
	// An EventSource that dropped before its first id would start a second run.
	// Other methods get no such block, since some SDKs fail on one with no data.
	out.owesPlace = r.Method == http.MethodGet
	if out.owesPlace && sse.Accepts(r.Header) {
		out.announce() // for other clients it waits, since the body may turn out to be raw
	}
	s.send(r, src, out)
}

// From is FromStart for a resume.
func (s *Sender) From(w http.ResponseWriter, r *http.Request, src Source, after int64) {
	out := s.open(w, r, src, after)
	defer out.release()
	s.send(r, src, out)
}

func (s *Sender) open(w http.ResponseWriter, r *http.Request, src Source, after int64) *writer {
	setStreamHeader(w.Header(), after, src.Format)
	src.Mark(w.Header(), r, after)
	s.writeHeader(w, r, http.StatusOK)
	return newWriter(w, wire.Place{Stream: src.ID, After: after}, src.Format)
}

func (s *Sender) send(r *http.Request, src Source, out *writer) {
	if r.Method == http.MethodHead {
		return
	}
	err := s.copyStream(r, src, out)
	if err == nil {
		return
	}
	if r.Context().Err() != nil || out.err != nil {
		src.NoteReader() // Abandon counts from now
	} else if !errors.Is(err, errPartial) {
		s.OnCutOff(r.Context(), err)
	}
	out.flush()
	abort(out.control, r)
}

// copyStream returns nil once the client has all of a complete stream.
func (s *Sender) copyStream(r *http.Request, src Source, out *writer) error {
	stream := src.Stream
	s.readers.Add(1)
	defer s.readers.Add(-1)
	stream.NoteReader()
	// A timer does this, since a slow reader is stuck in a write.
	stop := every(s.Pulse, func() {
		stream.NoteReader()
		out.deadlineIsOld.Store(true)
	})
	defer stop()
	changed, release := stream.Watch()
	defer release()

	c := copier{stream: stream, changed: changed, out: out}
	if conn := nowait.ConnOf(r); conn != nil && src.Shortcut != nil {
		c.shortcut, c.conn = src.Shortcut, conn
		c.shortcut.join()
	}
	return c.run(r.Context(), max(s.Pulse, minHeartbeatGap))
}

// every calls tick at each interval, with no goroutine in between, until stop is called.
func every(interval time.Duration, tick func()) (stop func()) {
	var (
		mu    sync.Mutex
		timer *time.Timer // nil once stopped
	)
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(interval, func() {
		mu.Lock()
		defer mu.Unlock()
		if timer != nil {
			tick()
			timer.Reset(interval)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
		timer = nil
	}
}

// AwaitHeader waits, as a reader, until a run has become a stream or has ended.
func (s *Sender) AwaitHeader(ctx context.Context, stream store.Stream) (store.Info, error) {
	s.readers.Add(1)
	defer s.readers.Add(-1)
	changed, release := stream.Watch()
	defer release()
	pulse := time.NewTicker(s.Pulse)
	defer pulse.Stop()
	for {
		stream.NoteReader()
		info, err := stream.Describe(ctx)
		if err != nil || info.Header != nil || info.State != store.Running {
			return info, err
		}
		select {
		case <-changed:
		case <-pulse.C:
		case <-ctx.Done():
			return info, ctx.Err()
		}
	}
}
