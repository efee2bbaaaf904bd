package record

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

// A frame is a prelude, headers, a payload and a checksum of all those. The prelude
// is the frame's size, its headers' size and a checksum of both, in four bytes each.
const preludeSize, checksumSize = 12, 4

var errMalformed = errors.New("the server sent something that is no frame")

// frames splits AWS's event stream. It checks a size before it waits for that many
// bytes, and leaves the checksums of a whole frame to the SDK.
type frames struct{}

func (frames) Next(buf []byte, r *Record) (int, error) {
	if len(buf) < preludeSize {
		return 0, nil
	}
	size := uint64(binary.BigEndian.Uint32(buf))
	payloadAt := preludeSize + uint64(binary.BigEndian.Uint32(buf[4:]))
	switch {
	case payloadAt+checksumSize > size:
		return 0, errMalformed
	case size <= uint64(len(buf)):
		r.Type, r.Data = typeOf(buf[preludeSize:payloadAt]), buf[payloadAt:size-checksumSize]
		return int(size), nil //nolint:gosec // it is at most len(buf)
	case crc32.ChecksumIEEE(buf[:8]) != binary.BigEndian.Uint32(buf[8:]):
		return 0, errMalformed
	}
	return 0, nil
}

// valueSizes has the size of a header's value, by the number of its type: true, false, four
// integers, bytes, a string, a time and a UUID. Bytes and strings open with their own size.
var valueSizes = [...]int{0, 0, 1, 2, 4, 8, ownSize, ownSize, 8, 16}

const ownSize = -1

// typeOf reads headers as far as they make sense. Each is its name's size, its name, a type and a value.
func typeOf(headers []byte) (messageType []byte) {
	for len(headers) > 0 {
		typeAt := 1 + int(headers[0])
		if typeAt >= len(headers) || int(headers[typeAt]) >= len(valueSizes) {
			break
		}
		name, size, rest := headers[1:typeAt], valueSizes[headers[typeAt]], headers[typeAt+1:]
		if size == ownSize && len(rest) >= 2 {
			size, rest = int(binary.BigEndian.Uint16(rest)), rest[2:]
		}
		if size < 0 || size > len(rest) {
			break
		}
		switch string(name) {
		case ":event-type":
			return rest[:size]
		case ":message-type":
			messageType = rest[:size]
		}
		headers = rest[size:]
	}
	return messageType
}
