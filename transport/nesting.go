package transport

import (
	"sync/atomic"

	"github.com/stitch/stitch/internal/completion"
)

// nesting makes two Stitch transports in one chain act as one, whatever middleware lies
// between them. The outer one cannot mark the first request, because that would cost
// every request an allocation. So the inner one marks the response, the outer one takes
// the stream over, and its reconnects are marked to pass.
type nesting struct {
	state atomic.Int32
	claim completion.Claim // how much this body's transport knows of the API
	// watches says that this is an answer of lines or frames that cannot be asked for again.
	watches bool
	tracker *completion.Tracker // set for an event stream
}

const (
	unsettled int32 = iota
	taken           // this body does the work
	yielded         // a Stitch transport further out does it, and this body passes bytes on
)

// take reports whether this call is the one that gives the work to this body.
func (n *nesting) take() bool {
	return n.state.Load() == unsettled && n.state.CompareAndSwap(unsettled, taken)
}

func (n *nesting) isTaken() bool { return n.state.Load() == taken }

// yieldTo reports whether an outer transport with this claim gets the work. This body keeps
// a stream that it has begun to read, that it only watches, or whose API it knows better.
func (n *nesting) yieldTo(outer completion.Claim) bool {
	return !n.watches && n.claim <= outer && n.state.CompareAndSwap(unsettled, yielded)
}
