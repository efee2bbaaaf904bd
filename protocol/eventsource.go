package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// EventSource behaves as a browser does: it retries the first connection, and
// reconnects after every close, with or without ids, until a 204. Events sent
// while it is away may be lost. It claims every GET, so put it after other
// protocols, on a client that is used for streams only.
func EventSource() transport.Protocol {
	return func(r *http.Request) *transport.Rules {
		if !isGET(r) {
			return nil
		}
		return &transport.Rules{Name: "eventsource", Close: transport.CloseReconnect, AllowGaps: true, RetryConnect: true}
	}
}
