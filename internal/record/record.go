// Package record finds the records of an answer that is no event stream: its
// lines of JSON, or its frames in AWS's binary format.
package record

import (
	"bytes"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

// FramesType is the media type of AWS's frames.
const FramesType = "application/vnd.amazon.eventstream"

// LinesTypes are the media types that say, with no rules to go by, that a body is JSON lines.
const LinesTypes = "application/x-ndjson,application/ndjson,application/jsonl,application/x-jsonl," +
	"application/jsonlines,application/x-jsonlines,application/stream+json"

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

// Tail describes the unfinished line or frame in which a body has ended, as [sse.ShapeOf] does an event.
func Tail(raw []byte, isFrame, delimited bool) (sse.Block, sse.Shape) {
	data := bytes.TrimSpace(raw)
	switch {
	case len(raw) == 0:
		return sse.Block{Kind: sse.Comment}, sse.NoTail
	case isFrame:
		return sse.Block{Raw: raw}, sse.HalfTail
	case len(data) == 0:
		return sse.Block{Raw: raw, Kind: sse.Comment}, sse.CommentTail
	}
	return sse.Block{Raw: raw, Data: data}, sse.ShapeOf(&sse.Block{Raw: data, Data: data}, delimited)
}

// IsFrames reports whether a media type's records are frames. Those of all others are lines.
func IsFrames(mediaType string) bool { return HasType(mediaType, FramesType) }

// HasType reports whether a Content-Type names one of these media types, which are
// separated by commas. It does not allocate.
func HasType(contentType, mediaTypes string) bool {
	name := sse.WithoutParameters(contentType)
	for mediaType := range strings.SplitSeq(mediaTypes, ",") {
		if strings.EqualFold(name, sse.WithoutParameters(mediaType)) {
			return true
		}
	}
	return false
}
