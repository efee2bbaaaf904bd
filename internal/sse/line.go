package sse

import (
	"bytes"
	"iter"
	"math"
	"time"
)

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
