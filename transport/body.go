package transport

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"sync/atomic"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/relayclient"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
)

// A body is a stream as the caller sees it: whole units, from any number of connections.
//
//	session's connection ──> framer ──> resumer: which API? a repeat? the end? ──> caller
//	    │ ends
//	    └──> resumer ──> a new connection | io.EOF | an *Error
//
// It moves bytes and facts between those parts, and decides nothing itself. All its work
// happens inside Read; only Close may run beside that.
type body struct {
	first    *http.Response
	session  *reconnect.Session
	framer   frame.Framer
	resumer  reconnect.Resumer
	reporter *reporter
	stopper  *relayclient.Stopper // nil unless the answer is a relay's
	nesting  nesting

	unlabelled bool               // only its first bytes can show that this is an event stream
	connErr    error              // how the connection ended, to be acted on once its units are out
	outcome    *reconnect.Outcome // how the stream ends, once the framer's last bytes are out
	err        error              // what Read has returned at that end
}

// Read hands out whole units, and reconnects when it must.
func (b *body) Read(p []byte) (int, error) {
	if b.nesting.state.Load() != taken && !b.begin() { // the first test only spares later reads the call
		return b.session.Conn().Read(p)
	}
	for b.err == nil {
		pending := b.framer.Pending()
		hadAll := !pending && (b.outcome != nil || b.resumer.HasHadAll())
		// A cancel or a Close can look just like a drop, so a connection that has ended gets the closer look.
		switch {
		case !hadAll && (b.connErr != nil || b.session.MayBeCanceled()) && b.session.Canceled() != nil:
			b.finish(b.session.Canceled())
		case hadAll && b.outcome != nil && b.outcome.Foreign:
			return b.session.Conn().Read(p)
		case hadAll && b.outcome != nil:
			b.finish(b.result())
		case len(p) == 0:
			return 0, nil
		case b.unlabelled:
			b.sniff(p)
		case hadAll, !pending && b.connErr != nil:
			b.disconnected(hadAll)
		default:
			n, err := b.framer.Read(p, b.session.Conn(), b.resumer)
			if err != nil {
				b.connErr, b.outcome = err, nil // the last bytes may spoil an end that was settled
			}
			if !b.framer.MidUnit() {
				b.session.Silence.See(b.reporter.note(b.resumer))
			}
			if n > 0 {
				return n, nil
			}
		}
	}
	return 0, b.err
}

// begin reports whether the stream's work is this body's; see nesting.
func (b *body) begin() bool {
	state := &b.nesting.state
	if state.Load() == unsettled && state.CompareAndSwap(unsettled, taken) {
		b.reporter.note(nil)
	}
	return state.Load() == taken
}

// sniff settles whether an unlabelled response is an event stream. room is as for Conn.Opening.
func (b *body) sniff(room []byte) {
	b.unlabelled = false
	conn := b.session.Conn()
	opening := conn.Opening(room, false)
	_, err := conn.Peeked()
	// A GET that breaks before it has shown anything can simply be asked again.
	brokeEarly := opening == sse.Undecided && err != nil && err != io.EOF && request.IsGET(b.session.Request()) //nolint:errorlint // only a bare EOF is a clean end
	if opening != sse.AsEvents && !brokeEarly {
		b.settle(reconnect.Outcome{Foreign: true})
		return
	}
	b.reporter.note(b.resumer)
}

// disconnected leaves the stream with a new connection, or with an outcome.
func (b *body) disconnected(hadAll bool) {
	d := reconnect.Disconnect{Disconnect: completion.Disconnect{Err: b.connErr}}
	d.Tail, d.Shape = b.framer.Tail(b.session.Conn().Delimited)
	d.Pace.Retry, d.Pace.HasRetry = b.framer.Retry()
	o := b.resumer.Resume(&d)
	b.reporter.note(b.resumer)
	switch canceled := b.session.Canceled(); {
	case canceled != nil && !hadAll:
		b.finish(canceled)
	case !o.Resumed:
		b.settle(o)
	default:
		if b.connErr = nil; !o.KeepTail {
			b.framer.Restart()
		}
	}
}

