package frame

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"

	"github.com/stitch/stitch/internal/failure"
	"github.com/stitch/stitch/internal/sse"
)

// FramesType is the media type of AWS's frames.
const FramesType = "application/vnd.amazon.eventstream"

// LinesTypes are the media types that say, with no rules to go by, that a body is JSON lines.
const LinesTypes = "application/x-ndjson,application/ndjson,application/jsonl,application/x-jsonl," +
	"application/jsonlines,application/x-jsonlines,application/stream+json"

// A lineScanner follows the unfinished line, and looks at no byte of it twice.
type lineScanner struct {
	searched  int // for an LF
	at, depth int // in a JSON object
	inString  bool
}

// next returns the size of the line that opens buf, or 0. With objects, a line is whole as soon as it is
// a JSON object: a server may send the LF only with the next line, and none after the last.
func (s *lineScanner) next(buf []byte, objects bool) (size int) {
	switch end := bytes.IndexByte(buf[s.searched:], '\n'); {
	case end >= 0:
		size = s.searched + end + 1
	case !objects:
	case bytes.HasPrefix(buf, []byte("{")):
		// Most reads that stop inside a line stop elsewhere, and cost no scan.
		if bytes.HasSuffix(buf, []byte("}")) || bytes.HasSuffix(buf, []byte("}\r")) {
			size = s.objectSize(buf)
		}
	default:
		size = len(buf) - len(bytes.TrimLeft(buf, " \t\r"))
	}
	if s.searched = len(buf); size > 0 {
		*s = lineScanner{}
	}
	return size
}

// objectSize returns 0 until the object has closed.
func (s *lineScanner) objectSize(buf []byte) int {
	for ; s.at < len(buf); s.at++ {
		switch c := buf[s.at]; {
		case c == '"':
			s.inString = !s.inString
		case s.inString && c == '\\':
			s.at++
		case s.inString:
		case c == '{':
			s.depth++
		case c == '}':
			if s.depth--; s.depth == 0 {
				return s.at + 1
			}
		}
	}
	return 0
}

// describeLine takes a line, less the space around it, for an event's data, and a blank one for a comment.
func describeLine(line []byte, b *sse.Block) {
	b.Raw, b.Kind = line, sse.Fields
	if n := len(line); n > 2 && line[0] == '{' && string(line[n-2:]) == "}\n" {
		b.Data = line[:n-1] // most lines, faster
	} else if b.Data = bytes.TrimSpace(line); b.Data == nil {
		b.Kind = sse.Comment
	}
}

// A frame is a prelude, headers, a payload and a checksum of all those. The prelude
// is the frame's size, its headers' size and a checksum of both, in four bytes each.
const preludeSize, checksumSize = 12, 4

var malformed = &failure.Problem{Sentinel: failure.ErrNotResumable, Cause: errors.New("the server sent something that is no frame")}

// nextFrame describes the frame that opens buf, if it is whole. It checks a size before it waits
// for that many bytes, and leaves the checksums of a whole frame to the SDK.
func nextFrame(buf []byte, b *sse.Block) (found bool, err error) {
	if len(buf) < preludeSize {
		return false, nil
	}
	size := uint64(binary.BigEndian.Uint32(buf))
	payloadAt := preludeSize + uint64(binary.BigEndian.Uint32(buf[4:]))
	switch {
	case payloadAt+checksumSize > size:
		return false, malformed
	case size <= uint64(len(buf)):
		b.Raw, b.Type, b.Data = buf[:size], typeOf(buf[preludeSize:payloadAt]), buf[payloadAt:size-checksumSize]
		return true, nil
	case crc32.ChecksumIEEE(buf[:8]) != binary.BigEndian.Uint32(buf[8:]):
		return false, malformed
	}
	return false, nil
}

// valueSizes has the size of a header's value, by the number of its type: true, false, four
// integers, bytes, a string, a time and a UUID. Bytes and strings open with their own size.
var valueSizes = [...]int{0, 0, 1, 2, 4, 8, ownSize, ownSize, 8, 16}

const ownSize = -1

// typeOf returns a frame's event type, or else its message type, such as "exception". It reads headers
// as far as they make sense. Each is its name's size, its name, a type and a value.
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
