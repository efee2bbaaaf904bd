package protocol

import (
	"encoding/json"
	"io"
	"net/http"

	"github.com/stitch/stitch/transport"
)

// mcpWithoutResumption is the first revision that has none. Revisions are dates, and sort as text.
const mcpWithoutResumption = "2026-07-28"

// MCP is the Model Context Protocol's Streamable HTTP transport: a POST with an
// Mcp-Session-Id or Mcp-Protocol-Version header. A call resumes by GET if the
// server gives its events ids, and is complete with its JSON-RPC response.
func MCP() transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		if r.Method != http.MethodPost {
			return nil
		}
		revision := header(r, "Mcp-Protocol-Version")
		if revision == "" && header(r, "Mcp-Session-Id") == "" {
			return nil
		}
		return &transport.Rules{
			Name: "mcp", Delay: promptly, Verify: expiredOn400,
			Terminal: (&rpcCalls{request: r}).answered,
			Resume: func(_ *http.Request, s transport.State) error {
				switch {
				case revision >= mcpWithoutResumption:
					return cannot("this revision of MCP has no resumption")
				case s.Cursor == "":
					// A GET with no id would open the session's other stream.
					return cannot("the server has given no event id")
				}
				return nil
			},
		}
	}
}

// rpcCalls follows the calls of one POST: one, or under revision 2025-03-26 a batch.
type rpcCalls struct {
	request *http.Request
	waiting map[string]bool // the ids of a batch; read when the first response comes
}

func (c *rpcCalls) answered(e transport.Event) bool {
	responded := false
	take := func(_, message []byte) {
		var v [4][]byte
		members(message, []string{"id", "method", "result", "error"}, v[:])
		// A request from the server has an id too.
		if v[1] != nil || (v[2] == nil && v[3] == nil) || (!responded && !json.Valid(e.Data)) {
			return
		}
		if responded = true; c.waiting == nil {
			c.waiting = batchIDs(c.request)
		}
		delete(c.waiting, string(asCursor(v[0])))
	}
	if !entries(e.Data, '[', take) {
		take(nil, e.Data)
	}
	return responded && len(c.waiting) == 0
}

// batchIDs is empty for a single call, and for a body that cannot be had again.
func batchIDs(r *http.Request) map[string]bool {
	ids := map[string]bool{}
	if r.GetBody == nil {
		return ids
	}
	body, err := r.GetBody()
	if err != nil {
		return ids
	}
	defer body.Close()
	batch, _ := io.ReadAll(body) // a body that was sent whole reads whole
	entries(batch, '[', func(_, call []byte) {
		if id := asCursor(member(call, "id")); id != nil && member(call, "method") != nil {
			ids[string(id)] = true
		}
	})
	return ids
}
