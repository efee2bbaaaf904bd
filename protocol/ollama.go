package protocol

import (
	"bytes"
	"net/http"
)

const ndjson = "application/x-ndjson"

// Ollama is Ollama's own API, whose answers are JSON lines: POST …/api/chat and
// …/api/generate, which end at "done":true, and …/api/pull, …/api/push and
// …/api/create, which end at "status":"success". A line with an error ends any of
// them. It cannot resume, so an answer that ends earlier is partial.
func Ollama() Protocol {
	isLast := TerminalJSON("done", "true")
	succeeds := TerminalJSON("status", "success")
	answer := Rules{
		Name: "ollama", MediaType: ndjson, Recognize: isOllamaAnswer,
		Terminal: func(e Event) bool {
			// Ollama closes nearly every line so, which spares reading it.
			return !bytes.HasSuffix(e.Data, []byte(`,"done":false}`)) && (isLast(e) || carriesError(e))
		},
	}
	progress := Rules{
		Name: "ollama", MediaType: ndjson, Recognize: isOllamaProgress,
		Terminal: func(e Event) bool { return succeeds(e) || carriesError(e) },
	}
	return func(r *http.Request) *Rules {
		switch {
		case posts(r, "/api/chat", "/api/generate"):
			return &answer
		case posts(r, "/api/pull", "/api/push", "/api/create"):
			return &progress
		}
		return nil
	}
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
