package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/stitch/stitch/transport"
)

// A format appends what is to be printed of an event.
type format func(dst []byte, m *transport.Message) []byte

func formatData(dst []byte, m *transport.Message) []byte { return append(append(dst, m.Data...), '\n') }

func formatJSON(dst []byte, m *transport.Message) []byte {
	dst = appendEscaped(append(dst, `{"id":"`...), m.Cursor)
	dst = appendEscaped(append(dst, `","event":"`...), m.Type)
	dst = appendEscaped(append(dst, `","data":"`...), m.Data)
	return append(dst, "\"}\n"...)
}

// appendEscaped appends the inside of a JSON string, as encoding/json writes it with no
// HTML escapes. That package would take several times what all the rest of tail does.
func appendEscaped(dst []byte, s string) []byte {
	for len(s) > 0 {
		var size int
		if dst, size = appendASCII(dst, s); size < len(s) {
			s = s[size:]
			dst, size = appendRune(dst, s)
		}
		s = s[size:]
	}
	return dst
}

// escapes has what is written for each printable ASCII byte: two bytes, and above them how many count.
var escapes = func() (table [256]uint32) {
	for c := uint32(' '); c < utf8.RuneSelf; c++ {
		table[c] = 1<<16 | c
	}
	table['"'], table['\\'] = 2<<16|'"'<<8|'\\', 2<<16|'\\'<<8|'\\'
	return table
}()

// appendASCII takes the printable ASCII from the start of s, eight bytes at a time where it can.
func appendASCII(dst []byte, s string) (_ []byte, size int) {
	const each = 0x0101010101010101
	n := len(dst)
	dst = slices.Grow(dst, 2*len(s)+32)
	dst = dst[:cap(dst)]
	for ; size+8 <= len(s); size += 8 {
		word := binary.LittleEndian.Uint64([]byte(s[size : size+8]))
		if (word|(word-each*' '))&(each*0x80) != 0 { // a byte is not ASCII, or is below a space
			break
		}
		out := (*[32]byte)(dst[n:])
		if (((word^each*'"')-each)|((word^each*'\\')-each))&(each*0x80) == 0 { // none is a quote or a backslash
			binary.LittleEndian.PutUint64(out[:], word)
			n += 8
			continue
		}
		var at uint32
		for range 8 {
			escape := escapes[byte(word)]
			binary.LittleEndian.PutUint16(out[at&15:], uint16(escape))
			at += escape >> 16
			word >>= 8
		}
		n += int(at)
	}
	for ; size < len(s) && escapes[s[size]] != 0; size++ {
		escape := escapes[s[size]]
		binary.LittleEndian.PutUint16(dst[n:], uint16(escape))
		n += int(escape >> 16)
	}
	return dst[:n], size
}

// appendRune takes a control character, or one that is not ASCII, from the start of s.
func appendRune(dst []byte, s string) (_ []byte, size int) {
	r, size := utf8.DecodeRuneInString(s)
	if i := slices.Index([]rune{'\n', '\r', '\t', '\b', '\f'}, r); i >= 0 {
		return append(dst, '\\', "nrtbf"[i]), size
	}
	if r < ' ' || r == '\u2028' || r == '\u2029' || (r == utf8.RuneError && size == 1) {
		return fmt.Appendf(dst, `\u%04x`, r), size
	}
	return append(dst, s[:size]...), size
}
