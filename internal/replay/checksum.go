package replay

import (
	"encoding/binary"
	"hash/maphash"
	"math/bits"

	"github.com/stitch/stitch/internal/sse"
)

// A Checksum stands for a block's key, type and data. Its low byte depends on the
// type alone. The seed is secret, so a server cannot aim for a collision.
type Checksum uint64

const (
	typeBits Checksum = 0xFF
	// noDataType is the type of every block that is not an event.
	noDataType Checksum = 0xFF
)

var seed = maphash.MakeSeed()

// Hash returns the checksum of plain bytes.
func Hash(p []byte) Checksum { return Checksum(maphash.Bytes(seed, p)) }

// then folds next into c, in a way that depends on their order.
func (c Checksum) then(next Checksum) Checksum {
	return Checksum(bits.RotateLeft64(uint64(c), 23))*0x9E3779B97F4A7C15 + next
}

func (c Checksum) sameType(other Checksum) bool { return (c^other)&typeBits == 0 }

func (c Checksum) isEvent() bool { return c&typeBits != noDataType }

// A digest is what a block is remembered by.
type digest struct {
	sum Checksum
	// content leaves the key out, and typeName is zero for the default type. Both are for events.
	content, typeName Checksum
}

// digestOf takes b with its data joined.
func digestOf(key []byte, b *sse.Block) digest {
	switch {
	case b.IsEvent():
		return eventDigest(key, b.Type, b.Data)
	case len(key) > 0:
		return digest{sum: Hash(key) | noDataType}
	}
	return digest{sum: Hash(b.Raw) | noDataType}
}

// eventDigest is digestOf for a block that is known to be an event.
func eventDigest(key, typ, data []byte) digest {
	d := digest{content: Hash(data)}
	var typeByte Checksum
	if len(typ) > 0 && string(typ) != "message" {
		d.typeName = Hash(typ)
		d.content = d.content.then(^d.typeName)
		typeByte = 1 + d.typeName%(noDataType-1)
	}
	d.sum = d.content
	switch n := len(key); {
	case n >= 4 && n <= 7:
		// The usual id is short enough to stand for itself, above the type's byte.
		head := Checksum(binary.LittleEndian.Uint32(key))
		tail := Checksum(binary.LittleEndian.Uint32(key[n-4:]))
		d.sum = d.sum.then((head | tail<<(8*(n-4))) << 8)
	case n > 0:
		d.sum = d.sum.then(Hash(key))
	}
	d.sum = d.sum&^typeBits | typeByte
	return d
}
