package protocol

import "net/http"

// Cohere is version 1 of Cohere's chat API, POST …/v1/chat, whose answers are JSON
// lines. It cannot resume, so an answer that ends before stream-end is partial.
func Cohere() Protocol {
	ends := TerminalJSON("event_type", "stream-end")
	rules := Rules{
		Name: "cohere", MediaType: "application/stream+json",
		Recognize: func(e Event) bool {
			return hasAny(e.Data, "event_type") && hasAny(e.Data, "is_finished", "generation_id")
		},
		Terminal: func(e Event) bool { return !startsWith(e.Data, `{"is_finished":false,`) && ends(e) },
	}
	return func(r *http.Request) *Rules {
		if !posts(r, "/v1/chat") {
			return nil
		}
		return &rules
	}
}
