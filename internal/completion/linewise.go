package completion

import (
	"bytes"
	"encoding/json"

	"github.com/stitch/stitch/internal/sse"
)

// Some servers of a known API put no blank line between their chunks, which clients that
// read by line do not miss. To SSE, their whole answer is one unfinished event.

// longestFirstChunk bounds the search for its line end, which is made after every read.
const longestFirstChunk = 16 << 10

// isLinewise reports whether unit opens such an answer: a data line that is a whole JSON
// object, and then another. An API that can resume must not be judged by half an event.
func (t *Tracker) isLinewise(unit []byte) bool {
	if rules := t.expected(); rules == nil || resumesLines(rules) {
		return false
	}
	line, rest, _ := bytes.Cut(unit[:min(len(unit), longestFirstChunk)], []byte("\n"))
	chunk, isData := bytes.CutPrefix(line, []byte("data:"))
	chunk = bytes.TrimSpace(chunk)
	return isData && bytes.HasPrefix(rest, []byte("data:")) && bytes.HasPrefix(chunk, []byte("{")) && json.Valid(chunk)
}

// seeLines takes each line of such an answer for an event, but the last, which it returns as the tail.
func (t *Tracker) seeLines(d *Disconnect) *Disconnect {
	data := d.Tail.JoinedData()
	last := bytes.LastIndexByte(data, '\n') + 1
	for line := range bytes.Lines(data[:last]) {
		_ = t.See(&sse.Block{Data: bytes.TrimSpace(line)}) // a refused line ends nothing
	}
	rest := *d
	rest.Tail.Data, rest.Tail.Multiline = data[last:], false
	if string(rest.Tail.Data) == sse.Done || json.Valid(rest.Tail.Data) {
		rest.Shape = sse.WholeTail
	}
	return &rest
}
