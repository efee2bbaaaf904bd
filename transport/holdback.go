package transport

import (
	"math/bits"
	"sync"
)

const (
	// Buffers grow fourfold from smallestBuffer, which keeps the copies, and the
	// garbage on the way to MaxEventSize, to a third of the final size.
	smallestBuffer = 1 << 10
	pooledSizes    = 7 // up to 4 MiB; larger buffers go to the garbage collector
	largestPooled  = smallestBuffer << (2 * (pooledSizes - 1))

	// leastRead and mostRead bound one read into the holdback. The upper bound
	// limits what arrives behind a large event, and must be moved afterwards.
	leastRead = 2 << 10
	mostRead  = 128 << 10
)

var pools [pooledSizes]sync.Pool

func sizeClass(size int) int { return (bits.Len(uint(max(size-1, 0))/smallestBuffer) + 1) / 2 }

// getBuffer returns an empty buffer with room for size bytes.
func getBuffer(size int) *[]byte {
	if size <= largestPooled {
		class := sizeClass(size)
		if buf, ok := pools[class].Get().(*[]byte); ok {
			return buf
		}
		size = smallestBuffer << (2 * class)
	}
	buf := make([]byte, 0, size)
	return &buf
}

func putBuffer(buf *[]byte) {
	if buf != nil && cap(*buf) <= largestPooled {
		*buf = (*buf)[:0]
		pools[sizeClass(cap(*buf))].Put(buf)
	}
}

// A holdback keeps the bytes that have arrived and that the caller has not had.
// It owns no buffer while it is empty.
type holdback struct {
	buf   *[]byte
	data  []byte // the held bytes, inside *buf
	ready int    // how many of them, from the front, are cleared for the caller
	peak  int    // size of the last large event, to spare the next one its growth
}

// add holds p behind what is held already.
func (h *holdback) add(p []byte) {
	if len(p) > cap(h.data)-len(h.data) {
		h.move(len(h.data) + len(p))
	}
	h.data = append(h.data, p...)
}

// room returns space behind the held bytes, to read into and then pass to grew.
// The buffer grows no further than an event of limit bytes needs.
func (h *holdback) room(limit int) []byte {
	held := len(h.data)
	if cap(h.data)-held < leastRead {
		size := held + leastRead
		if held >= 8*leastRead {
			size = max(size, h.peak+leastRead)
		}
		if size > largestPooled {
			size = max(size, 4*held)
			if size > limit/2 {
				size = max(limit, held) + 2*leastRead
			}
		}
		h.move(size)
	}
	return h.data[held:min(cap(h.data), held+mostRead)]
}

func (h *holdback) grew(n int) { h.data = h.data[:len(h.data)+n] }

// clear marks the first n bytes as ready.
func (h *holdback) clear(n int) {
	h.ready = n
	if n < largestPooled-leastRead {
		h.peak = n
	}
}

// handOver moves ready bytes to p.
func (h *holdback) handOver(p []byte) int {
	n := copy(p, h.data[:h.ready])
	h.ready -= n
	h.skip(n)
	return n
}

// skip forgets the first n bytes, and lets go of a buffer that is now too large.
func (h *holdback) skip(n int) {
	h.data = h.data[n:]
	switch {
	case len(h.data) == 0:
		h.release()
	case n > 0 && h.ready == 0 && len(h.data) < cap(*h.buf)/64:
		h.move(len(h.data))
	}
}

func (h *holdback) release() {
	putBuffer(h.buf)
	h.buf, h.data, h.ready = nil, nil, 0
}

// move puts the held bytes at the front of a buffer with room for size.
func (h *holdback) move(size int) {
	old := h.buf
	h.buf = getBuffer(size)
	h.data = append(*h.buf, h.data...)
	putBuffer(old)
}
