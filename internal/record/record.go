// Package record finds the records of an answer that is no event stream: its
// lines of JSON, or its frames in AWS's binary format.
package record

import "strings"

// FramesType is the media type of AWS's frames.
const FramesType = "application/vnd.amazon.eventstream"

// A Record is one line or frame. Its slices point into the scanned bytes.
type Record struct {
	// Type is a frame's event type, or else its message type, such as "exception".
	Type []byte
	// Data is a frame's payload, or a line without the space around it. It is nil for a blank line.
	Data []byte
}

// A Splitter follows one answer.
type Splitter interface {
	// Next describes the record at the start of buf in r, and returns its size. If that
	// is 0, the record is not whole yet, and the next call's buf must start with this one.
	Next(buf []byte, r *Record) (size int, err error)
}

// NewSplitter returns the Splitter for a media type.
func NewSplitter(mediaType string) Splitter {
	if IsFrames(mediaType) {
		return frames{}
	}
	return new(lines)
}

// IsFrames reports whether a media type's records are frames. Those of all others are lines.
func IsFrames(mediaType string) bool { return HasType(mediaType, FramesType) }

// HasType reports whether a Content-Type names a media type. It does not allocate.
func HasType(contentType, mediaType string) bool {
	return strings.EqualFold(withoutParameters(contentType), withoutParameters(mediaType))
}

func withoutParameters(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.TrimSpace(name)
}
