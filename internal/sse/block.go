// Package sse is the project's one parser of the text/event-stream format, as
// the WHATWG HTML standard defines it: bytes in, block boundaries and fields out.
package sse

import (
	"bytes"
	"iter"
	"math"
	"time"
)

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
	// Data is, from a Scanner, only the first data line's value. Package frame joins them.
	Data []byte
	Kind Kind
	// Multiline is set when there are several data lines.
	Multiline bool
}

// IsEvent reports whether a browser would dispatch the block.
func (b *Block) IsEvent() bool { return b.Data != nil }

// AppendData appends an event's data lines, joined by LF, to dst.
func (b *Block) AppendData(dst []byte) []byte {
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

const bom = "\xEF\xBB\xBF"

type fieldName uint8

const (
	noField fieldName = iota
	dataField
	idField
	eventField
	retryField
)

// field names the field on a line, and says where its value starts.
func field(line []byte) (name fieldName, at int) {
	switch {
	case len(line) >= 4 && string(line[:4]) == "data":
		return fieldAt(line, dataField, 4)
	case len(line) >= 2 && string(line[:2]) == "id":
		return fieldAt(line, idField, 2)
	case len(line) >= 5 && string(line[:5]) == "event":
		return fieldAt(line, eventField, 5)
	case len(line) >= 5 && string(line[:5]) == "retry":
		return fieldAt(line, retryField, 5)
	}
	return noField, 0
}

// fieldAt finishes field, for a line whose first at bytes spell name.
func fieldAt(line []byte, name fieldName, at int) (fieldName, int) {
	switch {
	case at == len(line):
		return name, at
	case line[at] != ':':
		return noField, 0
	case at+1 < len(line) && line[at+1] == ' ':
		return name, at + 2
	}
	return name, at + 1
}

// validID applies the standard's rule that an id holding NUL is ignored.
func validID(id []byte) bool { return bytes.IndexByte(id, 0) < 0 }

// parseRetry reads a retry value: milliseconds, digits only. It saturates.
func parseRetry(value []byte) (time.Duration, bool) {
	const most = math.MaxInt64 / int64(time.Millisecond)
	var ms int64
	for _, c := range value {
		if c < '0' || c > '9' {
			return 0, false
		}
		ms = min(ms*10+int64(c-'0'), most)
	}
	return time.Duration(ms) * time.Millisecond, len(value) > 0
}

// lineEnd finds the first CR or LF in buf[from:], or returns len(buf).
//
// buf[from:noCR] is known to hold no CR. The caller passes the returned mark
// back in, so that an LF stream is searched for CR once a read, not once a line.
func lineEnd(buf []byte, from, noCR int) (end, mark int) {
	noCR = max(noCR, from)
	if noCR < len(buf) && buf[noCR] != '\r' {
		if i := bytes.IndexByte(buf[noCR:], '\r'); i >= 0 {
			noCR += i
		} else {
			noCR = len(buf)
		}
	}
	if i := bytes.IndexByte(buf[from:noCR], '\n'); i >= 0 {
		return from + i, noCR
	}
	return noCR, noCR
}

// lines yields the lines of buf that are not blank, without their line ends.
func lines(buf []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for from, end, noCR := 0, 0, 0; from < len(buf); from = end + 1 {
			end, noCR = lineEnd(buf, from, noCR)
			if end > from && !yield(buf[from:end]) {
				return
			}
		}
	}
}
