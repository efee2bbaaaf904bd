package protocol

import "net/http"

// Cohere is Cohere's chat API, which cannot resume. POST …/v2/chat is an event stream,
// and is complete at message-end.
//
// POST …/v1/chat is JSON lines of the type application/stream+json, and is complete at
// stream-end. If a gateway changes that type, or sends a line of its own first, the
// answer is not watched.
func Cohere() Protocol {
	endsMessage := named("type", "message-end")
	v2 := &Rules{
		Name: "cohere",
		Recognize: func(e Event) bool {
			return string(typeOf(e, "type")) == "message-start" && hasAny(member(e.Data, "delta"), "message")
		},
		Terminal: anyOf(endsMessage, isDoneOrError),
		Failed: func(e Event) bool {
			return carriesError(e) || (endsMessage(e) && namesFailure(text(member(e.Data, "delta", "finish_reason"))))
		},
	}
	endsStream := TerminalJSON("event_type", "stream-end")
	v1 := &Rules{
		Name: "cohere", MediaType: "application/stream+json",
		Recognize: func(e Event) bool {
			return hasAny(e.Data, "event_type") && hasAny(e.Data, "is_finished", "generation_id")
		},
		Terminal: func(e Event) bool { return !startsWith(e.Data, `{"is_finished":false,`) && endsStream(e) },
		Failed:   func(e Event) bool { return endsStream(e) && namesFailure(text(member(e.Data, "finish_reason"))) },
	}
	return func(r *http.Request) *Rules {
		switch {
		case posts(r, "/v2/chat"):
			return v2
		case posts(r, "/v1/chat"):
			return v1
		}
		return nil
	}
}
