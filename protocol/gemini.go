package protocol

import (
	"net/http"
	"strings"

	"github.com/stitch/stitch/transport"
)

// Gemini is Google's Interactions API: POST …/interactions, and
// GET …/interactions/{id}?stream=true. It resumes from the event_id, where
// the server sends one.
func Gemini() transport.Protocol {
	fails, completes := named("event_type", "error"), named("event_type", "interaction.completed", "interaction.complete")
	ends := func(e transport.Event) bool { return isDone(e) || fails(e) }
	return func(r *http.Request) *transport.Rules {
		creates := posts(r, "/interactions")
		if !creates && (!gets(r, "/interactions", "") || !strings.Contains(r.URL.RawQuery, "stream=true")) {
			return nil
		}
		s := &interaction{creates: creates}
		return &transport.Rules{
			Name: "gemini", Delay: promptly,
			Cursor: s.cursor, Resume: s.resume, Terminal: ends, MayEnd: completes,
		}
	}
}

type interaction struct {
	creates bool // the request was the POST, so the URL lacks the id
	id      string
}

func (s *interaction) cursor(e transport.Event) []byte {
	var v [2][]byte
	members(e.Data, []string{"event_id", "interaction"}, v[:])
	if s.id == "" {
		s.id = string(text(member(v[1], "id")))
	}
	return asCursor(v[0])
}

func (s *interaction) resume(next *http.Request, state transport.State) error {
	if s.creates {
		if err := appendID(next.URL, s.id); err != nil {
			return err
		}
	}
	setQuery(next.URL, "stream", "true")
	cursorInQuery(next, "last_event_id", state)
	return nil
}
