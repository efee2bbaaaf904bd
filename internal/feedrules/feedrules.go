// Package feedrules makes one policy serve a feed in either of its forms, an
// event stream or JSON lines, for package feed and for stitch check.
package feedrules

import (
	"net/http"

	"github.com/stitch/stitch/internal/frame"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/protocol"
)

// SetAccept gives req an Accept header if it has none. hinted are the rules that it points to.
func SetAccept(req *http.Request, hinted *protocol.Rules) {
	if request.Get(req.Header, "Accept") != "" {
		return
	}
	accept := sse.MediaType
	if hinted.MediaType != "" {
		accept += ", " + hinted.MediaType
	}
	request.Delete(req.Header, "Accept")
	req.Header.Set("Accept", accept)
}

// ForLines returns the protocol, if any, that applies a policy's own rules to an answer
// of JSON lines. A client for any request cannot have it, since that would take every
// download of lines for a feed.
func ForLines(req *http.Request, hinted *protocol.Rules, own protocol.Rules) []protocol.Protocol {
	if hinted.MediaType != "" || (hinted.Name != "" && !request.IsGET(req)) { // a known API may have its own for lines
		return nil
	}
	lines := asLines(own)
	return []protocol.Protocol{func(*http.Request) *protocol.Rules { return &lines }}
}

func asLines(rules protocol.Rules) protocol.Rules {
	rules.MediaType = frame.LinesTypes
	if rules.Cursor != nil {
		// Many feeds have this label, but so has any document: it takes a cursor to say which is meant.
		rules.MediaType += ", application/json"
		return rules
	}
	// Lines have no id. They then end as an event stream with no ids does.
	rules.Cursor = func(protocol.Event) []byte { return nil }
	return rules
}
