// Package buffer holds bytes that have arrived and that their reader has not had.
package buffer

import (
	"math/bits"
	"sync"
)

// leastRead and mostRead bound one read into a Queue. The upper bound limits what
// arrives behind a large event, and must be moved afterwards.
const (
	leastRead = 2 << 10
	mostRead  = 128 << 10
)

// A Queue keeps bytes that have arrived and that the caller has not had. Those at
// its front can be marked ready to hand over. It owns no buffer while it is empty.
type Queue struct {
	buf   *[]byte
	data  []byte // inside *buf
	ready int
	peak  int // the size of the last large event, to spare the next one its growth
}

// Bytes returns all that is held, valid until the queue is next changed.
func (q *Queue) Bytes() []byte { return q.data }

// HasReady reports whether HandOver has anything to give.
func (q *Queue) HasReady() bool { return q.ready > 0 }

// Add holds p behind what is held already.
func (q *Queue) Add(p []byte) {
	if len(p) > cap(q.data)-len(q.data) {
		q.move(max(len(q.data)+len(p), 2*len(q.data)))
	}
	q.data = append(q.data, p...)
}

// Reserve returns space behind the held bytes, to read into and then Commit. The
// buffer grows no further than an event of limit bytes needs.
func (q *Queue) Reserve(limit int) []byte {
	held := len(q.data)
	if cap(q.data)-held < leastRead {
		size := held + leastRead
		if held >= 8*leastRead {
			size = max(size, q.peak+leastRead)
		}
		if size > largestPooled {
			size = max(size, 4*held)
			if size > limit/2 {
				size = max(limit, held) + 2*leastRead
			}
		}
		q.move(size)
	}
	return q.data[held:min(cap(q.data), held+mostRead)]
}

// Commit holds the first n bytes of the reserved space.
func (q *Queue) Commit(n int) { q.data = q.data[:len(q.data)+n] }

// MarkReady lets HandOver give the first n bytes.
func (q *Queue) MarkReady(n int) {
	q.ready = n
	if n < largestPooled-leastRead {
		q.peak = n
	}
}

// HandOver moves ready bytes to p.
func (q *Queue) HandOver(p []byte) int {
	n := copy(p, q.data[:q.ready])
	q.ready -= n
	q.Skip(n)
	return n
}

// Skip forgets the first n bytes, and lets go of a buffer that is now too large.
func (q *Queue) Skip(n int) {
	q.data = q.data[n:]
	switch {
	case len(q.data) == 0:
		q.Clear()
	case n > 0 && q.ready == 0 && len(q.data) < cap(*q.buf)/64:
		q.move(len(q.data))
	}
}

// Clear forgets all bytes.
func (q *Queue) Clear() {
	Put(q.buf)
	*q = Queue{peak: q.peak}
}

// move puts the held bytes at the front of a buffer with room for size.
func (q *Queue) move(size int) {
	old := q.buf
	q.buf = Get(size)
	q.data = append(*q.buf, q.data...)
	Put(old)
}

const (
	// All streams share their buffers. These grow fourfold from smallest, which keeps the copies,
	// and the garbage on the way to the largest event, to a third of the final size.
	smallest      = 1 << 10
	pooledSizes   = 7 // up to 4 MiB; larger buffers go to the garbage collector
	largestPooled = smallest << (2 * (pooledSizes - 1))
)

var pools [pooledSizes]sync.Pool

func sizeClass(size int) int { return (bits.Len(uint(max(size-1, 0))/smallest) + 1) / 2 }

// Get returns an empty buffer with room for size bytes.
func Get(size int) *[]byte {
	if size <= largestPooled {
		class := sizeClass(size)
		if buf, ok := pools[class].Get().(*[]byte); ok {
			return buf
		}
		size = smallest << (2 * class)
	}
	buf := make([]byte, 0, size)
	return &buf
}

// Put takes back what Get returned, or nil.
func Put(buf *[]byte) {
	if buf != nil && cap(*buf) <= largestPooled {
		*buf = (*buf)[:0]
		pools[sizeClass(cap(*buf))].Put(buf)
	}
}
