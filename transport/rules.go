package transport

import "github.com/stitch/stitch/protocol"

// These are package protocol's types, which are documented there.
type (
	// A Protocol returns the rules of one API, or nil for a request that is not that API's.
	Protocol = protocol.Protocol
	// Rules say what is true of an API. The zero value is standard SSE.
	Rules = protocol.Rules
	// An Event is one block of fields, as Rules see it.
	Event = protocol.Event
	// State is what a stream knows when it reconnects.
	State = protocol.State
	// A CloseAction says what a clean end between events means.
	CloseAction = protocol.CloseAction
)

// The values of Rules.Close.
const (
	CloseProbe     = protocol.CloseProbe
	CloseEnd       = protocol.CloseEnd
	CloseReconnect = protocol.CloseReconnect
)
