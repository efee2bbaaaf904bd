package protocol

import (
	"bytes"
	"net/http"
)

// Replicate is the stream of a prediction, GET …/v1/streams/{id}. It resumes by
// Last-Event-ID, and is complete at its done event, or at a close after an error event.
// Many services have such a path, so only the opening event can show that it is Replicate's.
func Replicate() Protocol {
	fails, ends := ofType("error"), TerminalTypes("done")
	rules := &Rules{
		Name:      "replicate",
		AnyPath:   true,
		Recognize: isPredictionEvent,
		Terminal:  ends,
		MayEnd:    fails,
		Failed: func(e Event) bool {
			return fails(e) || (ends(e) && string(text(member(e.Data, "reason"))) == "error")
		},
	}
	return func(r *http.Request) *Rules {
		if !gets(r, "/v1/streams", "") {
			return nil
		}
		return rules
	}
}

// isPredictionEvent also wants an id such as 1707756341:0, since any job may have such events.
func isPredictionEvent(e Event) bool {
	seconds, count, _ := bytes.Cut(e.ID, []byte(":"))
	return oneOf(e.Type, []string{"output", "logs"}) && len(digits(seconds)) >= 10 && len(digits(count)) > 0
}
