package protocol

import (
	"net/http"

	"github.com/stitch/stitch/transport"
)

// OpenAIResponses is OpenAI's Responses API, also on Azure: POST …/responses
// and GET …/responses/{id}. A background response resumes from its
// sequence_number. A foreground one cannot, and is reported as partial.
func OpenAIResponses() transport.Protocol {
	ends := named("type", "response.completed", "response.failed", "response.incomplete", "error")
	return func(r *http.Request) *transport.Rules {
		creates := posts(r, "/responses")
		if !creates && !gets(r, "/responses", "") {
			return nil
		}
		s := &response{creates: creates}
		return &transport.Rules{
			Name: "openai-responses", Delay: promptly,
			Cursor: s.cursor, Resume: s.resume, Verify: expiredOn400,
			Terminal: func(e transport.Event) bool {
				if ends(e) {
					s.ended = true
					return true
				}
				return s.ended && isDone(e) // gateways add one, often with no blank line
			},
		}
	}
}

type response struct {
	creates    bool // the request was the POST, so the URL lacks the id
	id         string
	background bool
	ended      bool
}

func (s *response) cursor(e transport.Event) []byte {
	var v [3][]byte
	members(e.Data, []string{"type", "sequence_number", "response"}, v[:])
	kind := text(v[0])
	if kind == nil {
		kind = e.Type
	}
	switch string(kind) {
	case "keepalive":
		return nil
	case "response.created":
		// The server's word counts, not the request's: a gateway may ignore the flag.
		if s.id == "" {
			s.id = string(text(member(v[2], "id")))
			s.background = string(member(v[2], "background")) == "true"
		}
	}
	return digits(v[1])
}

func (s *response) resume(next *http.Request, state transport.State) error {
	if s.creates {
		if s.id != "" && !s.background {
			return cannot("the response was not created with background: true")
		}
		if err := appendID(next.URL, s.id); err != nil {
			return err
		}
	}
	setQuery(next.URL, "stream", "true")
	cursorInQuery(next, "starting_after", state)
	return nil
}
