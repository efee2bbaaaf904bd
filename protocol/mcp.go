package protocol

import (
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/stitch/stitch/internal/request"
)

// Revisions of MCP are dates, and sort as text.
const (
	mcpWithBatches       = "2025-03-26" // the only one that has them; it needs no version header
	mcpWithoutResumption = "2026-07-28" // the first that has none
)

// MCP is the Model Context Protocol's Streamable HTTP transport: a POST with an
// Mcp-Session-Id or Mcp-Protocol-Version header. A call resumes by GET if the
// server gives its events ids, and is complete with its own JSON-RPC response. A 400 or
// 404 to a resume is ErrExpired: the events or the session are gone. From revision
// 2026-07-28 on, a call resumes only through a relay. A POST that holds no call, such as
// a notification, is complete when the server closes its stream.
//
// If the request's body cannot be had again, as behind a reverse proxy, any response is
// taken for the call's. In revision 2025-03-26, which has batches, none is then known to
// be the last: a drop is resumed even after a response, a close after any response is the
// end, and a resumed connection stays open for as long as the server holds it.
//
// The older HTTP+SSE transport is not reconnected once its endpoint event has come, since
// that would be another session. If its server gives those events ids, set MaxAttempts to -1.
func MCP() Protocol {
	return func(r *http.Request) *Rules {
		if r.Method != http.MethodPost || request.Get(r.Header, "Mcp-Protocol-Version", "Mcp-Session-Id") == "" {
			return nil
		}
		calls := &rpcCalls{request: r, revision: request.Get(r.Header, "Mcp-Protocol-Version")}
		rules := &Rules{
			Name:     "mcp",
			Terminal: calls.answered,
			Failed:   carriesError,
			Resume:   calls.resume,
			Verify:   expiredOn400,
			// The TypeScript and Python servers keep a resumed GET open after the response.
			EndAtTerminal: true,
		}
		switch body := outlineOf(r); {
		case calls.uncounted():
			rules.MayEnd = func(e Event) bool { return eachResponse(e.Data, func([]byte) {}) }
		case awaitsNothing(body):
			rules.Terminal, rules.Close = nil, CloseEnd
		default:
			calls.waiting = callIDs(body)
		}
		return rules
	}
}

// rpcCalls follows the calls of one POST: one, or a batch.
type rpcCalls struct {
	request  *http.Request
	revision string
	waiting  map[string]bool // their ids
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
		if id == nil && len(c.waiting) == 1 {
			clear(c.waiting) // a server that could not read the call cannot name it
		}
		delete(c.waiting, rpcID(id))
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
	eachMessage(data, func(message []byte) {
		var v [4][]byte
		members(message, []string{"id", "method", "result", "error"}, v[:])
		// A request from the server has an id too.
		isResponse := v[1] == nil && (v[2] != nil || v[3] != nil)
		if isResponse && (found || json.Valid(data)) {
			found = true
			each(asCursor(v[0]))
		}
	})
	return found
}

// callIDs returns the ids of the calls in a body, which is a message or a list of them.
// A server may resume with what an earlier call has left over, which ends none of these.
func callIDs(body []byte) map[string]bool {
	ids := map[string]bool{}
	eachMessage(body, func(call []byte) {
		if id := asCursor(member(call, "id")); id != nil && member(call, "method") != nil {
			ids[rpcID(id)] = true
		}
	})
	return ids
}

// awaitsNothing reports whether a body is known to hold only notifications and responses.
func awaitsNothing(body []byte) bool {
	nothing := true
	eachMessage(body, func(message []byte) {
		var v [4][]byte
		members(message, []string{"id", "method", "result", "error"}, v[:])
		isNotification, isResponse := v[1] != nil && v[0] == nil, v[1] == nil && (v[2] != nil || v[3] != nil)
		nothing = nothing && (isNotification || isResponse)
	})
	return nothing
}

func eachMessage(data []byte, each func(message []byte)) {
	if !entries(data, '[', func(_, message []byte) { each(message) }) {
		each(data)
	}
}

// rpcID spells a number in one way, since a server may send 7 back as 7.0, or round a large one.
func rpcID(id []byte) string {
	if number, err := strconv.ParseFloat(string(id), 64); err == nil {
		return strconv.FormatFloat(number, 'g', -1, 64)
	}
	return string(id)
}
