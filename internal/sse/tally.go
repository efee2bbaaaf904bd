package sse

import "bytes"

// tallyLine is how much of a line a Tally keeps.
const tallyLine = 1 << 10

// A Tally counts the events of a stream that nobody holds back, in constant
// memory. The zero value is ready to use.
type Tally struct {
	// Events is the number of whole events so far.
	Events int64
	// ID is the id in force after the last whole block; empty if it was over 1 KiB.
	ID []byte

	line, id       []byte // the start of the unfinished line; the unfinished block's id
	hasID, hasData bool
	begun, afterCR bool
	clippedNUL     bool // the line has a NUL past tallyLine, so it is no id
}

// Add takes in the next bytes of the stream.
func (t *Tally) Add(p []byte) {
	for from, end, noCR := 0, 0, 0; from < len(p); from = end + 1 {
		end, noCR = lineEnd(p, from, noCR)
		line := p[from:min(end, from+tallyLine-len(t.line))]
		if excess := p[from+len(line) : end]; len(excess) > 0 && !validID(excess) {
			t.clippedNUL = true
		}
		if end == len(p) {
			t.line = append(t.line, line...)
			t.afterCR = false
			return
		}
		secondHalf := t.afterCR && end == from && p[end] == '\n'
		t.afterCR = p[end] == '\r'
		if secondHalf {
			continue
		}
		if len(t.line) > 0 {
			line = append(t.line, line...)
			t.line = line[:0]
		}
		t.addLine(line)
		t.clippedNUL = false
	}
}

func (t *Tally) addLine(line []byte) {
	clipped := len(line) == tallyLine
	if !t.begun {
		t.begun = true
		line = bytes.TrimPrefix(line, []byte(bom))
	}
	switch name, at := field(line); {
	case len(line) == 0:
		if t.hasData {
			t.Events++
		}
		if t.hasID {
			t.ID, t.id = t.id, t.ID
		}
		t.hasID = false
		t.hasData = false
	case name == dataField:
		t.hasData = true
	case name == idField && validID(line) && !t.clippedNUL:
		t.id = t.id[:0]
		if !clipped {
			t.id = append(t.id, line[at:]...)
		}
		t.hasID = true
	}
}
