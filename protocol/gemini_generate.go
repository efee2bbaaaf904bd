package protocol

import (
	"encoding/json"
	"net/http"
)

// GeminiGenerateContent is Gemini's POST …:streamGenerateContent, also on Vertex. It
// cannot resume, and has no last event. An answer is complete at a close after the
// finishReason of every candidate that the request asked for, at a blocked prompt,
// or at an error. Text that follows a finishReason takes it back.
//
// Only an event stream is watched, so the request needs alt=sse, as Google's SDKs send it.
// If the request's body cannot be had again, candidateCount is not known, and a close is
// the end once all candidates that have begun have finished.
func GeminiGenerateContent() Protocol {
	ends := anyOf(isDoneOrError, blocksPrompt) // gateways add a [DONE] of their own
	hasContent := geminiCandidates.hasContent
	return func(r *http.Request) *Rules {
		if !posts(r, ":streamGenerateContent") {
			return nil
		}
		rules := geminiCandidates.rules("gemini-generate-content", isGeminiChunk, r)
		rules.Terminal, rules.Content, rules.FalseEnd = ends, hasContent, nil
		return rules
	}
}

var geminiCandidates = choiceFormat{
	list:    listAt("candidates"),
	reason:  "finishReason",
	hasText: func(candidate []byte) bool { return hasText(member(candidate, "content"), "parts") },
	wanted:  wantedCandidates,
	onlyEnd: true,
}

func isGeminiChunk(e Event) bool {
	return hasAny(e.Data, "candidates", "promptFeedback", "usageMetadata")
}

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
