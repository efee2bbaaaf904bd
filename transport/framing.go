package transport

import (
	"fmt"
	"io"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/replay"
	"github.com/stitch/stitch/internal/sse"
)

// fill reads from the connection, and returns how many bytes of whole blocks
// are now in p. It reads straight into p unless the unfinished block is too large for that.
func (b *body) fill(p []byte) int {
	if len(b.held.Bytes()) > len(p)/2 {
		var n int
		n, b.connErr = b.conn.read(b.held.Reserve(b.policy.MaxEventSize), b.policy.IdleTimeout)
		b.held.Commit(n)
		b.unscanned = true
		return 0
	}

	have := copy(p, b.held.Bytes())
	b.held.Clear()
	for {
		var n int
		n, b.connErr = b.conn.read(p[have:], b.policy.IdleTimeout)
		have += n
		used, out, ok := b.sift(p, p[:have])
		if !ok {
			b.restarted()
			return out
		}
		// Staying here while p has room spares a slow event two copies for each read.
		if used > 0 || have == len(p) || n == 0 || b.connErr != nil || b.err != nil {
			b.held.Add(p[used:have])
			return out
		}
	}
}

// siftHeld hands over whole blocks from the holdback.
func (b *body) siftHeld(p []byte) int {
	used, out, ok := b.sift(p, b.held.Bytes())
	if !ok {
		b.restarted()
		return out
	}
	b.unscanned = b.held.HasReady()
	b.held.Skip(used)
	return out
}

// sift passes the whole blocks of src through the stream, and puts those that
// the caller is to have in dst, which may start where src does. A block that
// does not fit, which happens only when src is the holdback, is left there as
// its ready bytes. It returns the bytes taken from src and those put in dst,
// and false if it stopped at a block that contradicts the stream.
func (b *body) sift(dst, src []byte) (used, out int, ok bool) {
	var block sse.Block
	limit, inPlace := b.policy.MaxEventSize, len(src) > 0 && &dst[0] == &src[0]
	pass := func(size int) {
		if !inPlace || out != used {
			copy(dst[out:], src[used:used+size])
		}
		used, out = used+size, out+size
	}
	for {
		// A burst is given only what is sure to fit, and to be within the limit.
		pass(b.stream.takeBurst(&b.scanner, src[used:used+min(len(src)-used, len(dst)-out, limit)]))
		if !b.scanner.Next(src[used:], &block) {
			break
		}
		size := len(block.Raw)
		if size > limit {
			b.tooLarge()
			return used, out, true
		}
		fits := out+size <= len(dst)
		if !fits {
			b.publish() // the cursor must not pass an event whose last byte is still here
		}
		switch b.stream.take(&block) {
		case replay.Conflict:
			return used, out, false
		case replay.Duplicate:
			used += size
		case replay.New:
			if !fits {
				b.held.MarkReady(size)
				return used, out, true
			}
			pass(size)
		}
	}
	if len(src)-used > limit {
		b.tooLarge()
	}
	return used, out, true
}

func (b *body) tooLarge() {
	if b.stream.terminal {
		b.err = io.EOF
		return
	}
	b.fail(&problem{ErrEventTooLarge, fmt.Errorf("over %d bytes", b.policy.MaxEventSize), failure.MaxEventSize})
}
