package transport

import (
	"errors"
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/buffer"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
)

// A markedBody is a relay's event stream as the caller sees it: whole events, from
// any number of connections. It is "An event stream" in docs/wire.md.
type markedBody struct {
	session
	link      link
	events    markedEvents
	held      buffer.Queue
	unscanned bool  // held may have whole blocks behind its ready bytes
	resumed   bool  // the connection is not the first
	err       error // how the stream ends; returned once the ready bytes are out
}

// resumeMarked wraps an event stream, and reports true, if it is a relay's.
func resumeMarked(c call, m matcher, resp *http.Response) bool {
	from, ok := markOf(resp, wire.MarkHeader)
	if !ok {
		return false
	}
	target := c.contentLocation(resp)
	if target == nil {
		return false
	}
	b := &markedBody{events: markedEvents{judge: judge{matcher: m}, policy: c.policy, place: from}}
	b.init(c)
	b.judge, b.trail = &b.events.judge, &b.events.trail
	b.noteDelivered()
	b.wrap(resp, b)
	at := location{call: &b.call, url: target, stream: from.Stream, ownCookies: c.ownCookies()}
	c.keepCookies(resp)
	b.link.attach(&b.session, at, wire.MarkHeader, from.After)
	if b.events.rules().Verify != nil {
		b.link.header = resp.Header.Clone() // the caller may change its own
	}
	return true
}

// Read hands out whole events, and resumes when it must.
func (b *markedBody) Read(p []byte) (n int, err error) {
	if !b.claim.isTaken() && !b.begin() {
		return b.conn.body.Read(p)
	}
	for n == 0 {
		if b.held.HasReady() || (b.err == nil && !b.events.sawEnd) {
			if err := b.left(); err != nil {
				b.held.Clear()
				b.err = err
			}
		}
		switch {
		case b.err != nil && !b.held.HasReady():
			b.held.Clear()
			b.link.finish(b.err)
			return 0, b.err
		case len(p) == 0:
			return 0, nil
		case b.held.HasReady():
			n = b.held.HandOver(p)
		default:
			n = b.advance(p)
		}
		if n > 0 && !b.held.HasReady() {
			b.noteDelivered()
		}
	}
	return n, nil
}

// advance does the next thing that the stream needs, and returns the bytes put in p, if any.
func (b *markedBody) advance(p []byte) int {
	e := &b.events
	b.conn.sawWork(e.counts.signsOfWork())
	switch {
	case e.problem != nil && e.end != terminalMark:
		b.err = b.link.partial(e.problem)
	case e.problem != nil:
		b.err = io.EOF
	case e.sawEnd:
		b.conn.drain()
		b.reporter.confirm()
		b.end(io.EOF)
	case b.unscanned:
		// One block at a time, so that the cursor never passes an event that is still here.
		whole := e.scan(b.held.Bytes(), true)
		if b.unscanned = whole > 0; b.unscanned {
			b.held.MarkReady(whole)
		}
	case b.conn.ended(), b.resumed && e.end == terminalMark && e.rules().EndAtTerminal:
		b.disconnected()
	case len(b.held.Bytes()) > len(p)/2: // too large to be put together in p
		b.held.Commit(b.conn.read(b.held.Reserve(b.call.policy.MaxEventSize)))
		b.unscanned = true
	default:
		return b.readInPlace(p)
	}
	return 0
}

func (b *markedBody) readInPlace(p []byte) int {
	have := copy(p, b.held.Bytes())
	b.held.Clear()
	for {
		n := b.conn.read(p[have:])
		have += n
		// Staying here while p has room spares a slow event two copies for each read.
		if whole := b.events.scan(p[:have], false); whole > 0 || have == len(p) || n == 0 || b.conn.ended() || b.events.problem != nil {
			b.held.Add(p[whole:have])
			return whole
		}
	}
}

// disconnected leaves the stream ended, or with a new connection.
func (b *markedBody) disconnected() {
	e := &b.events
	tail := e.tail(b.held.Bytes())
	g := gap{after: e.place.After, cause: b.conn.err, rules: e.rules()}
	g.retry, g.hasRetry = e.scanner.Retry()
	betweenEvents := len(tail.Raw) == 0 || tail.Kind == sse.Comment
	switch {
	case g.cause != io.EOF: //nolint:errorlint // only a bare EOF is a clean end
	case e.lacksEndMark():
		g.cause = errNoEndMark
	case !betweenEvents, sendsEndLine(b.conn.resp):
		g.cause = errCut
	default:
		g.cause = errClosed
	}

	var err error
	switch {
	case e.end == terminalMark,
		errors.Is(g.cause, errClosed) && g.rules.Close == CloseEnd,
		errors.Is(g.cause, errNoEvents) && betweenEvents && e.end == mayEndMark:
		err = io.EOF
	default:
		err = b.link.resume(g)
	}
	if err != nil {
		b.end(err)
		if e.text > 0 && tail.Kind != sse.Fields {
			b.held.MarkReady(e.text) // it may be the server's reason for failing
		}
		return
	}
	b.resumed = true
	b.held.Clear()
	if lostLF := e.restart(); lostLF {
		// Without its LF, a reader that splits at LF alone would join two lines.
		b.held.Add([]byte{'\n'})
		b.held.MarkReady(1)
	}
}

// sendsEndLine is false for a bare stream, and for the relays of earlier releases.
func sendsEndLine(resp *http.Response) bool {
	return resp.Header.Get(wire.RunHeader) != "" && resp.Header.Get(wire.HeartbeatHeader) != ""
}

// end overrules an io.EOF while a Terminal rule is unmet, since a relay that lacks
// the rule may have stored a cut answer as complete.
func (b *markedBody) end(err error) {
	b.err = err
	if errors.Is(err, io.EOF) && b.events.lacksEndMark() {
		b.err = b.link.partial(&problem{sentinel: ErrRejected, cause: errNoEndMark})
	}
}

func (b *markedBody) noteDelivered() {
	e := &b.events
	var room [64]byte
	b.reporter.note(e.rules().Name, e.place.Append(room[:0]), e.counts, e.complete() || (e.sawEnd && !e.lacksEndMark()))
	if b.stopper != nil {
		b.stopper.atEnd.Store(e.atDone || e.sawEnd)
	}
}
