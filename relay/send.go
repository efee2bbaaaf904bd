package relay

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/stitch/stitch/internal/store"
)

const (
	// retryLine asks clients to come back soon, since the work is going on without them.
	retryLine = "retry: 250\n"
	// heartbeat has no blank line, which some SDKs would take for an event.
	heartbeat = ":\n"

	// A reader is cut off if it does not take writeChunk within writeTimeout.
	writeTimeout = 30 * time.Second
	writeChunk   = 64 << 10

	// pastTheEnd is a place that no stream reaches.
	pastTheEnd = 1 << 52
)

var errPartial = errors.New("the stream is partial")

// send gives a client the stream from a place on. With announce, it opens with
// an id, so that a GET which drops early resumes and starts no second run.
func (rl *Relay) send(w http.ResponseWriter, r *http.Request, at place, announce bool) {
	setStreamHeader(w.Header(), location(r, at.stream))
	w.WriteHeader(http.StatusOK)
	if r.Method == http.MethodHead {
		return
	}
	out := &reader{w: w, control: http.NewResponseController(w), at: at}
	if announce {
		out.line = append(at.appendIDLine(nil), '\n')
		out.write(out.line)
	}
	err := rl.follow(r.Context(), out)
	if err == nil {
		return
	}
	if r.Context().Err() != nil || out.err != nil {
		rl.showReader(r, at.stream) // Abandon counts from now
	} else if !errors.Is(err, errPartial) {
		rl.warn(r.Context(), "relay: a reader was cut off", err)
	}
	// Partial must never look complete. The deadline breaks the connection even
	// under middleware that recovers from the panic.
	out.flush()
	_ = out.control.SetWriteDeadline(time.Unix(1, 0))
	panic(http.ErrAbortHandler)
}

// follow returns nil once the reader has all of a complete stream.
func (rl *Relay) follow(ctx context.Context, out *reader) error {
	changed, release := rl.store.Watch(out.at.stream)
	defer release()
	pulse := time.NewTicker(rl.options.pulse())
	defer pulse.Stop()
	for out.err == nil {
		page, err := rl.store.Read(ctx, out.at.stream, out.at.after)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			out.writeEvent(event)
		}
		switch {
		case out.at.after < page.Count && len(page.Events) > 0:
			continue
		case out.at.after != page.Count, page.State == store.Partial:
			return errPartial // the first: the store has lost events
		case page.State == store.Complete:
			return out.err
		}
		out.flush()
		select {
		case <-changed:
		case <-pulse.C:
			out.write([]byte(heartbeat))
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return out.err
}

// showReader tells the store that someone is waiting for a stream.
func (rl *Relay) showReader(r *http.Request, stream string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), storeTimeout)
	defer cancel()
	_, _ = rl.store.Read(ctx, stream, pastTheEnd) // at worst the run is abandoned a pulse early
}

// A reader is one client's connection. After its first error it writes no more.
type reader struct {
	w       http.ResponseWriter
	control *http.ResponseController
	at      place
	line    []byte
	renewed time.Time // when the write deadline was last moved
	err     error
}

func (r *reader) writeEvent(event []byte) {
	r.at.after++
	r.line = r.at.appendIDLine(r.line[:0])
	if r.at.after == 1 {
		r.line = append(r.line, retryLine...)
	}
	r.write(r.line)
	r.write(event)
	r.write(r.line[len(r.line)-1:]) // a line end, for the blank line
}

func (r *reader) write(p []byte) {
	for len(p) > 0 && r.err == nil {
		r.renewDeadline()
		var n int
		n, r.err = r.w.Write(p[:min(len(p), writeChunk)])
		p = p[n:]
	}
}

func (r *reader) flush() {
	if r.err != nil {
		return
	}
	r.renewDeadline()
	// Behind a writer that cannot flush the events arrive late, but whole.
	if err := r.control.Flush(); !errors.Is(err, http.ErrNotSupported) {
		r.err = err
	}
}

func (r *reader) renewDeadline() {
	if time.Since(r.renewed) > time.Second {
		r.renewed = time.Now()
		_ = r.control.SetWriteDeadline(r.renewed.Add(writeTimeout)) // not every writer has deadlines
	}
}
