package main

import (
	"encoding/binary"
	"fmt"
	"math/bits"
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
		if len(s) >= 8 {
			// Copy eight bytes, and keep those before the first that needs a look.
			word := binary.LittleEndian.Uint64([]byte(s[:8]))
			dst = binary.LittleEndian.AppendUint64(dst, word)
			plain := bits.TrailingZeros64(needsLook(word)) / 8
			dst, s = dst[:len(dst)-8+plain], s[plain:]
			if plain == 8 {
				continue
			}
		}
		size := 1
		switch c := s[0]; {
		case c == '"' || c == '\\':
			dst = append(dst, '\\', c)
		case c >= ' ' && c < utf8.RuneSelf:
			dst = append(dst, c)
		default:
			dst, size = appendRune(dst, s)
		}
		s = s[size:]
	}
	return dst
}

// needsLook sets the top bit of the lowest byte of word that is a quote, a backslash,
// a control character or not ASCII. It may set those of higher bytes too.
func needsLook(word uint64) uint64 {
	const each = 0x0101010101010101
	return (word | (word - each*' ') | ((word ^ each*'"') - each) | ((word ^ each*'\\') - each)) & (each * 0x80)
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
