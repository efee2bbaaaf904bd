// Package sse is the project's one parser of the text/event-stream format, as
// the WHATWG HTML standard defines it: bytes in, block boundaries and fields out.
package sse

import "bytes"

// Kind says what a Block holds.
type Kind uint8

const (
	// Fields runs from a data, id, event or retry line to the next blank line.
	Fields Kind = iota
	// Comment is one comment or blank line between events.
	Comment
	// Text is one line between events that is neither a comment nor a known field.
	Text
	// BOM is the byte order mark that opens a connection.
	BOM
	// LineFeed is the late second half of a CRLF whose CR ended the block before.
	LineFeed
)

// A Block is the smallest piece of a stream that stands on its own. Its slices
// point into the scanned bytes, and are nil for a field that is absent.
type Block struct {
	Raw  []byte
	ID   []byte
	Type []byte
	// Data is the value of the first data line. See Multiline.
	Data []byte
	Kind Kind
	// Multiline is set when there are more data lines, which AppendData joins.
	Multiline bool
}

// IsEvent reports whether a browser would dispatch the block.
func (b *Block) IsEvent() bool { return b.Data != nil }

// AppendData appends the block's data lines, joined by LF, to dst.
func (b *Block) AppendData(dst []byte) []byte {
	if !b.Multiline {
		return append(dst, b.Data...)
	}
	for line := range lines(b.Raw) {
		if name, at := field(line); name == dataField {
			dst = append(append(dst, line[at:]...), '\n')
		}
	}
	return dst[:len(dst)-1]
}

// AppendText appends the block's lines that are not SSE to dst, each with an LF.
// Lines of white space are left out.
func (b *Block) AppendText(dst []byte) []byte {
	if b.Kind != Text && b.Kind != Fields {
		return dst
	}
	for line := range lines(b.Raw) {
		if name, _ := field(line); name == noField && line[0] != ':' && len(bytes.TrimSpace(line)) > 0 {
			dst = append(append(dst, line...), '\n')
		}
	}
	return dst
}

// JoinedData returns all of the block's data. It allocates only for Multiline.
func (b *Block) JoinedData() []byte {
	if !b.Multiline {
		return b.Data
	}
	return b.AppendData(make([]byte, 0, len(b.Raw)))
}
