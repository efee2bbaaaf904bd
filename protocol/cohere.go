package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// Cohere is version 1 of Cohere's chat API, POST …/v1/chat, whose answers are JSON
// lines. It cannot resume, so an answer that ends before stream-end is partial.
func Cohere() transport.Protocol {
	ends := TerminalJSON("event_type", "stream-end")
	rules := transport.Rules{
		Name: "cohere", MediaType: "application/stream+json",
		Recognize: func(e transport.Event) bool {
			return hasAny(e.Data, "event_type") && hasAny(e.Data, "is_finished", "generation_id")
		},
		Terminal: func(e transport.Event) bool { return !startsWith(e.Data, `{"is_finished":false,`) && ends(e) },
	}
	return func(r *http.Request) *transport.Rules {
		if !posts(r, "/v1/chat") {
			return nil
		}
		return &rules
	}
}
