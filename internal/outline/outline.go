// Package outline cuts a request's JSON body down to its shape. Protocols and the relay
// need a few short fields of it, such as "stream" and "n", and a prompt can be megabytes.
package outline

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"
)

const (
	// smallBody is the largest body that is its own outline.
	smallBody = 16 << 10
	// largest bounds the outline of a larger one. Past it, only the top level is kept.
	largest = 64 << 10
	// levels reaches the members of each message in a list of messages.
	levels = 3
	// A string is kept if it is no longer than this, as it is written. At the top level
	// there is room for a chat's name of 256 bytes, even if every one is escaped.
	longestTopString, longestInnerString = 6 * 256, 128
)

// tooLong stands for a longer string at the top level, so that a name is refused and not taken for absent.
var tooLong = bytes.Repeat([]byte("x"), 257)

var buffers = sync.Pool{New: func() any { return new([2 * smallBody]byte) }}

// Of reads a body, and returns JSON of the same shape: long strings are replaced and deep
// values emptied. It returns nil for a large body that is no JSON, and if reading fails.
func Of(body io.Reader) []byte {
	buffer := buffers.Get().(*[2 * smallBody]byte)
	defer buffers.Put(buffer)

	n, err := fill(buffer[:], body)
	piece := bytes.TrimPrefix(buffer[:n], []byte("\uFEFF"))
	if err == io.EOF && n <= smallBody { //nolint:errorlint // only io.EOF itself is a clean end
		return bytes.Clone(piece)
	}
	if start := bytes.TrimSpace(piece); len(start) == 0 || (start[0] != '{' && start[0] != '[') {
		return nil
	}
	o := outliner{keep: levels}
	for o.add(piece) {
		switch err {
		case nil:
			n, err = body.Read(buffer[:])
			piece = buffer[:n]
		case io.EOF: //nolint:errorlint // as above
			return o.out
		default:
			return nil
		}
	}
	return nil
}

// fill is io.ReadFull, but leaves r's error as it is.
func fill(p []byte, r io.Reader) (n int, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = r.Read(p[n:])
		n += more
	}
	return n, err
}

// AsksForStream reports whether an outline has "stream": true. That is how the SDKs
// of LLM APIs ask, while their Accept header says application/json.
func AsksForStream(outline []byte) bool {
	var fields struct {
		Stream bool `json:"stream"`
	}
	return bytes.Contains(outline, []byte(`"stream"`)) && json.Unmarshal(outline, &fields) == nil && fields.Stream
}

// An outliner copies JSON down to the depth keep.
type outliner struct {
	keep int
	out  []byte

	depth             int
	inString, escaped bool // escaped: the next byte follows a backslash
	stringAt, length  int  // of the latest string: where its text starts in out, and its length so far
}

// add reports false once the outline is too large.
func (o *outliner) add(piece []byte) bool {
	for len(piece) > 0 {
		if o.inString {
			piece = o.addString(piece)
			continue
		}
		piece = o.addStructure(piece)
		if len(o.out) > largest && !o.keepTopLevel() {
			return false
		}
	}
	return true
}

// addStructure takes bytes until a string opens, and returns the rest.
func (o *outliner) addStructure(piece []byte) []byte {
	for i, c := range piece {
		if c == '}' || c == ']' {
			o.depth--
		}
		if o.depth <= o.keep && c > ' ' {
			o.out = append(o.out, c)
		}
		switch c {
		case '{', '[':
			o.depth++
		case '"':
			o.inString, o.stringAt, o.length = true, len(o.out), 0
			return piece[i+1:]
		}
	}
	return nil
}

// addString takes bytes until the string closes, and returns the rest.
func (o *outliner) addString(piece []byte) []byte {
	end := o.closingQuote(piece)
	o.inString = end == len(piece)
	if o.depth <= o.keep {
		longest, standIn := longestInnerString, []byte(nil)
		if o.depth == 1 {
			longest, standIn = longestTopString, tooLong
		}
		if o.length += end; o.length <= longest {
			o.out = append(o.out, piece[:end]...)
		} else if !o.inString {
			o.out = append(o.out[:o.stringAt], standIn...)
		}
		if !o.inString {
			o.out = append(o.out, '"')
		}
	}
	return piece[min(end+1, len(piece)):]
}

// closingQuote returns where the string ends, or len(piece). Nearly all of a large body
// passes here, so it jumps from quote to quote, and looks back for backslashes.
func (o *outliner) closingQuote(piece []byte) int {
	from := 0
	if o.escaped {
		from = 1
	}
	for {
		end := len(piece)
		if at := bytes.IndexByte(piece[from:], '"'); at >= 0 {
			end = from + at
		}
		run := end
		for run > from && piece[run-1] == '\\' {
			run--
		}
		o.escaped = (end-run)%2 == 1
		if !o.escaped || end == len(piece) {
			return end
		}
		from = end + 1
	}
}

// keepTopLevel empties the deeper values of what has been copied, and reports whether that makes it fit.
func (o *outliner) keepTopLevel() bool {
	if o.keep == 1 {
		return false
	}
	top := outliner{keep: 1}
	fits := top.add(o.out)
	o.keep, o.out, o.stringAt = 1, top.out, len(top.out)
	return fits
}
