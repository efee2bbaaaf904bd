// Package ends lends the transport's judge of ends to the relay. The judge works
// on transport.Rules, so it lives in package transport; it reaches the relay
// through this package so that it need not be exported.
package ends

import (
	"net/http"

	"github.com/stitch/stitch/internal/sse"
)

// A Judge follows one stream that cannot be resumed, and says whether it is whole.
type Judge interface {
	// See takes the next whole block. An error means that the block must not be
	// passed on, and that the stream is partial.
	See(*sse.Block) error
	// Terminated reports whether the terminal event has come. Nothing can spoil the stream after that.
	Terminated() bool
	// EndsIn takes the unfinished block in which the stream has ended cleanly. It
	// reports whether that block, which may be empty, is a proper end. See may then be given it.
	EndsIn(tail *sse.Block, shape sse.Shape) bool
	// Protocol names the API whose rules apply, or returns "".
	Protocol() string
}

// An AnswerJudge follows the JSON lines or frames of an answer that is stored by byte.
type AnswerJudge interface {
	// See takes the next bytes. With an error, only the first n may be passed on, and the answer is partial.
	See(p []byte) (n int, err error)
	// Pending returns the size of the unfinished line or frame, of which it keeps a copy.
	Pending() int
	// Terminated is as for a Judge.
	Terminated() bool
	// End is called once the answer has ended cleanly. It returns nil if the answer is whole.
	End() error
	// Protocol is as for a Judge.
	Protocol() string
}

// Judges make a judge for each stream.
type Judges struct {
	ForEvents func(*http.Request, http.Header) Judge
	// ForAnswer returns nil if no protocol could claim the answer.
	ForAnswer func(*http.Request, http.Header) AnswerJudge
}

// A Source is what a transport.RoundTripper embeds. It is a function, which promotes no exported name.
type Source func() Judges

func (s Source) lend() Judges { return s() }

// Of returns the Judges of a transport.RoundTripper, which go by its policy.
func Of(roundTripper interface{ lend() Judges }) Judges { return roundTripper.lend() }
