package protocol

import (
	"net/http"
	"strings"
)

// Gemini is Google's Interactions API: POST …/interactions, and
// GET …/interactions/{id}?stream=true. It resumes from the event_id, where
// the server sends one. For generateContent, see [GeminiGenerateContent].
//
// It is complete at [DONE], or at a close after interaction.completed. An error event
// ends the stream too, even if a background interaction goes on: to follow that further,
// GET it with the last event_id as last_event_id. A 404 to a resume is ErrExpired.
func Gemini() Protocol {
	fails := named("event_type", "error")
	completes := named("event_type", "interaction.completed", "interaction.complete")
	ends := anyOf(isDone, fails)
	failed := func(e Event) bool {
		return fails(e) || (completes(e) && string(text(member(e.Data, "interaction", "status"))) == "failed")
	}
	return func(r *http.Request) *Rules {
		creates := posts(r, "/interactions")
		follows := gets(r, "/interactions", "") && strings.Contains(r.URL.RawQuery, "stream=true")
		if !creates && !follows {
			return nil
		}
		s := &interaction{creates: creates}
		rules := &Rules{
			Name:      "gemini",
			Recognize: isInteractionEvent,
			Cursor:    s.cursor,
			Terminal:  ends,
			Failed:    failed,
			MayEnd:    completes,
			Resume:    s.resume,
		}
		if follows {
			rules.Resume = onceMoved(r, s.resume)
		}
		return rules
	}
}

func isInteractionEvent(e Event) bool {
	kind := typeOf(e, "event_type")
	if startsWith(kind, "interaction.") {
		return hasAny(e.Data, "interaction", "interaction_id")
	}
	return startsWith(kind, "step.", "content.") && hasAny(e.Data, "index", "delta", "event_id") && hasAny(e.Data, "event_type")
}

// interaction is what the stream of one interaction has said so far.
type interaction struct {
	creates bool // the request was the POST, so the URL lacks the id
	id      string
}

func (s *interaction) cursor(e Event) []byte {
	var v [2][]byte
	members(e.Data, []string{"event_id", "interaction"}, v[:])
	if s.id == "" {
		s.id = string(text(member(v[1], "id")))
	}
	return asCursor(v[0])
}

func (s *interaction) resume(next *http.Request, state State) error {
	if s.creates {
		if err := appendID(next.URL, s.id); err != nil {
			return err
		}
	}
	setQuery(next.URL, "stream", "true")
	cursorInQuery(next, "last_event_id", state)
	return nil
}
