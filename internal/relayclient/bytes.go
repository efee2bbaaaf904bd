package relayclient

import (
	"io"
	"net/http"

	"github.com/stitch/stitch/internal/completion"
	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/reconnect"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/protocol"
)

// Bytes is the reconnect.Resumer of any other answer that a relay has stored.
type Bytes struct {
	link
	reconnect.Counts
	tracker *completion.Tracker // of its lines or frames; nil if no protocol could claim them
	length  int64               // of the whole answer; negative until the relay has said
}

// IsBytes reports whether a 200 is a relay's answer by byte.
func IsBytes(resp *http.Response) bool {
	_, ok := markOf(resp, wire.OffsetHeader)
	return ok
}

// NewBytes is for a session that has been started with such an answer to sent. tracker may be nil.
func NewBytes(session *reconnect.Session, tracker *completion.Tracker, sent *http.Request) *Bytes {
	first := session.Conn().Response
	from, _ := markOf(first, wire.OffsetHeader)
	location := wire.WithRun(wire.Location(sent.URL, from.Stream), first.Header.Get(wire.RunHeader))
	b := &Bytes{link: newLink(session, location, wire.OffsetHeader, from), tracker: tracker, length: -1}
	b.learnLength()
	return b
}

func (b *Bytes) learnLength() {
	conn := b.session.Conn()
	if length, ok := wire.ParseCount(conn.Response.Header.Get(wire.LengthHeader)); ok {
		b.length = length
	}
	conn.Expect(b.length - b.opened)
}

// offset returns that of the next byte to come.
func (b *Bytes) offset() int64 { return b.opened + b.session.Conn().Received() }

func (b *Bytes) isWatched() bool { return b.tracker != nil && !b.tracker.Foreign() }

// Report implements reconnect.Resumer.
func (b *Bytes) Report(p *reconnect.Progress) {
	p.Counts, p.Complete = b.Counts, b.HasHadAll()
	if b.isWatched() {
		p.SetFrom(b.tracker)
		p.Unclaimed = false // it is the relay's, whichever service made it
	} else {
		p.Protocol = ""
	}
}

// HasHadAll implements reconnect.Resumer.
func (b *Bytes) HasHadAll() bool { return b.offset() == b.length }

// SeeStart implements frame.Inspector.
func (b *Bytes) SeeStart(unit []byte) (hold bool) { return b.isWatched() && b.tracker.Holds(unit) }

// Take implements frame.Inspector.
func (b *Bytes) Take(unit *sse.Block) (frame.Verdict, error) {
	if b.isWatched() && unit.IsEvent() {
		if err := b.tracker.See(unit); err != nil {
			return frame.Drop, err
		}
		if b.isWatched() {
			b.Events++
		}
	}
	b.Bytes += int64(len(unit.Raw))
	return frame.Keep, nil
}

// Resume implements reconnect.Resumer.
func (b *Bytes) Resume(d *reconnect.Disconnect) (o reconnect.Outcome) {
	cause := d.Err
	switch o.Problem = failure.AsProblem(cause); {
	case o.Problem != nil:
	case b.HasHadAll():
		b.session.Conn().Drain()
		o.Confirmed = true
	default:
		if d.Clean() {
			if cause = failure.ErrCut; b.length < 0 {
				cause = failure.ErrClosed
			}
		}
		if o = b.resume(d, b.offset(), cause, new(protocol.Rules)); o.Resumed {
			b.learnLength()
		}
	}
	switch {
	case o.Resumed, !b.isWatched():
		o.KeepTail = true
	case b.tracker.Terminated():
		o.KeepTail, o.Problem = o.Problem == nil, nil
	case o.Problem == nil:
		// The relay has all of the answer, but a relay that lacks the rules takes a cut one for whole.
		ending := b.tracker.End(&completion.Disconnect{Err: io.EOF, Tail: d.Tail, Shape: d.Shape})
		if o.KeepTail = ending.Acceptable; !ending.Acceptable {
			o.Problem = &failure.Problem{Sentinel: failure.ErrNotResumable, Cause: ending.Cause}
		}
	}
	return o
}
