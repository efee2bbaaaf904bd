package transport

import (
	"hash/maphash"
	"math/bits"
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

func digestOf(key []byte, e *Event, raw []byte) digest {
	if e.Data == nil {
		if len(key) > 0 {
			raw = key
		}
		return hash(raw) | noDataType
	}
	d, kind := hash(e.Data), digest(0)
	if len(key) > 0 {
		d = d.then(hash(key))
	}
	if len(e.Type) > 0 && string(e.Type) != "message" {
		h := hash(e.Type)
		d, kind = d.then(^h), 1+h%(noDataType-1)
	}
	return d&^typeBits | kind
}
