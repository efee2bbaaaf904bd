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

// A Source makes a Judge for each stream. A transport.RoundTripper embeds one.
type Source func(*http.Request, http.Header) Judge

func (s Source) source() Source { return s }

// Of returns the Source of a transport.RoundTripper, whose judges go by its policy.
func Of(roundTripper interface{ source() Source }) Source { return roundTripper.source() }
