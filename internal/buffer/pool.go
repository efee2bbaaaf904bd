// Package buffer holds the bytes of unfinished events, in memory that all streams share.
package buffer

import (
	"math/bits"
	"sync"
)

const (
	// Buffers grow fourfold from smallest, which keeps the copies, and the garbage
	// on the way to the largest event, to a third of the final size.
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
