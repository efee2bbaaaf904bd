// Package feedrules makes one policy serve a feed in either of its forms, an
// event stream or JSON lines, for package feed and for stitch check.
package feedrules

import (
	"net/http"
	"slices"

	"github.com/stitch/stitch/internal/record"
	"github.com/stitch/stitch/internal/request"
	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// Fit edits p so that its Rules also apply if the answer to req is JSON lines, and
// gives req an Accept header if it has none. A client for any request cannot do the
// same, since it would take every download of lines for a feed.
func Fit(req *http.Request, p *transport.Policy) {
	accept := sse.MediaType
	switch rules := p.RulesFor(req); {
	case rules.MediaType != "":
		accept += ", " + rules.MediaType
	case request.IsGET(req) || rules.Name == "": // a known API may have rules of its own for lines
		lines := forLines(p.Rules)
		p.Protocols = append(slices.Clip(p.Protocols), func(*http.Request) *transport.Rules { return &lines })
	}
	if request.Get(req.Header, "Accept") == "" {
		request.Delete(req.Header, "Accept")
		req.Header.Set("Accept", accept)
	}
}

func forLines(rules transport.Rules) transport.Rules {
	rules.MediaType = record.LinesTypes
	if rules.Cursor != nil {
		// Many feeds have this label, but so has any document: it takes a cursor to say which is meant.
		rules.MediaType += ", application/json"
		return rules
	}
	// Lines have no id. They then end as an event stream with no ids does.
	rules.Cursor = func(transport.Event) []byte { return nil }
	return rules
}
