package relay

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/stitch/stitch/internal/store"
	"github.com/stitch/stitch/internal/wire"
)

// A read from the store must fit between two heartbeats, so their gap has a floor.
const (
	minHeartbeatGap = 250 * time.Millisecond
	maxHeartbeatGap = 10 * time.Second
)

var errPartial = errors.New("the stream is partial")

// A sender gives stored streams to clients.
type sender struct {
	store   store.Backend
	origins allowedOrigins
	pulse   time.Duration
	log     logger
	logID   string // of the run, if the store is a chain, whose id is no run's

	readers atomic.Int64
}

// sendNothing answers 204.
func (s *sender) sendNothing(w http.ResponseWriter, r *http.Request) {
	w.Header().Del("Content-Type")
	w.Header().Set("Cache-Control", "no-store")
	s.writeHeader(w, r, http.StatusNoContent)
}

// sendNotYet answers 202: the run lives, and has no headers yet.
func (s *sender) sendNotYet(w http.ResponseWriter, r *http.Request, at wire.Place, chatTurn bool) {
	setMark(w.Header(), r, at, format{})
	setHeartbeat(w.Header())
	if chatTurn {
		w.Header().Set(wire.AISDKHeader, "v1")
	}
	w.Header().Set("Cache-Control", "no-store")
	s.writeHeader(w, r, http.StatusAccepted)
}

func (s *sender) writeHeader(w http.ResponseWriter, r *http.Request, status int) {
	if s.logID != "" {
		w.Header().Set(wire.RunHeader, s.logID)
	}
	if w.Header().Get(continuesHeader) != "" {
		expose(w.Header(), continuesHeader)
	}
	exposeOwn(w.Header())
	s.origins.setHeader(w.Header(), r)
	w.WriteHeader(status)
}

// sendFromStart answers a request that did not know the stream's id.
func (s *sender) sendFromStart(w http.ResponseWriter, r *http.Request, stream string, f format) {
	out := s.open(w, r, wire.Place{Stream: stream}, f)
	// An EventSource that dropped before its first id would start a second run.
	// Other methods get no such block, since some SDKs fail on one with no data.
	if r.Method == http.MethodGet {
		out.announce()
	}
	s.send(r, out)
}

// sendFrom answers a resume.
func (s *sender) sendFrom(w http.ResponseWriter, r *http.Request, at wire.Place, f format) {
	s.send(r, s.open(w, r, at, f))
}

func (s *sender) open(w http.ResponseWriter, r *http.Request, at wire.Place, f format) *eventWriter {
	setStreamHeader(w.Header(), at, f)
	setMark(w.Header(), r, at, f)
	s.writeHeader(w, r, http.StatusOK)
	return newEventWriter(w, at, f)
}

func (s *sender) send(r *http.Request, out *eventWriter) {
	if r.Method == http.MethodHead {
		return
	}
	err := s.copyStream(r.Context(), out)
	if err == nil {
		return
	}
	if r.Context().Err() != nil || out.err != nil {
		s.store.NoteReader(out.at.Stream) // Abandon counts from now
	} else if !errors.Is(err, errPartial) {
		s.log.warn(withStreamID(r.Context(), out.at.Stream), "relay: a reader was cut off", err)
	}
	out.flush()
	abort(out.control, r)
}

// copyStream returns nil once the client has all of a complete stream.
func (s *sender) copyStream(ctx context.Context, out *eventWriter) error {
	s.readers.Add(1)
	defer s.readers.Add(-1)
	s.store.NoteReader(out.at.Stream)
	leave := showPresence(s.store, out.at.Stream, s.pulse)
	defer leave()
	changed, release := s.store.Watch(out.at.Stream)
	defer release()

	c := copier{store: s.store, changed: changed, out: out}
	return c.run(ctx, max(s.pulse, minHeartbeatGap))
}

// A copier moves one stream's events from the store to one client.
type copier struct {
	store   store.Backend
	changed <-chan struct{}
	out     *eventWriter
}

// run copies in rounds, with a heartbeat after each. A round's deadline also ends
// a read from a store that is down, so that heartbeats go on through an outage.
func (c *copier) run(ctx context.Context, gap time.Duration) error {
	var outage time.Duration
	for {
		round, cancel := context.WithTimeout(ctx, gap)
		answered, err := c.copyUntil(round)
		timeIsUp := round.Err() != nil
		cancel()
		switch {
		case err == nil, c.out.err != nil, !timeIsUp, errors.Is(err, errPartial), ctx.Err() != nil:
			return err
		case answered:
			outage = 0
		default:
			outage += gap
		}
		if outage >= store.Patience {
			return errors.New("the store does not answer")
		}
		c.out.writeHeartbeat()
		c.out.flush()
	}
}

// copyUntil returns no error at the end of a complete stream, and otherwise goes
// on until it fails or ctx ends. It reports whether the store answered at all.
func (c *copier) copyUntil(ctx context.Context) (answered bool, err error) {
	out := c.out
	for out.err == nil {
		page, err := c.store.Read(ctx, out.at.Stream, out.at.After)
		if err != nil {
			return answered, err
		}
		answered = true
		for _, event := range page.Events {
			out.writeEvent(event)
		}
		switch {
		case out.format.byByte && out.at.After == out.format.length:
			return true, out.err // the client has all, and may want its connection for another request
		case out.at.After < page.Count && len(page.Events) > 0:
			continue
		case out.at.After != page.Count: // the store has lost events
			return true, errPartial
		case page.State == store.Partial:
			out.write(page.Trailer)
			return true, errPartial
		case page.State == store.Complete:
			out.write(page.Trailer)
			out.writeEnd()
			return true, out.err
		}
		out.flush()
		if out.err != nil {
			break
		}
		select {
		case <-c.changed:
		case <-ctx.Done():
			return true, ctx.Err()
		}
	}
	return answered, out.err
}
