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

// checksumOf takes b with its data joined. It also returns the hash of an event's
// type, which is zero for the default.
func checksumOf(key []byte, b *sse.Block) (sum, typeName Checksum) {
	if !b.IsEvent() {
		if len(key) > 0 {
			return Hash(key) | noDataType, 0
		}
		return Hash(b.Raw) | noDataType, 0
	}
	return eventChecksum(key, b.Type, b.Data)
}

// eventChecksum is checksumOf for a block that is known to be an event.
func eventChecksum(key, typ, data []byte) (sum, typeName Checksum) {
	sum = Hash(data)
	switch n := len(key); {
	case n >= 4 && n <= 7:
		// The usual id is short enough to stand for itself, above the type's byte.
		head := Checksum(binary.LittleEndian.Uint32(key))
		tail := Checksum(binary.LittleEndian.Uint32(key[n-4:]))
		sum = sum.then((head | tail<<(8*(n-4))) << 8)
	case n > 0:
		sum = sum.then(Hash(key))
	}
	if len(typ) == 0 || string(typ) == "message" {
		return sum &^ typeBits, 0
	}
	typeName = Hash(typ)
	return sum.then(^typeName)&^typeBits | (1 + typeName%(noDataType-1)), typeName
}
