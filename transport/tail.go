package transport

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/stitch/stitch/internal/sse"
)

// A tailShape says how finished the bytes after a connection's last whole block look.
type tailShape uint8

const (
	noTail        tailShape = iota
	commentTail             // an unfinished comment
	halfTail                // it stops where no server would
	plausibleTail           // it stops in a line of plain text, and HTTP says the body is whole
	wholeTail               // it stops after a line, a JSON object or [DONE]
)

func shapeOf(tail *sse.Block, framed bool) tailShape {
	if len(tail.Raw) == 0 {
		return noTail
	}
	text := tail.JoinedData()
	if tail.Kind == sse.Text {
		text = tail.Raw
	}
	last := tail.Raw[len(tail.Raw)-1]
	object := bytes.HasPrefix(text, []byte("{"))
	switch {
	case tail.Kind == sse.Comment:
		return commentTail
	case last == '\n' || last == '\r':
		return wholeTail
	case !bytes.HasSuffix(tail.Raw, text[bytes.LastIndexByte(text, '\n')+1:]):
		return halfTail // it stops in a line after the data
	case string(text) == doneData, object && json.Valid(text):
		return wholeTail
	case !framed, object, len(text) == 0, tail.Kind == sse.Text && startsFieldName(text):
		return halfTail
	}
	return plausibleTail
}

func startsFieldName(text []byte) bool {
	for _, name := range [...]string{"data", "id", "event", "retry", "\uFEFF"} {
		if len(text) < len(name) && strings.HasPrefix(name, string(text)) {
			return true
		}
	}
	return false
}

// endsWith reports whether tail, were it whole, would be the stream's last event.
func (s *stream) endsWith(tail *sse.Block) bool {
	if !tail.IsEvent() {
		return false
	}
	e := Event{ID: tail.ID, Type: tail.Type, Data: tail.JoinedData()}
	return (s.rules.Terminal != nil && s.rules.Terminal(e)) ||
		(s.rules.MayEnd != nil && s.rules.MayEnd(e)) ||
		(s.endsByConvention() && !tail.Multiline && saysDone(tail))
}
