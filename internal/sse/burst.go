package sse

import (
	"bytes"
	"encoding/binary"
	"math/bits"
)

// word is how many bytes Burst looks at in one step.
const word = 8

// A SimpleEvent is an event of the shape that nearly every stream is made of: one line
// of data, perhaps an id and a type, and lines that end in LF or CRLF. It holds
// offsets into the buffer that Burst was given.
type SimpleEvent struct {
	End           int
	id, typ, data span
}

// Fields returns the event's values, as a Block would hold them.
func (e *SimpleEvent) Fields(buf []byte) (id, typ, data []byte) {
	return e.id.in(buf), e.typ.in(buf), buf[e.data.from:e.data.to:e.data.to]
}

// Describe is Fields for all of a Block. The event starts at buf[from].
func (e *SimpleEvent) Describe(buf []byte, from int, b *Block) {
	b.ID, b.Type, b.Data = e.Fields(buf)
	b.Raw, b.Kind, b.Multiline = buf[from:e.End], Fields, false
}

// HasType reports whether the event has an event field.
func (e *SimpleEvent) HasType() bool { return e.typ.to > 0 }

// Burst is a shortcut for many calls of Next. It finds the simple events at the
// start of buf, as many as fit in out, and returns that part of out. The next
// call, of either method, must start where the last of them ends. Whatever is
// unfinished or of another shape, it leaves to Next.
func (s *Scanner) Burst(buf []byte, out []SimpleEvent) []SimpleEvent {
	if s.open.searched > 0 || !s.begun || s.afterCR || s.loneCR {
		return nil
	}
	var n, end, crs int
	for ; n < len(out); n++ {
		found := out[n].scan(buf, end)
		if found < 0 {
			break
		}
		end = out[n].End
		crs += found
	}
	// scan looks only for LF. One count proves that no lone CR ended a line before it.
	if n == 0 || bytes.Count(buf[:end], []byte{'\r'}) != crs {
		return nil
	}
	s.crlf = buf[end-2] == '\r'
	s.noCR = max(s.noCR-end, 0)
	return out[:n]
}

// scan reads the event at buf[at:]. It returns how many of its lines end in CRLF, or -1.
func (e *SimpleEvent) scan(buf []byte, at int) (crs int) {
	*e = SimpleEvent{}
	for at+word <= len(buf) {
		var end int
		switch head := (*[word]byte)(buf[at : at+word]); {
		case string(head[:4]) == "id: ":
			end = shortEnd(buf, at+4)
			e.id = span{at + 4, end}
		case string(head[:6]) == "data: " && e.data.to == 0:
			end = at + bytes.IndexByte(buf[at:], '\n')
			if end < at {
				return -1
			}
			if buf[end-1] == '\r' {
				end--
			}
			e.data = span{at + 6, end}
		case string(head[:7]) == "event: ":
			end = shortEnd(buf, at+7)
			e.typ = span{at + 7, end}
		default:
			return -1
		}

		switch left := len(buf) - end; {
		case left >= 2 && string(buf[end:end+2]) == "\n\n" && e.data.to > 0:
			e.End = end + 2
			return crs
		case left >= 1 && buf[end] == '\n':
			at = end + 1
		case left >= 4 && string(buf[end:end+4]) == "\r\n\r\n" && e.data.to > 0:
			e.End = end + 4
			return crs + 2
		case left >= 2 && string(buf[end:end+2]) == "\r\n":
			at = end + 2
			crs++
		default:
			return -1
		}
	}
	return -1
}

// shortEnd passes over a short value a word at a time, which beats a call of
// bytes.IndexByte. It stops at CR, LF or NUL, or at one of the rare bytes between
// them. Too near the end of buf to go on, it returns len(buf).
func shortEnd(buf []byte, at int) int {
	const ones = 0x0101010101010101
	for ; at+word <= len(buf); at += word {
		w := binary.LittleEndian.Uint64(buf[at : at+word])
		// The first byte whose top bit this subtraction turns on is the first one up to CR.
		if low := (w - ones*('\r'+1)) &^ w & (ones * 0x80); low != 0 {
			return at + bits.TrailingZeros64(low)/8
		}
	}
	return len(buf)
}
