package protocol

import (
	"encoding/json"
	"net/http"

	"github.com/stitch/stitch/internal/request"
)

// Revisions of MCP are dates, and sort as text.
const (
	mcpWithBatches       = "2025-03-26" // the only one that has them; it needs no version header
	mcpWithoutResumption = "2026-07-28" // the first that has none
)

// MCP is the Model Context Protocol's Streamable HTTP transport: a POST with an
// Mcp-Session-Id or Mcp-Protocol-Version header. A call resumes by GET if the
// server gives its events ids, and is complete with its JSON-RPC response.
func MCP() Protocol {
	return func(r *http.Request) *Rules {
		if r.Method != http.MethodPost || request.Get(r.Header, "Mcp-Protocol-Version", "Mcp-Session-Id") == "" {
			return nil
		}
		calls := &rpcCalls{request: r, revision: request.Get(r.Header, "Mcp-Protocol-Version")}
		rules := &Rules{
			Name:     "mcp",
			Delay:    promptly,
			Terminal: calls.answered,
			Resume:   calls.resume,
			Verify:   expiredOn400,
			// The TypeScript and Python servers keep a resumed GET open after the response.
			EndAtTerminal: true,
		}
		if calls.uncounted() {
			rules.MayEnd = func(e Event) bool { return eachResponse(e.Data, func([]byte) {}) }
		}
		return rules
	}
}

// rpcCalls follows the calls of one POST: one, or a batch.
type rpcCalls struct {
	request  *http.Request
	revision string
	waiting  map[string]bool // the ids of a batch; read when the first response comes
}

// uncounted reports whether the POST may be a batch whose size cannot be known.
// No response is then certain to be the last, and only the server's close tells.
func (c *rpcCalls) uncounted() bool {
	return c.revision <= mcpWithBatches && !request.CanRewind(c.request)
}

func (c *rpcCalls) answered(e Event) bool {
	if c.uncounted() {
		return false
	}
	responded := eachResponse(e.Data, func(id []byte) {
		if c.waiting == nil {
			c.waiting = batchIDs(readBody(c.request))
		}
		delete(c.waiting, string(id))
	})
	return responded && len(c.waiting) == 0
}

func (c *rpcCalls) resume(_ *http.Request, s State) error {
	switch {
	case c.revision >= mcpWithoutResumption:
		return cannot("this revision of MCP cannot resume a call")
	case s.Cursor == "":
		// A GET with no id would open the session's other stream.
		return cannot("no event with an id had come; an MCP server needs an event store to resume a call")
	}
	return nil
}

// eachResponse calls each with the id of every JSON-RPC response in data, which is
// a message or a list of them, and reports whether there was one.
func eachResponse(data []byte, each func(id []byte)) bool {
	found := false
	take := func(_, message []byte) {
		var v [4][]byte
		members(message, []string{"id", "method", "result", "error"}, v[:])
		// A request from the server has an id too.
		isResponse := v[1] == nil && (v[2] != nil || v[3] != nil)
		if isResponse && (found || json.Valid(data)) {
			found = true
			each(asCursor(v[0]))
		}
	}
	if !entries(data, '[', take) {
		take(nil, data)
	}
	return found
}

// batchIDs is empty for a single call.
func batchIDs(body []byte) map[string]bool {
	ids := map[string]bool{}
	entries(body, '[', func(_, call []byte) {
		if id := asCursor(member(call, "id")); id != nil && member(call, "method") != nil {
			ids[string(id)] = true
		}
	})
	return ids
}
