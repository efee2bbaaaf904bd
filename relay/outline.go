package relay

import (
	"bytes"
	"strings"
)

const (
	// smallBody is the largest body that is its own outline.
	smallBody = 16 << 10
	// largestOutline bounds what is kept of a larger one. Past it, only the top level is.
	largestOutline = 64 << 10
	// outlineDepth reaches the members of each message in a list of messages.
	outlineDepth = 3
	// A string is kept if it is no longer than this, as it is written. At the top
	// level there is room for a name in which every byte is escaped.
	longestTopString, longestInnerString = 6 * maxLabelSize, 128
)

// outline returns what the relay and the protocols may need to know of a JSON body,
// without a copy of all of it. Long strings are replaced and deep values emptied, so
// the result is JSON of the same shape. It is nil for a large body that is no JSON.
func outline(pieces [][]byte) []byte {
	if sizeOf(pieces) <= smallBody {
		return bytes.TrimPrefix(bytes.Join(pieces, nil), []byte("\uFEFF"))
	}
	start := bytes.TrimLeft(pieces[0], "\uFEFF \t\r\n")
	if len(start) == 0 || (start[0] != '{' && start[0] != '[') {
		return nil
	}
	for _, depth := range []int{outlineDepth, 1} {
		o := outliner{keep: depth}
		fits := o.add(start)
		for _, piece := range pieces[1:] {
			fits = fits && o.add(piece)
		}
		if fits {
			return o.out
		}
	}
	return nil
}

// An outliner copies JSON down to the depth keep.
type outliner struct {
	keep int
	out  []byte

	depth             int
	inString, escaped bool
	stringAt, length  int // of the latest string: where its text starts in out, and its length so far
}

// add reports false once the outline is too large.
func (o *outliner) add(piece []byte) bool {
	for _, c := range piece {
		if o.inString {
			o.addToString(c)
			continue
		}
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
			o.inString = true
			o.stringAt = len(o.out)
			o.length = 0
		}
	}
	return len(o.out) <= largestOutline
}

func (o *outliner) addToString(c byte) {
	o.inString = o.escaped || c != '"'
	o.escaped = !o.escaped && c == '\\'
	longest, standIn := longestInnerString, ""
	if o.depth == 1 {
		longest, standIn = longestTopString, tooLongForALabel
	}
	switch {
	case o.depth > o.keep:
	case o.inString:
		if o.length++; o.length <= longest {
			o.out = append(o.out, c)
		}
	case o.length <= longest:
		o.out = append(o.out, c)
	default:
		o.out = append(append(o.out[:o.stringAt], standIn...), c)
	}
}

var tooLongForALabel = strings.Repeat("x", maxLabelSize+1)
