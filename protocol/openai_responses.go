package protocol

import (
	"net/http"
	"strings"
)

// OpenAIResponses is OpenAI's Responses API, also on Azure and compatible servers:
// POST …/responses and GET …/responses/{id}. A background response resumes from its
// sequence_number. A foreground one cannot, and is partial if it ends early; so is one
// that drops before response.created has given its id. A 400 or 404 to a resume is
// ErrExpired: the server keeps a response's events for some minutes only.
//
// It is complete at response.completed, .done, .incomplete or .failed, or an error.
func OpenAIResponses() Protocol {
	return func(r *http.Request) *Rules {
		creates := posts(r, "/responses")
		if !creates && !gets(r, "/responses", "") {
			return nil
		}
		s := &response{request: r, creates: creates, midway: strings.Contains(r.URL.RawQuery, "starting_after=")}
		return &Rules{
			Name:      "openai-responses",
			Recognize: s.recognize,
			Cursor:    s.cursor,
			Terminal:  s.terminal,
			Failed:    failsResponse,
			Content:   addsToResponse,
			Heartbeat: isKeepalive,
			Resume:    s.resume,
			Verify:    expiredOn400,
		}
	}
}

// Some compatible servers, such as xAI's, end with response.done.
var endsResponse = named("type", "response.completed", "response.done", "response.incomplete")

var (
	isFailedResponse = named("type", "response.failed", "error")
	isKeepalive      = named("type", "keepalive")
)

// failsResponse leaves out the error of one item, such as a call of a tool, after which the response goes on.
func failsResponse(e Event) bool {
	return isFailedResponse(e) || (carriesError(e) && !startsWith(typeOf(e, "type"), "response."))
}

// addsToResponse leaves out the events that open the response, a message or a thought.
func addsToResponse(e Event) bool {
	switch string(typeOf(e, "type")) {
	case "keepalive", "response.created", "response.queued", "response.in_progress",
		"response.content_part.added", "response.reasoning_summary_part.added":
		return false
	case "response.output_item.added":
		return !oneOf(text(member(e.Data, "item", "type")), []string{"message", "reasoning"})
	}
	return true
}

// response is what the stream of one response has said so far.
type response struct {
	request    *http.Request
	creates    bool // the request was the POST, so the URL lacks the id
	midway     bool // it asks for what follows a cursor, so any event may be the first
	id         string
	background bool
	numbered   bool // an event has given a cursor
	ended      bool
}

func (s *response) recognize(e Event) bool {
	kind := typeOf(e, "type")
	numbered := hasAny(e.Data, "sequence_number")
	keepalive := isKeepalive(e)
	switch {
	case startsWith(kind, "response."):
		return numbered || hasAny(e.Data, "response", "output_index", "item_id", "delta")
	case s.midway:
		return numbered || keepalive
	}
	return numbered && keepalive
}

func (s *response) cursor(e Event) []byte {
	var v [3][]byte
	members(e.Data, []string{"type", "sequence_number", "response"}, v[:])
	kind := text(v[0])
	if kind == nil {
		kind = e.Type
	}
	switch string(kind) {
	case "keepalive":
		if s.numbered || s.creates {
			return nil
		}
		// An empty cursor says that the request's own URL is still the place to resume from.
		return []byte{}
	case "response.created":
		// The server's word counts, not the request's: a gateway may ignore the flag.
		if s.id == "" {
			s.id = string(text(member(v[2], "id")))
			s.background = string(member(v[2], "background")) == "true"
		}
	}
	cursor := digits(v[1])
	s.numbered = s.numbered || cursor != nil
	return cursor
}

func (s *response) terminal(e Event) bool {
	if endsResponse(e) || failsResponse(e) {
		s.ended = true
		return true
	}
	return s.ended && isDone(e) // gateways add one, often with no blank line
}

func (s *response) resume(next *http.Request, state State) error {
	switch {
	case s.creates && s.id != "" && !s.background:
		return cannot("only a response that was created with background: true can be resumed")
	case s.creates:
		if err := appendID(next.URL, s.id); err != nil {
			return err
		}
	case string(member(outlineOf(s.request), "stream")) == "true":
		// openai-go asks for a stream in the body of its GET. Any other GET may be another service's.
	case state.Header != nil:
		return onceMoved(s.request, streamAfter)(next, state)
	case !strings.Contains(next.URL.RawQuery, "stream=true") && !gets(s.request, "/v1/responses", ""):
		return nil // too many services have such a path to move a saved cursor on no other sign
	}
	s.midway = s.midway || state.Header == nil
	return streamAfter(next, state)
}

func streamAfter(next *http.Request, state State) error {
	setQuery(next.URL, "stream", "true")
	cursorInQuery(next, "starting_after", state)
	return nil
}
