package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// Anthropic is the Messages API, POST …/v1/messages. It cannot resume, so a
// stream that ends before message_stop or an error event is reported as partial.
func Anthropic() transport.Protocol {
	ends := named("type", "message_stop", "error")
	return func(r *http.Request) *transport.Rules {
		if !posts(r, "/v1/messages") {
			return nil
		}
		return &transport.Rules{Name: "anthropic", Delay: promptly, Terminal: ends}
	}
}
