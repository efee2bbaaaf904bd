// Package jsonline prints each event as a line of JSON, with the very bytes that encoding/json
// gives when it leaves HTML alone.
//
// An event's data is mostly JSON itself, and so full of quotes. The libraries branch at each one,
// and take longer over that than tail takes for all else. So a line is first drafted from a table,
// and goes to the library only if a check of the draft fails.
package jsonline

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"

	"github.com/segmentio/asm/ascii"
	"github.com/segmentio/asm/utf8"

	"github.com/stitch/stitch/transport"
)

// Append appends a line for each event, and moves the event's End to where that line ends in the result.
func Append(dst []byte, events []transport.RawMessage) []byte {
	// One check of many lines is far quicker than one of each.
	if text := draft(dst, events); isFinal(text[len(dst):]) {
		return text
	}
	for i := range events {
		e, text := &events[i], draft(dst, events[i:i+1])
		if !isFinal(text[len(dst):]) {
			text = appendJSON(text[:len(dst)], line{string(e.Cursor), cmp.Or(string(e.Type), "message"), string(e.Data)})
		}
		dst, e.End = text, len(text)
	}
	return dst
}

type line struct {
	ID    string `json:"id"`
	Event string `json:"event"`
	Data  string `json:"data"`
}

func appendJSON[T line | string](dst []byte, value T) []byte {
	text := bytes.NewBuffer(dst)
	encoder := json.NewEncoder(text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // strings cannot fail
	return text.Bytes()
}

// draft is Append, for lines that may not be final.
func draft(dst []byte, events []transport.RawMessage) []byte {
	table := sharedTable()
	for i := range events {
		e := &events[i]
		dst = table.escape(append(dst, `{"id":"`...), e.Cursor)
		if len(e.Type) == 0 {
			dst = append(dst, `","event":"message","data":"`...)
		} else {
			dst = append(table.escape(append(dst, `","event":"`...), e.Type), `","data":"`...)
		}
		dst = append(table.escape(dst, e.Data), "\"}\n"...)
		e.End = len(dst)
	}
	return dst
}

// isFinal reports whether a draft needs no other escapes.
func isFinal(draft []byte) bool {
	// On text that is not ASCII, this package is ten times as quick as unicode/utf8.
	return ascii.Valid(draft) || utf8.Valid(draft) && !hasSeparator(draft)
}

// hasSeparator looks for U+2028 and U+2029, at which some readers end a line. They are E2 80 A8 and E2 80 A9, and
// start as dashes and curly quotes do, at each of which bytes.Contains would stop. This tries eight places at once.
func hasSeparator(text []byte) bool {
	const each = 0x0101010101010101
	if has := func(c byte) bool { return bytes.IndexByte(text, c) >= 0 }; !has(0xE2) || !has(0xA8) && !has(0xA9) {
		return false
	}
	var zeros uint64
	for ; len(text) >= 10; text = text[8:] {
		first, second, third := binary.LittleEndian.Uint64(text), binary.LittleEndian.Uint64(text[1:]), binary.LittleEndian.Uint64(text[2:])
		differs := (first ^ each*0xE2) | (second ^ each*0x80) | (third&^each ^ each*0xA8)
		zeros |= (differs - each) &^ differs // sets a top bit only if a byte is zero
	}
	return zeros&(each*0x80) != 0 || bytes.ContainsAny(text, "\u2028\u2029")
}
