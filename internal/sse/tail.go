package sse

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Done is the data with which many servers end a stream.
const Done = "[DONE]"

// A Shape says how finished a tail looks: the bytes after a connection's last
// whole block. Many servers leave the blank line off their last event, and a
// cut can look just the same.
type Shape uint8

// The shapes, from the least finished event to the most.
const (
	NoTail        Shape = iota
	CommentTail         // an unfinished comment
	HalfTail            // it stops where no server would
	PlausibleTail       // it stops in a line of plain text, and HTTP says that the body is whole
	WholeTail           // it stops after a line, a JSON object or [DONE]
)

// Delimited reports whether a clean end of resp's body is the sender's doing. A body
// with neither length nor chunks ends the same way when it is cut.
func Delimited(resp *http.Response) bool {
	return resp.ProtoMajor != 1 || resp.ContentLength >= 0 || resp.Uncompressed ||
		slices.Contains(resp.TransferEncoding, "chunked")
}

// ShapeOf judges the tail of a body that ended cleanly, with its data joined; see [Delimited].
func ShapeOf(tail *Block, delimited bool) Shape {
	if len(tail.Raw) == 0 {
		return NoTail
	}
	text := tail.Data
	if tail.Kind == Text {
		text = tail.Raw
	}
	last := tail.Raw[len(tail.Raw)-1]
	object := bytes.HasPrefix(text, []byte("{")) || bytes.HasPrefix(text, []byte("[{")) || bytes.HasPrefix(text, []byte(`["`))
	switch {
	case tail.Kind == Comment:
		return CommentTail
	case last == '\n' || last == '\r':
		return WholeTail
	case !bytes.HasSuffix(tail.Raw, text[bytes.LastIndexByte(text, '\n')+1:]):
		return HalfTail // it stops in a line after the data
	case string(text) == Done, object && json.Valid(text):
		return WholeTail
	case !delimited, object, strings.HasPrefix(Done, string(text[:min(len(text), len(Done)+1)])), tail.Kind == Text && StartsField(text):
		return HalfTail
	}
	return PlausibleTail
}

// StartsField reports whether an unfinished line stops inside the name of a field.
func StartsField(text []byte) bool {
	for _, name := range [...]string{"data", "id", "event", "retry", bom} {
		if len(text) < len(name) && strings.HasPrefix(name, string(text)) {
			return true
		}
	}
	return false
}

// An Opening is what the first bytes of a body, or of a line, show it to be.
type Opening uint8

// The openings.
const (
	Undecided Opening = iota // white space so far, or a part of a field's name
	AsEvents                 // a field or a comment
	AsText
)

// OpeningOf judges start, which is all that has come so far.
func OpeningOf(start []byte) Opening {
	start = bytes.TrimLeft(bytes.TrimPrefix(start, []byte(bom)), " \t\r\n")
	line := start[:min(len(start), len("event:"))]
	end := bytes.IndexAny(line, "\r\n")
	if end >= 0 {
		line = line[:end]
	}
	switch name, _ := field(line); {
	case end < 0 && (StartsField(line) || name != noField && !bytes.Contains(line, []byte(":"))):
		return Undecided
	case name != noField || line[0] == ':':
		return AsEvents
	}
	return AsText
}
