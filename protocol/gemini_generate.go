package protocol

import (
	"encoding/json"
	"net/http"
)

// GeminiGenerateContent is Gemini's POST …:streamGenerateContent, also on Vertex. It
// cannot resume, and has no last event. An answer is complete at a close after the
// finishReason of every candidate that the request asked for, at a blocked prompt,
// or at an error.
func GeminiGenerateContent() Protocol {
	return func(r *http.Request) *Rules {
		if !posts(r, ":streamGenerateContent") {
			return nil
		}
		c := &choices{format: &geminiCandidates, request: r}
		return &Rules{
			Name:      "gemini-generate-content",
			Delay:     promptly,
			Recognize: func(e Event) bool { return hasAny(e.Data, "candidates", "promptFeedback", "usageMetadata") },
			// Gateways add a [DONE] of their own.
			Terminal: func(e Event) bool { return isDoneOrError(e) || blocksPrompt(e) },
			MayEnd:   c.mayEnd,
			Reopens:  c.reopens,
		}
	}
}

var geminiCandidates = choiceFormat{list: "candidates", reason: "finishReason", wanted: wantedCandidates}

func blocksPrompt(e Event) bool {
	return mayHold(e.Data, "blockReason") && present(member(e.Data, "promptFeedback", "blockReason")) && json.Valid(e.Data)
}

// wantedCandidates reads both spellings, as the server does.
func wantedCandidates(body []byte) int {
	var configs [2][]byte
	members(body, []string{"generationConfig", "generation_config"}, configs[:])
	wanted := 0
	for _, config := range configs {
		for _, name := range []string{"candidateCount", "candidate_count"} {
			wanted = max(wanted, atMost(member(config, name), mostChoices))
		}
	}
	return wanted
}
