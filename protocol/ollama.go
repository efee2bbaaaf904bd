package protocol

import (
	"bytes"
	"encoding/json"
	"net/http"
)

const ndjson = "application/x-ndjson"

// Ollama is Ollama's own API, whose answers are JSON lines: POST …/api/chat and
// …/api/generate, which end at "done":true, and …/api/pull, …/api/push and
// …/api/create, which end at "status":"success". A line with an error ends any of
// them. It cannot resume, so an answer that ends earlier is partial.
//
// Only the first line can show the API. If a gateway sends a line of its own before
// that, or a type other than application/x-ndjson, the answer is not watched.
func Ollama() Protocol {
	answer := Rules{Name: "ollama", MediaType: ndjson, Recognize: isOllamaAnswer, Terminal: endsOllamaAnswer, Failed: carriesError}
	transfer := Rules{Name: "ollama", MediaType: ndjson, Recognize: isOllamaProgress, Terminal: endsOllamaJob, Failed: carriesError}
	return func(r *http.Request) *Rules {
		switch {
		case posts(r, "/api/chat", "/api/generate"):
			return &answer
		case posts(r, "/api/pull", "/api/push"):
			return &transfer
		case posts(r, "/api/create"):
			create := transfer
			create.Terminal = new(creation).isOver
			return &create
		}
		return nil
	}
}

var (
	succeeds      = TerminalJSON("status", "success")
	endsOllamaJob = anyOf(succeeds, carriesError)
)

// A creation first pulls the model that it builds on, if that is missing, and the pull has a success of its own.
type creation struct{ pulling bool }

func (c *creation) isOver(e Event) bool {
	if c.pulling && succeeds(e) {
		c.pulling = false
		return false
	}
	c.pulling = c.pulling || string(text(member(e.Data, "status"))) == "pulling manifest"
	return endsOllamaJob(e)
}

func endsOllamaAnswer(e Event) bool {
	if bytes.HasSuffix(e.Data, []byte(`,"done":false}`)) {
		return false // Ollama closes nearly every line so, which spares reading it
	}
	var v [2][]byte
	members(e.Data, []string{"done", "done_reason"}, v[:])
	isLast := string(v[0]) == "true" || (v[0] == nil && isFinishReason(v[1]))
	return (isLast && json.Valid(e.Data)) || carriesError(e)
}

func isOllamaAnswer(e Event) bool {
	var v [4][]byte
	members(e.Data, []string{"done", "model", "message", "response"}, v[:])
	return oneOf(v[0], []string{"true", "false"}) && v[1] != nil && (v[2] != nil || v[3] != nil)
}

// isOllamaProgress knows the steps with which Ollama's jobs open. A status alone could be anyone's.
func isOllamaProgress(e Event) bool {
	status := text(member(e.Data, "status"))
	return (startsWith(status, "importing ") && bytes.Contains(status, []byte(" tensors"))) || startsWith(status,
		"pulling manifest", "retrieving manifest", "reading manifest", "writing manifest", "parsing GGUF",
		"converting model", "converting adapter", "using existing layer", "creating new layer", "using autodetected template")
}
