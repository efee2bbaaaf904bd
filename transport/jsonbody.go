package transport

import (
	"bytes"
	"encoding/json"

	"github.com/stitch/stitch/internal/sse"
)

// A jsonBody says whether a body so far is one JSON object and no SSE at all. Some
// servers send that under an event stream's media type, and it has no end mark.
type jsonBody uint8

const (
	emptyBody jsonBody = iota
	openJSON           // an indented object has begun
	wholeJSON
	notJSON
)

// after returns the state once b has come.
func (j jsonBody) after(b *sse.Block) jsonBody {
	line := bytes.TrimRight(b.Raw, " \t\r\n")
	switch {
	case b.Kind == sse.Fields:
		return notJSON
	case b.Kind != sse.Text || len(line) == 0:
		return j
	case j == emptyBody && string(line) == "{":
		return openJSON
	case j == emptyBody && line[0] == '{' && json.Valid(line), j == openJSON && string(line) == "}":
		return wholeJSON
	case j == openJSON:
		return openJSON
	}
	return notJSON
}
