package transport

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"

	"github.com/stitch/stitch/internal/sse"
)

// A digest stands for a block's id, type and data. Its low byte depends on the
// type alone. The seed is secret, so a server cannot aim for a collision.
type digest uint64

const (
	typeBits digest = 0xFF
	// noDataType is the type of every block that is not an event.
	noDataType digest = 0xFF
)

var seed = maphash.MakeSeed()

func hash(p []byte) digest { return digest(maphash.Bytes(seed, p)) }

// then folds next into d, in a way that depends on their order.
func (d digest) then(next digest) digest {
	return digest(bits.RotateLeft64(uint64(d), 23))*0x9E3779B97F4A7C15 + next
}

func (d digest) sameType(other digest) bool { return (d^other)&typeBits == 0 }

// digestOf takes b with its data joined.
func digestOf(key []byte, b *sse.Block) digest {
	switch {
	case b.IsEvent():
		return eventDigest(key, b.Type, b.Data)
	case len(key) > 0:
		return hash(key) | noDataType
	}
	return hash(b.Raw) | noDataType
}

func eventDigest(key, eventType, data []byte) digest {
	d, kind := hash(data), digest(0)
	switch n := len(key); {
	case n >= 4 && n <= 7:
		// The usual id is short enough to stand for itself, above the type's byte.
		first, last := binary.LittleEndian.Uint32(key), binary.LittleEndian.Uint32(key[n-4:])
		d = d.then((digest(first) | digest(last)<<(8*(n-4))) << 8)
	case n > 0:
		d = d.then(hash(key))
	}
	if len(eventType) > 0 && string(eventType) != "message" {
		h := hash(eventType)
		d, kind = d.then(^h), 1+h%(noDataType-1)
	}
	return d&^typeBits | kind
}
