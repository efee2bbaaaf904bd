package check

import (
	"bytes"
	"net/http"

	"github.com/stitch/stitch/internal/sse"
	"github.com/stitch/stitch/transport"
)

// A cursorFinder finds the cursors in one stream's blocks, by the rules that a transport would use.
type cursorFinder struct {
	policy  *transport.Policy
	request *http.Request
	header  http.Header
	rules   *transport.Rules
	opening *transport.Event // only this one can show an API that has no path of its own
}

func newCursorFinder(policy *transport.Policy, req *http.Request, header http.Header) *cursorFinder {
	return &cursorFinder{policy: policy, request: req, header: header, rules: policy.RulesForStream(req, header)}
}

// take is given the stream's blocks in order. It returns the cursor that b sets, or nil.
func (f *cursorFinder) take(b *sse.Block) []byte {
	if b.Kind != sse.Fields {
		return nil
	}
	event := transport.Event{ID: b.ID, Type: b.Type, Data: b.JoinedData()}
	if f.rules == &f.policy.Rules && b.IsEvent() {
		if f.opening == nil {
			f.opening = &transport.Event{ID: bytes.Clone(event.ID), Type: bytes.Clone(event.Type), Data: bytes.Clone(event.Data)}
		}
		f.rules = f.policy.RulesForStream(f.request, f.header, *f.opening, event)
	}
	if f.rules.Cursor == nil {
		return b.ID
	}
	return f.rules.Cursor(event)
}
