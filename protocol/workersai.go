package protocol

import (
	"net/http"
	"strings"
)

// WorkersAI is Cloudflare's POST …/ai/run/@cf/…. It cannot resume, and is complete
// at [DONE] or an error. A model that answers there with the chunks of [OpenAIChat] ends as that does.
func WorkersAI() Protocol {
	return func(r *http.Request) *Rules {
		if r.Method != http.MethodPost || !strings.Contains(pathOf(r), "/ai/run/@") {
			return nil
		}
		return openAIChoices.rules("workers-ai", isWorkersChunk, r)
	}
}

func isWorkersChunk(e Event) bool {
	return text(member(e.Data, "response")) != nil || isCompletionChunk(e)
}
