package main

import (
	"github.com/stitch/stitch/cmd/stitch/internal/jsonline"
	"github.com/stitch/stitch/transport"
)

// A format appends what is to be printed of some events, and moves each one's End to where it ends there.
type format func(dst []byte, events []transport.RawMessage) []byte

var formats = map[string]format{"raw": nil, "json": jsonline.Append, "data": formatData}

func formatData(dst []byte, events []transport.RawMessage) []byte {
	for i := range events {
		dst = append(append(dst, events[i].Data...), '\n')
		events[i].End = len(dst)
	}
	return dst
}
