package protocol

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/internal/request"
)

// OpenAISessions is the live events of an OpenAI agent session, GET
// …/agents/sessions/{id}/events. They have no cursor, so a new connection would hide
// a gap. It is never reconnected: a drop is an error, and a close is the end. The
// stream that creates a session, POST …/agents/sessions, has no protocol.
func OpenAISessions() Protocol {
	const name = "openai-sessions"
	liveOnly := refuse("a session's events are live only; list its items to catch up, and stream again")
	certain := &Rules{Name: name, Resume: liveOnly}
	return func(r *http.Request) *Rules {
		switch {
		case !gets(r, "/agents/sessions", "/events"):
			return nil
		case strings.Contains(request.Get(r.Header, "OpenAI-Beta"), "agents="):
			return certain
		}
		return &Rules{Name: name, Recognize: isSessionEvent, Resume: onceMoved(r, liveOnly)}
	}
}

func isSessionEvent(e Event) bool {
	return startsWith(typeOf(e, "type"), "agent.session.", "agent.output.") && hasAny(e.Data, "event_id")
}
