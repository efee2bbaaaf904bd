// Package event is the form in which the relay stores one event: its lines, with no id and no blank line.
package event

import "bytes"

const (
	typeField, dataField = "event: ", "data: "
	// rawMark opens a piece of a body that is labelled an event stream, but is none.
	// No event opens with it, since comments are not stored.
	rawMark = ':'
)

// Append appends an event to dst. Its type or data may be nil. Lines of text that are not SSE
// share the block of the event that follows them, since some SDKs fail on a block with no data.
func Append(dst, text, eventType, data []byte, multiline bool) []byte {
	dst = append(dst, text...)
	if eventType != nil {
		dst = appendLine(dst, typeField, eventType)
	}
	if multiline {
		for line := range bytes.SplitSeq(data, []byte{'\n'}) {
			dst = appendLine(dst, dataField, line)
		}
	} else if data != nil {
		dst = appendLine(dst, dataField, data)
	}
	return dst
}

func appendLine(dst []byte, field string, value []byte) []byte {
	dst = append(dst, field...)
	dst = append(dst, value...)
	return append(dst, '\n')
}

// OpensWithText reports whether an event's first line is not SSE.
func OpensWithText(event []byte) bool {
	return !bytes.HasPrefix(event, []byte(dataField)) && !bytes.HasPrefix(event, []byte(typeField))
}

// Data returns the data of an event that has one line of it.
func Data(event []byte) []byte {
	_, data, _ := bytes.Cut(event, []byte(dataField))
	return bytes.TrimSuffix(data, []byte{'\n'})
}

// AppendRaw appends a piece of a raw body to dst, as one event.
func AppendRaw(dst, piece []byte) []byte { return append(append(dst, rawMark), piece...) }

// Raw undoes AppendRaw. It reports false for any other event.
func Raw(event []byte) (piece []byte, ok bool) {
	if len(event) == 0 || event[0] != rawMark {
		return nil, false
	}
	return event[1:], true
}