// settle gives the framer its last bytes.
func (b *body) settle(o reconnect.Outcome) {
	b.outcome = &o
	if o.Reread != nil {
		b.framer.Reread(o.Reread)
	}
	switch {
	case o.Foreign:
		b.session.Conn().StopTimeouts()
		b.framer.Release()
	case o.KeepTail:
		b.framer.KeepTail()
	case o.KeepDeferred:
		b.framer.ReleaseDeferred()
	}
}

// result returns the error for the outcome.
func (b *body) result() error {
	b.stopper.Disarm()
	if b.outcome.Problem == nil {
		b.copyTrailers()
		return io.EOF
	}
	return newError(b.outcome.Problem, b.session.Request(), b.reporter.handedOver(), b.session.Attempts(), b.session.LastRefusal())
}

// copyTrailers gives the caller's response those of the last connection.
func (b *body) copyTrailers() {
	if last := b.session.Conn().Response; last != b.first && len(last.Trailer) > 0 {
		if b.first.Trailer == nil {
			b.first.Trailer = http.Header{}
		}
		maps.Copy(b.first.Trailer, last.Trailer)
	}
}

// finish frees what a stream that has ended with err holds, and reports it.
func (b *body) finish(err error) {
	b.err = err
	b.framer.Discard()
	_ = b.session.Conn().Close() // err says more than an error from here could
	b.reporter.end(err, b.outcome != nil && b.outcome.Confirmed)
}

// Close ends the stream, and interrupts a Read in another goroutine.
func (b *body) Close() error {
	if !b.begin() {
		return b.session.Conn().Close()
	}
	err := b.session.Close()
	b.stopper.Closed()
	b.reporter.end(cmp.Or(reconnect.Canceled(b.session.Request()), http.ErrBodyReadAfterClose), false)
	return err
}

// Cursor returns the place that a stream has reached with the bytes that have been
// read from resp.Body, or "" if it has none or Stitch did not wrap it. Save it once
// you have dealt with all of those bytes, and send it as Last-Event-ID to go on
// after a restart. A buffered reader is ahead of the events that it has given you;
// [Events] gives each with its own cursor.
func Cursor(resp *http.Response) string {
	if b := bodyOf(resp); b != nil {
		return b.reporter.handedOver().cursor
	}
	return ""
}

type bodyKey struct{}

// bodyOf goes by a mark on resp.Request, as middleware may hide the body's type.
func bodyOf(resp *http.Response) *body {
	if resp.Request == nil {
		return nil
	}
	b, _ := resp.Request.Context().Value(bodyKey{}).(*body)
	return b
}

// nesting makes two Stitch transports in one chain act as one, whatever middleware lies
// between them. The outer one cannot mark the first request, because that would cost
// every request an allocation. So the inner one marks the response, the outer one takes
// the stream over, and its reconnects are marked to pass.
type nesting struct {
	state   atomic.Int32
	claim   completion.Claim    // how much this body's transport knows of the API
	tracker *completion.Tracker // nil for a relay's bytes
}

const (
	unsettled int32 = iota
	taken           // this body does the work
	yielded         // a Stitch transport further out does it, and this body passes bytes on
)

// watches reports whether this is an answer of lines or frames that cannot be asked for again.
func (n *nesting) watches() bool { return n.tracker != nil && n.tracker.OnlyWatches() }

// yieldTo reports whether an outer transport with this claim gets the work. This body keeps
// a stream that it has begun to read, that it only watches, or whose API it knows better.
// An outer tracker that no protocol has a claim on learns what this body's knows.
func (n *nesting) yieldTo(claim completion.Claim, outer *completion.Tracker) bool {
	if n.watches() || n.claim > claim || !n.state.CompareAndSwap(unsettled, yielded) {
		return false
	}
	if claim == completion.Unclaimed && n.tracker != nil && outer != nil {
		outer.Inherit(n.tracker)
	}
	return true
}
