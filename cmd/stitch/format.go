package main

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stitch/stitch/transport"
)

// A format appends what is to be printed of an event.
type format func(dst []byte, m *transport.RawMessage) []byte

func formatData(dst []byte, m *transport.RawMessage) []byte {
	return append(append(dst, m.Data...), '\n')
}

func formatJSON(dst []byte, m *transport.RawMessage) []byte {
	dst = appendEscaped(append(dst, `{"id":"`...), m.Cursor)
	if string(m.Type) == "message" {
		dst = append(dst, `","event":"message","data":"`...)
	} else {
		dst = append(appendEscaped(append(dst, `","event":"`...), m.Type), `","data":"`...)
	}
	return append(appendEscaped(dst, m.Data), "\"}\n"...)
}

// appendEscaped appends the inside of a JSON string, as encoding/json writes it with no HTML
// escapes. That package would take several times what all the rest of tail does, so it
// gets only the strings that a table cannot serve.
func appendEscaped(dst, s []byte) []byte {
	from, seen := len(dst), tally(0)
	for rest := s; len(rest) > 0; rest = rest[min(len(rest), pieceSize):] {
		dst = slices.Grow(dst, len(escaped{}))
		t := (*escaped)(dst[len(dst):cap(dst)]).fill(rest[:min(len(rest), pieceSize)])
		dst, seen = dst[:len(dst)+int(t&0xff)], seen|t
	}
	isPlainUTF8 := func() bool {
		return utf8.Valid(s) && !bytes.Contains(s, []byte("\u2028")) && !bytes.Contains(s, []byte("\u2029"))
	}
	if seen < notASCII || (seen < longEscape && isPlainUTF8()) {
		return dst
	}
	var quoted bytes.Buffer
	encoder := json.NewEncoder(&quoted)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(string(s)) // a string cannot fail
	return append(dst[:from], quoted.Bytes()[len(`"`):quoted.Len()-len("\"\n")]...)
}

// A tally counts the bytes written in its low byte, and above that the bytes of two kinds.
type tally uint32

const notASCII, longEscape tally = 1 << 8, 1 << 16

// escapes has what is written for each byte, and what that adds to a tally.
var escapes = func() (table struct {
	text  [256][2]byte
	count [256]tally
}) {
	for c := range table.text {
		table.text[c][0], table.count[c] = byte(c), 1
		switch short := strings.IndexByte("\"\\\n\r\t", byte(c)); {
		case short >= 0:
			table.text[c], table.count[c] = [2]byte{'\\', `"\nrt`[short]}, 2
		case c < ' ':
			table.count[c] += longEscape
		case c >= utf8.RuneSelf:
			table.count[c] += notASCII
		}
	}
	return table
}()

// escaped has room for a piece, and for a write at any offset that fits a byte. So none needs a bounds check.
type escaped [256 + 8]byte

const pieceSize = 120

func (out *escaped) fill(piece []byte) (t tally) {
	for ; len(piece) > 8; piece = piece[8:] {
		// One subtraction sets the top bit of a control character or a quote, and the other that of a backslash.
		const each = 0x0101010101010101
		if word := binary.LittleEndian.Uint64(piece); (word|((word^each*0x02)-each*0x21)|((word^each*'\\')-each))&(each*0x80) == 0 {
			*(*[8]byte)(out[t&0xff:]) = [8]byte(piece)
			t += 8
			continue
		}
		t = out.put(piece[3], out.put(piece[2], out.put(piece[1], out.put(piece[0], t))))
		t = out.put(piece[7], out.put(piece[6], out.put(piece[5], out.put(piece[4], t))))
	}
	for _, c := range piece {
		t = out.put(c, t)
	}
	return t
}

func (out *escaped) put(c byte, t tally) tally {
	*(*[2]byte)(out[t&0xff:]) = escapes.text[c]
	return t + escapes.count[c]
}
